package bulkhead

import (
	"cmp"
	"fmt"
	"math"
	"sort"
	"time"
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
	// Headroom is the share added to the minimum. 0: 0.25.
	Headroom float64
	// MaxRejection is the share of calls that may be rejected. 0: 0.01.
	MaxRejection float64
	// TotalCeiling is the most concurrent calls that the dependency accepts from
	// all replicas together. 0: unknown.
	TotalCeiling int
	// Replicas is how many processes share Rate and TotalCeiling. 0: 1.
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
	// Ceiling is one replica's share of [Load.TotalCeiling], rounded down. 0: unknown.
	Ceiling int
	// Concurrency is the mean number of calls at once if none were rejected: the
	// rate times the mean latency.
	Concurrency float64
}

const defaultHeadroom = 0.25

// Size works out a limit. Headroom alone fails small pools, where chance
// bunching matters most: 5 calls/s at 200 ms come to 2 slots, which reject a
// fifth of the calls. So Size also raises the limit until few enough are rejected.
func Size(l Load) (Plan, error) {
	if err := l.validate(); err != nil {
		return Plan{}, err
	}
	replicas := max(l.Replicas, 1)
	rate := l.Rate / float64(replicas)
	minimum := roundUp(rate * max(l.P99, l.Mean).Seconds())
	withHeadroom := roundUp(minimum * (1 + cmp.Or(l.Headroom, defaultHeadroom)))
	if withHeadroom > MaxLimit {
		return Plan{}, l.tooLarge(withHeadroom)
	}
	p := Plan{
		Minimum: int(minimum), WithHeadroom: int(withHeadroom),
		Ceiling: l.TotalCeiling / replicas, Concurrency: rate * cmp.Or(l.Mean, l.P99).Seconds(),
	}
	p.Lean = 1 + sort.Search(MaxLimit, func(i int) bool { return p.RejectionAt(1+i) <= cmp.Or(l.MaxRejection, 0.01) })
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
	// 1/B is the sum over k of limit!/((limit-k)! a^k). The terms soon vanish or
	// overflow, so this takes some √limit steps where the usual recurrence takes limit.
	sum, term := 1.0, 1.0
	for n := limit; n > 0 && term > sum*1e-18; n-- {
		term *= float64(n) / p.Concurrency
		sum += term
	}
	return 1 / sum
}

// roundUp rounds up to at least 1, but not for an error in the last digits:
// 100 × 0.07 is 7.000000000000001 in floating point.
func roundUp(x float64) float64 { return max(math.Ceil(x*(1-1e-13)), 1) }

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
