package stats

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/window"
)

// The bounds by which a minute is judged.
const (
	EnoughCalls    = 30   // to trust a mean
	SlowFactor     = 2.5  // times its normal latency makes a dependency slow
	SaturatedShare = 0.10 // of the time or the calls at capacity is too much

	// The present is the last presentSpan, or as far back as the last fewCalls.
	presentSpan = 5 * time.Second
	fewCalls    = 5
)

// Running sums up the calls that hold a slot.
type Running struct {
	calls   int
	seconds float64
	oldest  time.Duration
}

// Add takes how long a call has been waiting for the dependency. No call counts for
// over a minute, so that one leaked permit does not outweigh a busy pool.
func (r *Running) Add(age time.Duration) {
	r.calls, r.seconds, r.oldest = r.calls+1, r.seconds+min(age, time.Minute).Seconds(), max(r.oldest, age)
}

// lessItsOldest leaves out one call that may be a freak, until it has run for a minute.
func (r *Running) lessItsOldest() Running {
	less := *r
	if r.oldest < time.Minute {
		less.seconds -= r.oldest.Seconds()
	}
	return less
}

func (r *Running) mean() time.Duration { return seconds(r.seconds / float64(max(r.calls, 1))) }

// Condition is how a dependency is doing.
type Condition uint8

// The conditions.
const (
	Well      Condition = iota
	Slow                // calls take far longer than normal, or time out
	Stuck               // the same, but those that end do not show it
	Recovered           // it was Slow earlier in the minute
	Strained            // calls take somewhat longer than normal
)

// Minute is the last minute of traffic.
type Minute struct {
	Span                                  time.Duration
	Offered, CrowdedOut, Ended, Succeeded int
	MostlySucceeded                       bool
	Saturation                            float64
	Pressure                              float64 // Saturation, or the share crowded out if that is more
	StillFull                             bool    // at some time in the last few seconds
	FullAt                                float64 // the mean limit while the pool was full, or 0
	Mean, P99                             time.Duration

	Condition Condition
	Present   time.Duration // the mean latency in the last few seconds
	Oldest    time.Duration // of the running calls

	Normal         time.Duration // zero if not learned yet
	Watched        time.Duration // how much traffic Normal was learned from
	SawUnsaturated bool          // or Normal is only the latency of a full pool
	FutileAbove    int           // a limit past which more slots served no more calls, or 0
}

// past is the running totals at each second of the last minute, and at its end.
type past []traffic

// newPast also returns the traffic of the present.
func newPast(recent *window.Ring[traffic], now clock.Time, total traffic) (p past, present traffic) {
	p = make(past, 0, 62)
	for at, sample := range recent.All(now) {
		if t := total.since(sample); len(p) == 0 || now.Sub(at) >= presentSpan && t.ended >= fewCalls {
			present = t
		}
		p = append(p, *sample)
	}
	return append(p, total), present
}

// anyStretch reports whether test holds for part of the minute. The mean of all
// of it would hide a short spell, and a short stretch has too few calls at low rates.
func (p past) anyStretch(test func(traffic) bool) bool {
	for end := range p {
		for _, length := range [...]int{5, 20, 60} {
			if test(p[end].since(&p[max(end-length, 0)])) {
				return true
			}
		}
	}
	return false
}

// condition judges a dependency. slowCall is what counts as slow with no normal
// to go by.
func condition(p past, present traffic, running Running, n normal, p99, slowCall time.Duration) Condition {
	timesOut := func(t traffic) bool { return t.mostlyFailed() && seconds(t.meanSeconds()) > slowCall }
	wasSlow := p.anyStretch(func(t traffic) bool { return timesOut(t) || n.exceededBy(slow, t.lessItsLongest(), Running{}) })
	minute := p[len(p)-1].since(&p[0])
	switch {
	case timesOut(present), wasSlow && n.exceededBy(notWell, present, Running{}):
		return Slow
	case n.exceededBy(slow, present.lessItsLongest(), running.lessItsOldest()):
		return Stuck
	case !n.known() && running.mean() > max(min(slowCall, time.Minute/2), time.Duration(SlowFactor*float64(p99))):
		return Stuck
	case wasSlow && !present.mostlyFailed():
		return Recovered
	case n.exceededBy(queueing, minute, Running{}), n.exceededBy(notWell, present, running), !n.known() && running.mean() > p99:
		return Strained
	default:
		return Well
	}
}
