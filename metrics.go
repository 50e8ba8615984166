package bulkhead

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/histogram"
	"github.com/bulkhead/bulkhead/internal/window"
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
	Circuit         CircuitState

	Admitted   uint64
	Rejected   uint64
	Canceled   uint64             // the caller's context ended before admission
	RejectedBy [numReasons]uint64 // Rejected, indexed by Reason

	Succeeded uint64
	Failed    uint64
	Ignored   uint64 // the caller gave up, or the call met a rejection further down
	TimedOut  uint64 // those of Failed that ran into Timeout
	Panicked  uint64 // those of Failed that panicked

	Fallbacks       uint64 // calls that went to their fallbacks
	Skipped         uint64 // rejections that DoOrSkip swallowed
	AbandonedBodies uint64 // response bodies left open and unread when their context ended
	WouldReject     uint64 // those of Admitted that only DryRun let in

	SaturatedTime time.Duration // total time at capacity, measured and not sampled
	Saturation    float64       // share of the last minute at capacity, or of the bulkhead's life if shorter

	Latency Histogram // how long calls held a slot
	Wait    Histogram // how long calls waited, of those that had to
}

// Histogram is a distribution of durations.
type Histogram struct {
	// Bounds are the buckets' inclusive upper bounds, from 100 µs to 100 s.
	Bounds [histogram.CoarseBounds]time.Duration
	// Counts has the observations in each bucket, not cumulated. The last holds
	// those above every bound.
	Counts [histogram.CoarseBounds + 1]uint64
	// Count is the number of observations.
	Count uint64
	// Sum is their total in seconds. A Duration would overflow on a large pool.
	Sum float64
}

// Stats returns a snapshot. It does not allocate, and holds its locks for under a
// microsecond.
func (b *Bulkhead) Stats() Stats {
	b.advanceNow()
	s := Stats{
		Name: b.cfg.Name, Timeout: b.cfg.Timeout, Ceiling: b.cfg.Ceiling, Critical: b.cfg.Critical, DryRun: b.cfg.DryRun,
		ConfiguredLimit: int(b.limits.configured.Load()),
		Circuit:         CircuitState(b.breaker.Current().State()),
	}
	b.metrics.fill(&s)
	return s
}

// metrics holds the counters, and what they were over the last minute.
type metrics struct {
	admitted atomic.Uint64
	latency  histogram.Histogram
	sem      *semaphore

	mu        sync.Mutex // also guards reading the histograms
	recent    window.Ring[traffic]
	latencies window.Ring[histogram.Counts]
	normal    baseline
	verdicts  [numVerdicts]uint64 // successes are what the others leave of latency's count

	canceled, wouldReject, fallbacks, skipped, abandoned atomic.Uint64

	rejected [numReasons]atomic.Uint64
	wait     histogram.Histogram
}

func (m *metrics) init(sem *semaphore) {
	now := clock.Now()
	m.sem = sem
	m.recent.Init(time.Minute, 60, now, traffic{})
	m.latencies.Init(time.Minute, 2, now, histogram.Counts{})
}

func (m *metrics) record(v verdict, took time.Duration) {
	if v == succeeded {
		m.latency.Observe(took)
		return
	}
	m.mu.Lock()
	m.verdicts[v]++
	m.latency.Observe(took)
	m.mu.Unlock()
}

func (m *metrics) totalRejected() (n uint64) {
	for i := range m.rejected {
		n += m.rejected[i].Load()
	}
	return n
}

func (m *metrics) tick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readLocked()
	m.wait.Read() // keeps its sum from overflowing
}

// readLocked brings the windows up to the present, and returns the running totals.
func (m *metrics) readLocked() (now clock.Time, t traffic, latencies histogram.Counts) {
	now = clock.Now()
	latencies, t.busySeconds = m.latency.Read()
	t.offered = uint32(m.admitted.Load() + m.totalRejected() - m.rejected[ReasonBacklogFull].Load())
	m.verdicts[succeeded] = latencies.Total()
	t.ended = uint32(m.verdicts[succeeded])
	for _, n := range m.verdicts[succeeded+1:] {
		m.verdicts[succeeded] -= n
	}
	t.succeeded = uint32(m.verdicts[succeeded])
	t.crowdedOut = uint32(m.wouldReject.Load())
	for reason := range Reason(numReasons) {
		if reason.poolFull() {
			t.crowdedOut += uint32(m.rejected[reason].Load())
		}
	}
	sample := func(at clock.Time) traffic {
		t.fullTime, t.fullSlotSeconds = m.sem.saturation(at)
		return t
	}
	if m.recent.Due(now) {
		m.recent.Advance(now, sample)
		m.latencies.Advance(now, func(clock.Time) histogram.Counts { return latencies })
		m.normal.learn(now, t)
	}
	return now, sample(now), latencies
}

func (m *metrics) fill(s *Stats) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, total, latencies := m.readLocked()
	from, base := m.recent.Oldest(now)
	s.SaturatedTime, s.Saturation = total.fullTime, total.since(base).saturation(now.Sub(from))
	s.Latency = newHistogram(latencies, total.busySeconds)
	s.Wait = newHistogram(m.wait.Read())

	s.Succeeded, s.Ignored = m.verdicts[succeeded], m.verdicts[ignored]
	s.TimedOut, s.Panicked = m.verdicts[timedOut], m.verdicts[panicked]
	s.Failed = m.verdicts[failed] + m.verdicts[overloaded] + s.TimedOut + s.Panicked
	s.Fallbacks, s.Skipped = m.fallbacks.Load(), m.skipped.Load()
	s.AbandonedBodies, s.WouldReject = m.abandoned.Load(), m.wouldReject.Load()
	// Admitted is read after the outcomes, so that it is never less than their sum.
	s.Admitted, s.Canceled = m.admitted.Load(), m.canceled.Load()
	for reason := range s.RejectedBy {
		s.RejectedBy[reason] = m.rejected[reason].Load()
		s.Rejected += s.RejectedBy[reason]
	}
	s.Limit, s.InFlight, s.Waiting = m.sem.occupancy()
}

func newHistogram(counts histogram.Counts, seconds float64) Histogram {
	h := Histogram{Count: counts.Total(), Sum: seconds}
	h.Bounds, h.Counts = counts.Coarse()
	return h
}

// traffic is either running totals or the difference of two. The counts may
// wrap around, which leaves their differences right.
type traffic struct {
	offered, ended, succeeded uint32
	crowdedOut                uint32  // turned away by a full pool
	busySeconds               float64 // slot time of the calls that ended
	fullTime                  time.Duration
	fullSlotSeconds           float64
}

func (t traffic) since(from *traffic) traffic {
	return traffic{
		t.offered - from.offered, t.ended - from.ended, t.succeeded - from.succeeded, t.crowdedOut - from.crowdedOut,
		t.busySeconds - from.busySeconds, t.fullTime - from.fullTime, t.fullSlotSeconds - from.fullSlotSeconds,
	}
}

func (t traffic) saturation(span time.Duration) float64 {
	return min(max(float64(t.fullTime)/float64(max(span, 1)), 0), 1)
}

// sound reports whether enough calls succeeded. Errors and cancellations say
// little about how long the work takes.
func (t traffic) sound() bool { return float64(t.succeeded) >= 0.8*float64(t.ended) }

// meanSeconds returns the mean latency.
func (t traffic) meanSeconds() float64 { return t.busySeconds / float64(max(t.ended, 1)) }
