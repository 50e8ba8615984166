package bulkhead

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/sizing"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// Load describes the traffic to a dependency, for [Size].
type Load struct {
	// Rate is the calls per second from all replicas together. Required.
	Rate float64
	// P99 is the latency that 99% of calls stay under on a good day. Required.
	P99 time.Duration
	// Mean is the mean latency. A heavy tail can put it above P99. Zero means P99,
	// which usually errs on the large side.
	Mean time.Duration
	// Headroom is the share added to the minimum. Zero means 0.25.
	Headroom float64
	// MaxRejection is the share of calls that may be rejected. Zero means 0.01.
	MaxRejection float64
	// TotalCeiling is the most concurrent calls that the dependency accepts from
	// all replicas together. Zero means that it is not known.
	TotalCeiling int
	// Replicas is how many processes share Rate and TotalCeiling. Zero means 1.
	Replicas int
}

// Plan is the size of one replica's bulkhead.
type Plan struct {
	// Minimum is Little's Law: the rate times P99, or Mean if that is more,
	// rounded up.
	Minimum int
	// WithHeadroom is Minimum plus the headroom, rounded up.
	WithHeadroom int
	// Limit is WithHeadroom, raised until Rejection meets [Load.MaxRejection],
	// then cut to Ceiling.
	Limit int
	// Lean is the smallest limit that meets [Load.MaxRejection] by Erlang B alone,
	// cut to Ceiling. Where the mean is far below P99 it is far below Limit, and
	// leaves no room for bursts, or for a spell in which most calls take P99.
	Lean int
	// Rejection is the share of calls that Limit is expected to reject.
	Rejection float64
	// Capped reports that Limit was cut to Ceiling.
	Capped bool
	// Ceiling is one replica's share of [Load.TotalCeiling], rounded down, or zero
	// if that is not known.
	Ceiling int
	// Concurrency is the mean number of calls at once if none were rejected: the
	// rate times the mean latency.
	Concurrency float64
}

// Size works out a limit. Headroom alone fails small pools, where chance
// bunching matters most: 5 calls/s at 200 ms come to 2 slots, which reject a
// fifth of the calls. So Size also raises the limit until few enough are rejected.
func Size(l Load) (Plan, error) {
	if err := l.validate(); err != nil {
		return Plan{}, err
	}
	replicas := max(l.Replicas, 1)
	rate := l.Rate / float64(replicas)
	minimum, withHeadroom := sizing.LittlesLaw(rate*max(l.P99, l.Mean).Seconds(), cmp.Or(l.Headroom, sizing.DefaultHeadroom))
	if withHeadroom > MaxLimit {
		return Plan{}, l.tooLarge(withHeadroom)
	}
	p := Plan{
		Minimum: int(minimum), WithHeadroom: int(withHeadroom),
		Ceiling: l.TotalCeiling / replicas, Concurrency: rate * cmp.Or(l.Mean, l.P99).Seconds(),
	}
	p.Lean = sizing.Lean(p.Concurrency, cmp.Or(l.MaxRejection, sizing.DefaultRejection), MaxLimit)
	p.Limit = max(p.Lean, p.WithHeadroom)
	if p.Capped = p.Ceiling > 0 && p.Limit > p.Ceiling; p.Capped {
		p.Limit, p.Lean = p.Ceiling, min(p.Lean, p.Ceiling)
	}
	if p.Limit > MaxLimit {
		return Plan{}, l.tooLarge(float64(p.Limit))
	}
	p.Rejection = p.RejectionAt(p.Limit)
	return p, nil
}

// RejectionAt returns the share of calls that a fail-fast bulkhead with the
// given limit rejects under the plan's load. It is the Erlang B formula, which
// holds for random arrivals and any distribution of latency.
func (p Plan) RejectionAt(limit int) float64 {
	return sizing.ErlangB(p.Concurrency, limit)
}

func (l *Load) validate() error {
	var v validation
	check(&v, l.Rate > 0 && !math.IsInf(l.Rate, 0), "Load.Rate", l.Rate, "must be a positive, finite number of calls per second")
	check(&v, l.P99 > 0, "Load.P99", l.P99, "must be positive")
	check(&v, l.Mean >= 0, "Load.Mean", l.Mean, notNegative)
	check(&v, l.Headroom >= 0 && l.Headroom <= 10, "Load.Headroom", l.Headroom, "must be from 0 to 10, where 0.25 is 25%")
	check(&v, l.MaxRejection >= 0 && l.MaxRejection < 1, "Load.MaxRejection", l.MaxRejection, "must be from 0 to under 1, where 0.01 is 1%")
	check(&v, l.TotalCeiling >= 0, "Load.TotalCeiling", l.TotalCeiling, notNegative)
	check(&v, l.Replicas >= 0, "Load.Replicas", l.Replicas, notNegative)
	if l.TotalCeiling > 0 && l.Replicas > l.TotalCeiling {
		v = append(v, fmt.Sprintf("Load.Replicas is %d: TotalCeiling (%d) has less than a slot for each; "+
			"share one fleet ceiling among them with bulkheadredis", l.Replicas, l.TotalCeiling))
	}
	return v.err("")
}

func (l *Load) tooLarge(slots float64) error {
	latency := fmt.Sprint("a P99 of ", l.P99)
	if l.Mean > l.P99 {
		latency = fmt.Sprint("a Load.Mean of ", l.Mean)
	}
	return fmt.Errorf("bulkhead: Load.Rate %v at %s needs %.4g slots, more than MaxLimit (%d)", l.Rate, latency, slots, MaxLimit)
}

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
	facts := sizing.Facts{
		Minute: b.stats.LastMinute(running, s.breaker.SlowCall), InForce: b.sem.currentLimit(), MaxLimit: MaxLimit,
		Limit: s.Limit, Reserved: s.Reserved, Ceiling: s.Ceiling, Adaptive: s.Adaptive != nil, UnderQuota: s.quota != nil, DryRun: s.DryRun,
	}
	facts.Peak, facts.HighestLimit = b.sem.peaks()
	a := facts.Advise()
	return Advice{Verdict(a.Verdict), a.Limit, a.Why}
}
