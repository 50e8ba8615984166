package bulkheadredis

import (
	"math"
	"time"

	"github.com/bulkhead/bulkhead"
)

// starvingAfter is how many rejections in a row make a replica hold on to a slot
// for its next call. At 1, a brief stall in a large, quiet fleet would leave every
// slot idle in such a replica, and so cause the next rejections.
const starvingAfter = 3

// demand works out from successive Stats how many slots a bulkhead could use.
type demand struct {
	lease, grace time.Duration
	started      time.Time

	last totals
	mean float64 // concurrency, averaged over about a fifth of a lease
	need int     // the last estimate
	slow float64 // the estimates, averaged over about a quarter of the grace

	refusedAt   time.Time // when rejections were last seen
	refusedNeed int       // the slots that would have spared them
	unserved    int       // rejections since a call was last admitted
}

type totals struct {
	at                time.Time
	admitted, refused uint64
	busySeconds       float64
}

func totalsOf(s *bulkhead.Stats) totals {
	by := &s.RejectedBy // only the rejections that a larger share would have spared
	refused := by[bulkhead.ReasonFull] + by[bulkhead.ReasonQueueFull] + by[bulkhead.ReasonWaitTimeout] +
		by[bulkhead.ReasonReserved] + by[bulkhead.ReasonDeadline]
	return totals{time.Now(), s.Admitted, refused, s.Latency.Sum}
}

func newDemand(s *bulkhead.Stats, lease, grace time.Duration) demand {
	return demand{lease: lease, grace: grace, started: time.Now(), last: totalsOf(s)}
}

// usual returns the average demand, which a standing share follows. It is nil
// until the replica has been up for half the grace, so that one in a crash loop
// does not leave a standing share behind at each crash.
func (d *demand) usual() *float64 {
	if d.grace == NoGrace || time.Since(d.started) < d.grace/2 {
		return nil
	}
	return new(math.Round(d.slow*100) / 100) // more digits would only swell the ledger
}

// estimate returns the demand now.
func (d *demand) estimate(s *bulkhead.Stats) int {
	last, now := d.last, totalsOf(s)
	d.last = now
	if elapsed := now.at.Sub(last.at); elapsed > 0 {
		d.mean = average(d.mean, (now.busySeconds-last.busySeconds)/elapsed.Seconds(), elapsed, d.lease/5)
		d.slow = average(d.slow, float64(d.need), elapsed, max(d.grace, d.lease)/4)
	}
	d.need = min(d.present(s, last, now), s.ConfiguredLimit)
	return d.need
}

// average moves an exponential average towards a value that held for some time.
func average(mean, value float64, held, over time.Duration) float64 {
	return mean - math.Expm1(-held.Seconds()/over.Seconds())*(value-mean)
}

func (d *demand) present(s *bulkhead.Stats, last, now totals) int {
	// InFlight is a single sample, and can miss short calls altogether.
	need := max(s.InFlight, int(math.Round(d.mean)))

	if s.Waiting > 0 {
		need = max(need, s.Limit+s.Waiting)
	}

	refused := int(min(now.refused-last.refused, bulkhead.MaxLimit))
	if d.unserved += refused; now.admitted > last.admitted {
		d.unserved = 0
	}
	if refused > 0 {
		d.refusedAt, d.refusedNeed = now.at, s.Limit+s.Waiting+refused
	}

	// A rejected call is gone before a slot can arrive for it, so it stands for the
	// calls to come: in full for a moment, and as one slot while the replica starves.
	age, starving := now.at.Sub(d.refusedAt), d.unserved >= starvingAfter
	switch {
	case refused > 0, age < d.lease/10 && (starving || s.Limit > 0):
		return max(need, d.refusedNeed)
	case age < d.lease && starving:
		return max(need, 1)
	}
	return need
}
