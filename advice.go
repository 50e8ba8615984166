package bulkhead

import (
	"fmt"
	"time"

	"github.com/bulkhead/bulkhead/internal/stats"
)

// Verdict is the gist of an [Advice].
type Verdict uint8

// The verdicts.
const (
	VerdictNoData         Verdict = iota // too few recent calls succeeded to tell
	VerdictRight                         // keep the limit
	VerdictTooSmall                      // at capacity for over 10% of the time or calls, at normal latency
	VerdictGenerous                      // at capacity for under 1% of both, and above what Size gives
	VerdictOverCeiling                   // the load needs more than the ceiling allows
	VerdictDependencySlow                // the dependency is far slower than its normal: do not grow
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

// idleShare of the time at capacity, or less, may mean that the limit is too high.
const idleShare = 0.01

// Advise judges the limit by the last minute of traffic, rejected calls
// included. It changes nothing.
//
// While the dependency is far slower than its own normal, it never advises
// growing: the pool is full because the bulkhead is doing its job. The normal is
// learned from calls that succeed, and at most doubles in twelve hours.
func (b *Bulkhead) Advise() Advice {
	b.catchUp()
	s, inForce := b.settings.Load(), b.sem.currentLimit()
	o, limit := b.stats.LastMinute(inForce), s.Limit
	keep := func(v Verdict, why string) Advice { return Advice{v, limit, why} }
	if why := slowness(&o, s.breaker.SlowCall); why != "" {
		return keep(VerdictDependencySlow, why+"; more slots would only tie up more callers, so keep the limit.")
	}
	if o.Ended < stats.EnoughCalls || o.Span < time.Second {
		return keep(VerdictNoData, fmt.Sprintf("%d calls ended in the last minute; advice needs %d, over a second or more.", o.Ended, stats.EnoughCalls))
	}
	if !o.MostlySucceeded {
		return keep(VerdictNoData, fmt.Sprintf("Only %d of the last %d calls succeeded, so their latency says little; keep the limit.", o.Succeeded, o.Ended))
	}

	load := Load{Rate: float64(max(o.Offered, 1)) / o.Span.Seconds(), Mean: max(o.Mean, 1)}
	load.P99 = max(o.P99, load.Mean)
	needed := MaxLimit
	if plan, err := Size(load); err == nil { // the only error left is a load past MaxLimit
		needed = plan.Limit
	}
	saturation := o.Saturation
	facts := fmt.Sprintf("At capacity %.1f%% of the time, with %.1f calls/s offered at a p99 of %v", 100*saturation, load.Rate, rounded(load.P99))
	// Bursts can turn many calls away in little time.
	pressure := max(saturation, float64(o.CrowdedOut)/float64(max(o.Offered, 1)))
	switch {
	case pressure < idleShare && limit > needed:
		return Advice{VerdictGenerous, needed, fmt.Sprintf("%s; %d slots would do, and would contain a slowdown sooner.", facts, needed)}
	case limit == 0:
		return keep(VerdictNoData, "The limit is 0, so every call is rejected.")
	case pressure <= stats.SaturatedShare:
		return keep(VerdictRight, facts+"; the limit fits.")
	case inForce < limit && s.quota != nil:
		return keep(VerdictOverCeiling, fmt.Sprintf("%s; that needs %d slots, and the shared ceiling leaves %d.", facts, needed, inForce))
	case inForce < limit:
		return keep(VerdictDependencySlow, fmt.Sprintf("%s; the dependency is overloaded and the limit has adapted to %d, so do not raise it.", facts, inForce))
	}
	if needed <= limit {
		// Either calls come in bursts, or a slowdown has begun that is too young to show.
		if float64(o.FullTime) <= stats.SlowFactor*float64(load.P99) {
			return keep(VerdictNoData, facts+"; it is too soon to tell a burst from a slowdown.")
		}
		needed, facts = min(limit+(limit+3)/4, MaxLimit), facts+", in bursts"
	}
	if ceiling := s.Ceiling; ceiling > 0 && needed > ceiling {
		return Advice{VerdictOverCeiling, ceiling, fmt.Sprintf("%s; that needs %d slots, more than the ceiling of %d.", facts, needed, ceiling)}
	}
	return Advice{VerdictTooSmall, needed, fmt.Sprintf("%s; latency is normal, so raise the limit to %d.", facts, needed)}
}

// slowness says how the dependency is slow, or "" if it is not.
func slowness(o *stats.Minute, slowCall time.Duration) string {
	switch {
	case o.Normal > 0 && float64(o.Worst) > stats.SlowFactor*float64(o.Normal):
		return fmt.Sprintf("In the last minute calls took %v or more, against a normal %v", rounded(o.Worst), rounded(o.Normal))
	case o.Worst > slowCall && (!o.MostlySucceeded || o.Normal == 0 && o.Ended < stats.EnoughCalls):
		return fmt.Sprintf("Calls take %v or more, and only %d succeeded in the last minute", rounded(o.Worst), o.Succeeded)
	default:
		return ""
	}
}

// rounded keeps three significant digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
