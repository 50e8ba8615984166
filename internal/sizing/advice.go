package sizing

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/stats"
)

// Verdict is the gist of an Advice.
type Verdict uint8

// The verdicts, in the order of the public ones.
const (
	NoData Verdict = iota
	Right
	TooSmall
	Generous
	OverCeiling
	DependencySlow
)

// Advice is a verdict, the limit to use, and a sentence that says why.
type Advice struct {
	Verdict Verdict
	Limit   int
	Why     string
}

const (
	// idleShare of the time at capacity, or less, may mean that the limit is too high.
	idleShare = 0.01
	// crowdedShare of a lowered limit, reached at a peak, means that it must go back up.
	crowdedShare = 0.8
	// adaptedShare of the limit, as a minute's mean, is more than Adaptive's brief trials take off.
	adaptedShare = 0.9
	// largestStep bounds a raise. Only trying shows whether the dependency can take
	// more calls at once, and a raise that it cannot take must do little harm.
	largestStep = 2
	// watchBurstsFor is the least time in which bursts may show how large they get.
	watchBurstsFor = 10 * time.Minute
	// enoughRejections call for advice, however few calls ended.
	enoughRejections = 5
)

// Facts are what advice is made from.
type Facts struct {
	stats.Minute

	Limit, Reserved, Ceiling     int // as they were set
	Adaptive, UnderQuota, DryRun bool

	InForce      int // the limit, which Adaptive or a quota may hold under the one set
	Peak         int // the most calls at once in the last day
	HighestLimit int // that there has been
	MaxLimit     int // that there can be
}

// Advise judges the limit.
func (f *Facts) Advise() Advice {
	const tiesUp = "more slots would only tie up more callers, so keep the limit."
	limit, full := f.Limit, f.Pressure > stats.SaturatedShare
	switch {
	case full && f.raiseIsFutile() && limit > f.FutileAbove && f.FutileAbove > f.Reserved:
		return Advice{Generous, f.FutileAbove, fmt.Sprintf(
			"Raising the limit from %d made calls slower and served no more of them, so go back to %[1]d.", f.FutileAbove)}
	case f.Condition == stats.Slow:
		return f.keep(DependencySlow, "Calls take %v%s; %s", rounded(f.Present), f.againstNormal(), tiesUp)
	case f.Condition == stats.Stuck:
		return f.keep(DependencySlow, "Calls have been stuck for up to %v%s; %s", rounded(f.Oldest), f.againstNormal(), tiesUp)
	case f.Condition == stats.Recovered:
		return f.keep(Right, "The dependency was slow in the last minute and has recovered: calls take %v; keep the limit.", rounded(f.Present))
	case f.Span < time.Second || f.Ended < stats.EnoughCalls && (f.Ended == 0 || f.CrowdedOut < enoughRejections || !full):
		return f.keep(NoData, "%d calls ended in the last minute%s; advice needs %d, over a second or more.", f.Ended, f.andRejected(), stats.EnoughCalls)
	case !f.MostlySucceeded:
		return f.keep(NoData, "Only %d of the last %d calls succeeded, so their latency says little; keep the limit.", f.Succeeded, f.Ended)
	case limit == 0:
		return f.keep(NoData, "The limit is 0, so every call is rejected.")
	case full:
		return f.forAFullPool()
	default:
		return f.forAPoolWithRoom()
	}
}

func (f *Facts) forAPoolWithRoom() Advice {
	// The next peak may stand twice as far above the mean, or half as high again.
	mean, ifRandom := int(f.rate()*f.Mean.Seconds()), f.slotsForRandomArrivals()
	needed := max(f.Peak+max(f.Peak-mean, f.Peak/2), ifRandom) + f.Reserved
	tooSoon := f.Span < time.Minute-time.Second || f.Normal == 0 || f.Peak > 2*ifRandom && f.Watched < watchBurstsFor
	limit, facts := f.Limit, fmt.Sprintf("%s, and at most %d at once in the last day", f.summary(), f.Peak)
	restored := min(needed, f.HighestLimit, cmp.Or(f.Ceiling, f.MaxLimit))
	switch {
	case f.Pressure < idleShare && float64(needed) < crowdedShare*float64(limit) && !tooSoon:
		return Advice{Generous, needed, fmt.Sprintf("%s; %d slots would do, and would contain a slowdown sooner.", facts, needed)}
	case restored > limit && float64(f.Peak+f.Reserved) > crowdedShare*float64(limit) && f.Condition == stats.Well && !f.raiseIsFutile():
		return Advice{TooSmall, restored, fmt.Sprintf("%s; the limit was lowered too far for that, so raise it to %d.", facts, restored)}
	default:
		return f.keep(Right, "%s; the limit fits.", facts)
	}
}

func (f *Facts) forAFullPool() Advice {
	facts, fullAt := f.summary(), cmp.Or(f.FullAt, float64(f.InForce))
	needed := f.slotsForRandomArrivals() + f.Reserved
	if float64(needed) <= fullAt+0.5 { // then they do not arrive at random
		facts += ", in bursts"
		needed = int(min(roundUp(fullAt*max(float64(f.Offered)/float64(max(f.Offered-f.CrowdedOut, 1)), 1+DefaultHeadroom)), float64(f.MaxLimit)))
	}
	switch {
	case f.InForce < f.Limit && f.UnderQuota:
		return f.keep(OverCeiling, "%s; that needs %d slots, and the shared ceiling leaves %d.", facts, needed, f.InForce)
	case f.InForce < f.Limit && fullAt < adaptedShare*float64(f.Limit) && !f.StillFull:
		return f.keep(Right, "%s; the dependency was overloaded and has recovered, so keep the limit.", facts)
	case f.InForce < f.Limit && fullAt < adaptedShare*float64(f.Limit):
		return f.keep(DependencySlow, "%s; the dependency is overloaded and the limit has adapted to %d, so do not raise it.", facts, f.InForce)
	case f.raiseIsFutile():
		return f.keep(Right, "%s; a higher limit was tried and only lengthened the dependency's queue, so keep this one.", facts)
	case f.Condition == stats.Strained:
		return f.keep(Right, "%s; calls are slower than normal, so more slots may only lengthen the dependency's queue; keep the limit.", facts)
	}

	tried, reason := fullAt, "latency is normal"
	if !f.SawUnsaturated || f.Normal == 0 {
		reason = fmt.Sprintf("the pool has not been seen with room to spare, so this assumes that %v is the normal latency", rounded(f.Mean))
	} else if f.DryRun {
		tried = max(tried, float64(f.Peak))
	}
	switch next := min(needed, max(int(math.Round(largestStep*tried)), f.Limit), f.MaxLimit); {
	case f.Ceiling > 0 && next > f.Ceiling || f.Ceiling == f.Limit && needed > f.Limit:
		return Advice{OverCeiling, f.Ceiling, fmt.Sprintf("%s; that needs %d slots, more than the ceiling of %d.", facts, needed, f.Ceiling)}
	case next <= f.Limit:
		return f.keep(Right, "%s; the limit has been raised since, so keep it for now.", facts)
	case next < needed:
		return Advice{TooSmall, next, fmt.Sprintf("%s; %s. That needs %d slots: raise the limit to %d, and look again.", facts, reason, needed, next)}
	default:
		return Advice{TooSmall, next, fmt.Sprintf("%s; %s. Raise the limit to %d.", facts, reason, next)}
	}
}

// raiseIsFutile reports whether this limit, or a lower one, was raised in vain. A
// limit that moves by itself cannot tell.
func (f *Facts) raiseIsFutile() bool {
	return f.FutileAbove > 0 && f.Limit >= f.FutileAbove && !f.Adaptive && !f.UnderQuota
}

func (f *Facts) rate() float64 { return float64(max(f.Offered, 1)) / f.Span.Seconds() }

func (f *Facts) slotsForRandomArrivals() int {
	busy := f.rate() * max(f.Mean, 1).Seconds()
	_, withHeadroom := LittlesLaw(busy, DefaultHeadroom)
	return min(max(int(withHeadroom), Lean(busy, DefaultRejection, f.MaxLimit)), f.MaxLimit)
}

func (f *Facts) keep(v Verdict, format string, args ...any) Advice {
	return Advice{v, f.Limit, fmt.Sprintf(format, args...)}
}

func (f *Facts) summary() string {
	return fmt.Sprintf("At capacity %.1f%% of the time%s, with %.1f calls/s offered at a p99 of %v", 100*f.Saturation, f.andRejected(), f.rate(), rounded(f.P99))
}

func (f *Facts) andRejected() string {
	if f.CrowdedOut == 0 {
		return ""
	}
	return fmt.Sprintf(" and %d of %d found no slot", f.CrowdedOut, max(f.Offered, f.CrowdedOut))
}

func (f *Facts) againstNormal() string {
	if f.Normal == 0 {
		return ""
	}
	return fmt.Sprintf(", against a normal %v", rounded(f.Normal))
}

// rounded keeps three significant digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
