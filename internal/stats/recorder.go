// Package stats counts what happens to calls, and remembers the recent past.
// It has no timer and no goroutine: time moves when its owner calls it.
package stats

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/histogram"
	"github.com/bulkhead/bulkhead/internal/window"
)

// Counter names a running total.
type Counter uint8

// The counters. An admitted call ends as one of those from Succeeded to Panicked.
const (
	Admitted Counter = iota
	Succeeded
	Ignored
	Failed // by an error
	TimedOut
	Panicked
	Canceled
	WouldReject
	Fallbacks
	Skipped
	AbandonedBodies
	Deferred // admissions of work that waits as long as it takes, so is no demand for more slots
	numCounters
)

// Cause is what a reason for rejection says about the size of the pool.
type Cause uint8

// The causes.
const (
	Policy     Cause = iota // more slots would not have helped
	PoolFull                // every slot was taken
	NotOffered              // the work never asked for a slot
)

// maxReasons is how many reasons for rejection a Recorder can tell apart.
const maxReasons = 12

// Recorder holds the counters, and what they were over the last minute. It is
// safe for concurrent use, and counting takes no lock.
type Recorder struct {
	saturation *SaturationTimer
	causes     []Cause

	mu        sync.Mutex // guards the next four fields, and reading the histograms
	recent    window.Ring[traffic]
	latencies window.Ring[histogram.Counts]
	learner   learner
	history   history

	batch          histogram.Batch // the calls given to EndPromptly, until they are read
	prompt         atomic.Uint64   // how many of those have reached latency
	latency, waits histogram.Histogram
	counts         [numCounters]atomic.Uint64
	rejected       [maxReasons]atomic.Uint64
}

// Init starts the windows. causes has an entry for each reason for rejection.
// blocked is asked, under the recorder's lock, for each [Step.Blocked].
func (r *Recorder) Init(saturation *SaturationTimer, causes []Cause, blocked func() bool) {
	now := clock.Now()
	r.saturation, r.causes = saturation, causes
	r.recent.Init(time.Minute, 60, now, traffic{})
	r.latencies.Init(time.Minute, 2, now, histogram.Counts{})
	r.learner.restart(now, traffic{}, 0)
	r.history.init(now, saturation, blocked)
}

// Count adds one to a counter.
func (r *Recorder) Count(c Counter) { r.counts[c].Add(1) }

// Admit counts an admission, and returns its number, which may wrap around.
func (r *Recorder) Admit() uint32 { return uint32(r.counts[Admitted].Add(1)) }

// Reject counts a rejection.
func (r *Recorder) Reject(reason int) { r.rejected[reason].Add(1) }

// Rejected returns the number of rejections, for all reasons.
func (r *Recorder) Rejected() (n uint64) {
	for reason := range r.causes {
		n += r.rejected[reason].Load()
	}
	return n
}

// Outcomes returns how many calls have succeeded and failed.
func (r *Recorder) Outcomes() (succeeded, failed uint64) {
	var t Totals
	r.Read(&t)
	return t.Counts[Succeeded], t.Counts[Failed] + t.Counts[TimedOut] + t.Counts[Panicked]
}

// Waited notes how long a call waited for a slot.
func (r *Recorder) Waited(d time.Duration) { r.waits.Observe(max(d, 0)) }

// End counts how a call ended, and how long it held its slot.
func (r *Recorder) End(outcome Counter, took time.Duration) {
	r.Count(outcome)
	r.latency.Observe(took)
}

// EndPromptly is End for a success that the breaker learns of through Prompt. That
// way one write is all that most calls need for their outcome, latency and circuit.
func (r *Recorder) EndPromptly(took time.Duration) {
	if !r.batch.TryObserve(took) {
		r.prompt.Add(1)
		r.latency.Observe(took)
	}
}

// Prompt returns how many calls EndPromptly has counted.
func (r *Recorder) Prompt() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.promptLocked()
}

func (r *Recorder) promptLocked() uint64 { return r.prompt.Add(r.batch.MoveTo(&r.latency)) }

// Due reports whether a new second has begun, which calls for a Tick.
func (r *Recorder) Due(now clock.Time) bool { return r.recent.Due(now) }

// Tick brings the windows up to the present.
func (r *Recorder) Tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readLocked(new(Totals))
}

// Totals is a reading of a Recorder.
type Totals struct {
	Counts   [numCounters]uint64
	Rejected [maxReasons]uint64

	Latency, Wait               histogram.Counts
	LatencySeconds, WaitSeconds float64 // the sums

	SaturatedTime time.Duration
	Saturation    float64 // the share of the last minute
}

// Read fills in t.
func (r *Recorder) Read(t *Totals) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, total := r.readLocked(t)
	from, base := r.recent.Oldest(now)
	t.SaturatedTime, t.Saturation = total.fullTime, total.since(base).saturation(now.Sub(from))
	r.saturation.settle()
}

// ReadPast fills in p, but for ShutDown.
func (r *Recorder) ReadPast(p *Past) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var t Totals
	now, _ := r.readLocked(&t)
	r.history.read(now, &t, p)
	p.Normal = seconds(r.learner.normal().mean)
}

// readLocked reads the counters into t, brings the windows up to the present,
// and returns the running totals that the windows keep.
func (r *Recorder) readLocked(t *Totals) (now clock.Time, total traffic) {
	now = clock.Now()
	prompt := r.promptLocked()
	t.Latency, t.LatencySeconds = r.latency.Read()
	t.Wait, t.WaitSeconds = r.waits.Read()
	// Admitted is read last, so that it is never less than the sum of the outcomes.
	for c := len(t.Counts) - 1; c >= 0; c-- {
		t.Counts[c] = r.counts[c].Load()
	}
	t.Counts[Succeeded] += prompt

	total = traffic{
		offered: uint32(t.Counts[Admitted] - t.Counts[Deferred]), ended: uint32(t.Latency.Total()), succeeded: uint32(t.Counts[Succeeded]),
		crowdedOut: uint32(t.Counts[WouldReject]), busySeconds: t.LatencySeconds, squares: t.Latency.SumOfSquares(),
	}
	for reason, cause := range r.causes {
		t.Rejected[reason] = r.rejected[reason].Load()
		if cause != NotOffered {
			total.offered += uint32(t.Rejected[reason])
		}
		if cause == PoolFull {
			total.crowdedOut += uint32(t.Rejected[reason])
		}
	}
	sample := func(at clock.Time) traffic {
		total.fullTime, total.fullSlotSeconds = r.saturation.Read(at)
		return total
	}
	if r.recent.Due(now) {
		r.recent.Advance(now, sample)
		r.latencies.Advance(now, func(clock.Time) histogram.Counts { return t.Latency })
		r.learner.learn(now, sample(now), uint32(t.Counts[Admitted]))
		r.history.advance(now, t)
	}
	return now, sample(now)
}

// LastMinute sums up the last minute. slowCall is what counts as slow while the
// normal latency is unknown, or calls fail.
func (r *Recorder) LastMinute(running Running, slowCall time.Duration) Minute {
	r.mu.Lock()
	defer r.mu.Unlock()
	var totals Totals
	now, total := r.readLocked(&totals)
	_, earlier := r.latencies.Oldest(now)
	from, base := r.recent.Oldest(now)
	t, span, latencies := total.since(base), now.Sub(from), totals.Latency.Since(earlier)
	n, p99 := r.learner.normal(), latencies.Quantile(0.99)
	past, present := newPast(&r.recent, now, total)
	return Minute{
		Span: span, Offered: int(t.offered), CrowdedOut: int(t.crowdedOut), Ended: int(t.ended), Succeeded: int(t.succeeded),
		MostlySucceeded: t.mostlySucceeded(), Saturation: t.saturation(span), Pressure: t.pressure(span), FullAt: t.fullAt(),
		StillFull: present.fullTime > 0, Mean: seconds(t.meanSeconds()), P99: p99,
		Condition: condition(past, present, running, n, p99, slowCall), Present: seconds(present.meanSeconds()), Oldest: running.oldest,
		Normal: seconds(n.mean), Watched: r.learner.watched(), SawUnsaturated: r.learner.sawUnsaturated(), FutileAbove: r.learner.futileAbove(now),
	}
}
