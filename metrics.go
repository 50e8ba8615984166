package bulkhead

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/histogram"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// Stats is a snapshot of a bulkhead. Its counters never decrease.
//
// Every attempt is counted in exactly one of Admitted, Rejected and Canceled,
// and every admitted call, once it ends, in one of Succeeded, Failed and
// Ignored. A call that borrows a slot is not counted. Calls go on while the
// snapshot is taken, so under load the sums can be a few calls apart.
type Stats struct {
	Name     string        // from Config
	Timeout  time.Duration // from Config
	Ceiling  int           // from Config
	Critical bool          // from Config
	DryRun   bool          // from Config

	ConfiguredLimit int // from Config, or the last SetLimit
	Limit           int // in force: Adaptive or a Quota can hold it under ConfiguredLimit
	InFlight        int // above Limit only after a shrink, or under DryRun
	Waiting         int
	Oldest          time.Duration // the age of the oldest running call
	Overdue         int           // calls that still hold a slot after their Timeout
	Circuit         CircuitState
	OpenKeys        int // keys whose own circuit is open or half open

	Admitted   uint64
	Rejected   uint64
	Canceled   uint64     // the caller's context ended before admission
	RejectedBy [10]uint64 // Rejected, indexed by Reason

	Succeeded uint64
	Failed    uint64
	Ignored   uint64 // the call said nothing about the dependency, as when its caller gave up
	TimedOut  uint64 // those of Failed that ran into Timeout or IdleTimeout
	Panicked  uint64 // those of Failed that panicked

	Fallbacks       uint64 // calls that went to their fallbacks
	Skipped         uint64 // rejections that DoOrSkip swallowed
	AbandonedBodies uint64 // response bodies that were never closed, counted some time after their context ended
	WouldReject     uint64 // those of Admitted that only DryRun let in

	SaturatedTime time.Duration // total time at capacity, measured and not sampled
	Saturation    float64       // share of the last minute at capacity, or of the bulkhead's life if shorter

	Latency Histogram // how long calls held a slot
	Wait    Histogram // how long calls waited, of those that had to
}

// Histogram is a distribution of durations.
type Histogram struct {
	// Bounds are the buckets' inclusive upper bounds, from 100 µs to 100 s.
	Bounds [19]time.Duration
	// Counts has the observations in each bucket, not cumulated. The last holds
	// those above every bound.
	Counts [20]uint64
	// Count is the number of observations.
	Count uint64
	// Sum is their total in seconds. A Duration would overflow on a large pool.
	Sum float64
}

// Stats returns a snapshot. It does not allocate. It looks at each running call,
// but stops none.
func (b *Bulkhead) Stats() Stats {
	now := b.catchUp()
	var t stats.Totals
	b.stats.Read(&t)
	cfg := b.settings.Load()
	s := Stats{
		Name: cfg.Name, Timeout: cfg.Timeout, Ceiling: cfg.Ceiling, Critical: cfg.Critical, DryRun: cfg.DryRun,
		ConfiguredLimit: cfg.Limit, Circuit: CircuitState(b.circuits.State()), OpenKeys: b.circuits.OpenKeys(),

		Admitted: t.Counts[stats.Admitted], Canceled: t.Counts[stats.Canceled], RejectedBy: [numReasons]uint64(t.Rejected[:]),
		Succeeded: t.Counts[stats.Succeeded], Ignored: t.Counts[stats.Ignored],
		TimedOut: t.Counts[stats.TimedOut], Panicked: t.Counts[stats.Panicked],
		Fallbacks: t.Counts[stats.Fallbacks], Skipped: t.Counts[stats.Skipped],
		AbandonedBodies: t.Counts[stats.AbandonedBodies], WouldReject: t.Counts[stats.WouldReject],

		SaturatedTime: t.SaturatedTime, Saturation: t.Saturation,
		Latency: newHistogram(&t.Latency, t.LatencySeconds), Wait: newHistogram(&t.Wait, t.WaitSeconds),
	}
	s.Failed = t.Counts[stats.Failed] + s.TimedOut + s.Panicked
	for _, n := range s.RejectedBy {
		s.Rejected += n
	}
	s.Limit, s.InFlight, s.Waiting = b.sem.occupancy()
	b.running.inspect(cfg, now, func(c runningCall) {
		if s.Oldest = max(s.Oldest, c.Age); c.overdue(now) {
			s.Overdue++
		}
	})
	return s
}

func init() {
	stats.ReadPast = func(bulkhead any, p *stats.Past) {
		b := bulkhead.(*Bulkhead)
		b.advance(clock.Now())
		b.stats.ReadPast(p)
		p.ShutDown = b.sem.isShutDown()
	}
}

func newHistogram(counts *histogram.Counts, seconds float64) Histogram {
	h := Histogram{Count: counts.Total(), Sum: seconds}
	h.Bounds, h.Counts = counts.Coarse()
	return h
}
