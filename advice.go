package bulkhead

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/stats"
)

// Verdict is the gist of an [Advice].
type Verdict uint8

// The verdicts.
const (
	VerdictNoData         Verdict = iota // too few recent calls succeeded to tell
	VerdictRight                         // keep the limit: it fits, or a change would not be safe yet
	VerdictTooSmall                      // at capacity for over 10% of the time or calls, or lowered too near the peak
	VerdictGenerous                      // more slots than the day's peak needs, or than the dependency can use
	VerdictOverCeiling                   // the load needs more than the ceiling allows
	VerdictDependencySlow                // the dependency is far slower than its normal, or calls are stuck: do not grow
)

// String returns a stable label, such as "too_small".
func (v Verdict) String() string {
	if v > VerdictDependencySlow {
		return fmt.Sprintf("Verdict(%d)", uint8(v))
	}
	return [...]string{"no_data", "right", "too_small", "generous", "over_ceiling", "dependency_slow"}[v]
}

// Advice is what [Bulkhead.Advise] makes of recent traffic.
type Advice struct {
	// Verdict is the gist.
	Verdict Verdict
	// Limit is the limit to use, never above the ceiling. It is the configured
	// limit unless the verdict calls for a change.
	Limit int
	// Why explains the verdict in a sentence, with the figures behind it.
	Why string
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

// Advise judges the limit by the last minute of traffic, rejected and running
// calls included. It changes nothing, and is safe to follow every minute.
//
// A lower limit leaves room above the most calls that ran at once in the last day,
// and for [Config.Reserved]. A higher one is at most twice the present one, and
// is advised only at normal latency: a pool that is full because its dependency
// is slow is doing its job. The normal is learned from traffic that succeeds, and
// at most doubles in twelve hours, so a brownout does not become the new normal
// and a lasting change does in the end.
func (b *Bulkhead) Advise() Advice {
	s := b.settings.Load()
	var running stats.Running
	b.running.inspect(s, b.catchUp(), func(c runningCall) { running.Add(c.silence) })
	a := advisor{Minute: b.stats.LastMinute(running, s.breaker.SlowCall), settings: s, inForce: b.sem.currentLimit()}
	a.peak, a.highestLimit = b.sem.peaks()
	return a.advise()
}

// advisor holds the facts that advice is made from.
type advisor struct {
	stats.Minute
	settings     *settings
	inForce      int // the limit, which Adaptive or a quota may hold under the configured one
	peak         int // the most calls at once in the last day
	highestLimit int
}

func (a *advisor) advise() Advice {
	const tiesUp = "more slots would only tie up more callers, so keep the limit."
	limit, full := a.settings.Limit, a.Pressure > stats.SaturatedShare
	switch {
	case full && a.raiseIsFutile() && limit > a.FutileAbove && a.FutileAbove > a.settings.Reserved:
		return Advice{VerdictGenerous, a.FutileAbove, fmt.Sprintf(
			"Raising the limit from %d made calls slower and served no more of them, so go back to %[1]d.", a.FutileAbove)}
	case a.Condition == stats.Slow:
		return a.keep(VerdictDependencySlow, "Calls take %v%s; %s", rounded(a.Present), a.againstNormal(), tiesUp)
	case a.Condition == stats.Stuck:
		return a.keep(VerdictDependencySlow, "Calls have been stuck for up to %v%s; %s", rounded(a.Oldest), a.againstNormal(), tiesUp)
	case a.Condition == stats.Recovered:
		return a.keep(VerdictRight, "The dependency was slow in the last minute and has recovered: calls take %v; keep the limit.", rounded(a.Present))
	case a.Span < time.Second || a.Ended < stats.EnoughCalls && (a.Ended == 0 || a.CrowdedOut < enoughRejections || !full):
		return a.keep(VerdictNoData, "%d calls ended in the last minute%s; advice needs %d, over a second or more.", a.Ended, a.andRejected(), stats.EnoughCalls)
	case !a.MostlySucceeded:
		return a.keep(VerdictNoData, "Only %d of the last %d calls succeeded, so their latency says little; keep the limit.", a.Succeeded, a.Ended)
	case limit == 0:
		return a.keep(VerdictNoData, "The limit is 0, so every call is rejected.")
	case full:
		return a.forAFullPool()
	default:
		return a.forAPoolWithRoom()
	}
}

func (a *advisor) forAPoolWithRoom() Advice {
	// The next peak may stand twice as far above the mean, or half as high again.
	mean, ifRandom := int(a.rate()*a.Mean.Seconds()), a.slotsForRandomArrivals()
	needed := max(a.peak+max(a.peak-mean, a.peak/2), ifRandom) + a.settings.Reserved
	tooSoon := a.Span < time.Minute-time.Second || a.Normal == 0 || a.peak > 2*ifRandom && a.Watched < watchBurstsFor
	limit, facts := a.settings.Limit, fmt.Sprintf("%s, and at most %d at once in the last day", a.facts(), a.peak)
	restored := min(needed, a.highestLimit, cmp.Or(a.settings.Ceiling, MaxLimit))
	switch {
	case a.Pressure < idleShare && float64(needed) < crowdedShare*float64(limit) && !tooSoon:
		return Advice{VerdictGenerous, needed, fmt.Sprintf("%s; %d slots would do, and would contain a slowdown sooner.", facts, needed)}
	case restored > limit && float64(a.peak+a.settings.Reserved) > crowdedShare*float64(limit) && a.Condition == stats.Well && !a.raiseIsFutile():
		return Advice{VerdictTooSmall, restored, fmt.Sprintf("%s; the limit was lowered too far for that, so raise it to %d.", facts, restored)}
	default:
		return a.keep(VerdictRight, "%s; the limit fits.", facts)
	}
}

func (a *advisor) forAFullPool() Advice {
	s, facts, fullAt := a.settings, a.facts(), cmp.Or(a.FullAt, float64(a.inForce))
	needed := a.slotsForRandomArrivals() + s.Reserved
	if float64(needed) <= fullAt+0.5 { // then they do not arrive at random
		facts += ", in bursts"
		needed = int(min(roundUp(fullAt*max(float64(a.Offered)/float64(max(a.Offered-a.CrowdedOut, 1)), 1+defaultHeadroom)), MaxLimit))
	}
	switch {
	case a.inForce < s.Limit && s.quota != nil:
		return a.keep(VerdictOverCeiling, "%s; that needs %d slots, and the shared ceiling leaves %d.", facts, needed, a.inForce)
	case a.inForce < s.Limit && fullAt < adaptedShare*float64(s.Limit) && !a.StillFull:
		return a.keep(VerdictRight, "%s; the dependency was overloaded and has recovered, so keep the limit.", facts)
	case a.inForce < s.Limit && fullAt < adaptedShare*float64(s.Limit):
		return a.keep(VerdictDependencySlow, "%s; the dependency is overloaded and the limit has adapted to %d, so do not raise it.", facts, a.inForce)
	case a.raiseIsFutile():
		return a.keep(VerdictRight, "%s; a higher limit was tried and only lengthened the dependency's queue, so keep this one.", facts)
	case a.Condition == stats.Strained:
		return a.keep(VerdictRight, "%s; calls are slower than normal, so more slots may only lengthen the dependency's queue; keep the limit.", facts)
	}

	tried, reason := fullAt, "latency is normal"
	if !a.SawUnsaturated || a.Normal == 0 {
		reason = fmt.Sprintf("the pool has not been seen with room to spare, so this assumes that %v is the normal latency", rounded(a.Mean))
	} else if s.DryRun {
		tried = max(tried, float64(a.peak))
	}
	switch next := min(needed, max(int(math.Round(largestStep*tried)), s.Limit), MaxLimit); {
	case s.Ceiling > 0 && next > s.Ceiling || s.Ceiling == s.Limit && needed > s.Limit:
		return Advice{VerdictOverCeiling, s.Ceiling, fmt.Sprintf("%s; that needs %d slots, more than the ceiling of %d.", facts, needed, s.Ceiling)}
	case next <= s.Limit:
		return a.keep(VerdictRight, "%s; the limit has been raised since, so keep it for now.", facts)
	case next < needed:
		return Advice{VerdictTooSmall, next, fmt.Sprintf("%s; %s. That needs %d slots: raise the limit to %d, and look again.", facts, reason, needed, next)}
	default:
		return Advice{VerdictTooSmall, next, fmt.Sprintf("%s; %s. Raise the limit to %d.", facts, reason, next)}
	}
}

// raiseIsFutile reports whether this limit, or a lower one, was raised in vain. A
// limit that moves by itself cannot tell.
func (a *advisor) raiseIsFutile() bool {
	return a.FutileAbove > 0 && a.settings.Limit >= a.FutileAbove && a.settings.Adaptive == nil && a.settings.quota == nil
}

func (a *advisor) rate() float64 { return float64(max(a.Offered, 1)) / a.Span.Seconds() }

func (a *advisor) slotsForRandomArrivals() int {
	plan, err := Size(Load{Rate: a.rate(), P99: max(a.Mean, 1)})
	if err != nil { // the only error left is a load past MaxLimit
		return MaxLimit
	}
	return plan.Limit
}

func (a *advisor) keep(v Verdict, format string, args ...any) Advice {
	return Advice{v, a.settings.Limit, fmt.Sprintf(format, args...)}
}

func (a *advisor) facts() string {
	return fmt.Sprintf("At capacity %.1f%% of the time%s, with %.1f calls/s offered at a p99 of %v", 100*a.Saturation, a.andRejected(), a.rate(), rounded(a.P99))
}

func (a *advisor) andRejected() string {
	if a.CrowdedOut == 0 {
		return ""
	}
	return fmt.Sprintf(" and %d of %d found no slot", a.CrowdedOut, max(a.Offered, a.CrowdedOut))
}

func (a *advisor) againstNormal() string {
	if a.Normal == 0 {
		return ""
	}
	return fmt.Sprintf(", against a normal %v", rounded(a.Normal))
}

// rounded keeps three significant digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
