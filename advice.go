package bulkhead

import (
	"fmt"
	"time"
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

const (
	slowFactor     = 2.5  // times its normal latency makes a dependency slow
	saturatedShare = 0.10 // of the time at capacity is too much
	idleShare      = 0.01 // or less may be too little
)

// Advise judges the limit by the last minute of traffic, rejected calls
// included. It changes nothing.
//
// While the dependency is far slower than its own normal, it never advises
// growing: the pool is full because the bulkhead is doing its job. The normal is
// learned from calls that succeed, and at most doubles in twelve hours.
func (b *Bulkhead) Advise() Advice {
	b.advanceNow()
	o, limit := b.metrics.observe(), int(b.limits.configured.Load())
	keep := func(v Verdict, why string) Advice { return Advice{v, limit, why} }
	if why := o.slowness(b.slowCall); why != "" {
		return keep(VerdictDependencySlow, why+"; more slots would only tie up more callers, so keep the limit.")
	}
	if o.ended < enoughCalls || o.span < time.Second {
		return keep(VerdictNoData, fmt.Sprintf("%d calls ended in the last minute; advice needs %d, over a second or more.", o.ended, enoughCalls))
	}
	if !o.sound() {
		return keep(VerdictNoData, fmt.Sprintf("Only %d of the last %d calls succeeded, so their latency says little; keep the limit.", o.succeeded, o.ended))
	}

	load := Load{Rate: float64(max(o.offered, 1)) / o.span.Seconds(), Mean: max(seconds(o.meanSeconds()), 1)}
	load.P99 = max(o.p99, load.Mean)
	needed := MaxLimit
	if plan, err := Size(load); err == nil { // the only error left is a load past MaxLimit
		needed = plan.Limit
	}
	saturation := o.saturation(o.span)
	facts := fmt.Sprintf("At capacity %.1f%% of the time, with %.1f calls/s offered at a p99 of %v", 100*saturation, load.Rate, rounded(load.P99))
	// Bursts can turn many calls away in little time.
	pressure := max(saturation, float64(o.crowdedOut)/float64(max(o.offered, 1)))
	switch {
	case pressure < idleShare && limit > needed:
		return Advice{VerdictGenerous, needed, fmt.Sprintf("%s; %d slots would do, and would contain a slowdown sooner.", facts, needed)}
	case limit == 0:
		return keep(VerdictNoData, "The limit is 0, so every call is rejected.")
	case pressure <= saturatedShare:
		return keep(VerdictRight, facts+"; the limit fits.")
	case o.limit < limit && b.limits.quota.Load() != nil:
		return keep(VerdictOverCeiling, fmt.Sprintf("%s; that needs %d slots, and the shared ceiling leaves %d.", facts, needed, o.limit))
	case o.limit < limit:
		return keep(VerdictDependencySlow, fmt.Sprintf("%s; the dependency is overloaded and the limit has adapted to %d, so do not raise it.", facts, o.limit))
	}
	if needed <= limit {
		// Either calls come in bursts, or a slowdown has begun that is too young to show.
		if float64(o.fullTime) <= slowFactor*float64(load.P99) {
			return keep(VerdictNoData, facts+"; it is too soon to tell a burst from a slowdown.")
		}
		needed, facts = min(limit+(limit+3)/4, MaxLimit), facts+", in bursts"
	}
	if ceiling := b.cfg.Ceiling; ceiling > 0 && needed > ceiling {
		return Advice{VerdictOverCeiling, ceiling, fmt.Sprintf("%s; that needs %d slots, more than the ceiling of %d.", facts, needed, ceiling)}
	}
	return Advice{VerdictTooSmall, needed, fmt.Sprintf("%s; latency is normal, so raise the limit to %d.", facts, needed)}
}

// rounded keeps three significant digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
