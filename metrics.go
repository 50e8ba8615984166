package bulkhead

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/histogram"
	"github.com/bulkhead/bulkhead/internal/running"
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

// RunningCall is a call that holds a slot.
type RunningCall struct {
	// Context is the caller's context, for its request and trace IDs.
	Context context.Context
	// Age is how long the call has held its slot.
	Age time.Duration
	// Priority is the one given to [Bulkhead.WithPriority].
	Priority Priority
	// Key is the one given to [Bulkhead.WithKey], which may be a secret, or else
	// the host whose share the call holds.
	Key string
	// Method and Host are set while the call makes an HTTP request.
	Method, Host string
}

// Running returns the calls that hold a slot, oldest first. It stops no call.
func (b *Bulkhead) Running() []RunningCall {
	now := b.catchUp()
	_, inFlight, _ := b.sem.occupancy()
	permits := slices.AppendSeq(make([]*Permit, 0, inFlight), b.running.all())
	slices.SortFunc(permits, (*Permit).compareStart)
	calls := make([]RunningCall, len(permits))
	for i, p := range permits {
		calls[i] = p.snapshot(now).RunningCall
	}
	return calls
}

func (p *Permit) compareStart(other *Permit) int { return cmp.Compare(p.start, other.start) }

// runningCall is a RunningCall with what the bulkhead itself needs to know.
type runningCall struct {
	RunningCall
	number          uint32
	start, deadline clock.Time
	silence         time.Duration // how long it has been waiting for the dependency
	hasKey          bool          // it holds the share of Key
}

func (c *runningCall) overdue(now clock.Time) bool { return now > c.deadline }

// maxGrace is how long after its Timeout a call may take to return before it is
// logged. Work that heeds its context needs a moment too.
const maxGrace = 100 * time.Millisecond

// runningCalls is the calls that hold a slot.
type runningCalls struct {
	table running.Table[Permit]
	due   atomic.Bool // a second has passed since the last sweep
}

func (r *runningCalls) add(p *Permit, number uint32) running.Entry[Permit] {
	return r.table.Add(p, number)
}

func (r *runningCalls) all() iter.Seq[*Permit] { return r.table.All() }
func (r *runningCalls) tick()                  { r.due.Store(true) }
func (r *runningCalls) sweepDue() bool         { return r.due.Load() }

// sweepIfDue looks for overdue calls, at most once a second.
func (r *runningCalls) sweepIfDue(s *settings) {
	if r.due.Swap(false) {
		r.table.Tidy()
		r.inspect(s, clock.Now(), func(runningCall) {})
	}
}

// inspect passes each running call to visit, and logs those that have become overdue.
func (r *runningCalls) inspect(s *settings, now clock.Time, visit func(runningCall)) {
	for p := range r.table.All() {
		c := p.snapshot(now)
		visit(c)
		if c.overdue(now) && now.Sub(c.deadline) >= min(c.deadline.Sub(c.start)/10, maxGrace) && p.firstReport() {
			attrs := append(target{c.Method, c.Host}.attrs(), slog.Duration("age", c.Age))
			s.log.Write(c.Context, slog.LevelWarn, "overdue call still holds its slot after its timeout", attrs...)
		}
	}
}

// forCircuits yields the running calls as the breaker sees them.
func (r *runningCalls) forCircuits(now clock.Time) iter.Seq[circuit.RunningCall] {
	return func(yield func(circuit.RunningCall) bool) {
		for p := range r.table.All() {
			c := p.snapshot(now)
			if !c.hasKey {
				c.Key = ""
			}
			if !yield(circuit.RunningCall{Key: c.Key, Number: c.number, Silence: c.silence}) {
				return
			}
		}
	}
}

// snapshot describes a running call, together with the calls nested in it.
func (p *Permit) snapshot(now clock.Time) runningCall {
	r := runningCall{
		RunningCall: RunningCall{Context: p.parent, Age: max(now.Sub(p.start), 0), Priority: p.options.priority, Key: p.options.key},
		number:      p.number, start: p.start, silence: p.times(now).Silence, deadline: p.deadline(),
	}
	for inner := p; inner != nil; {
		if key := inner.key(); key != "" {
			r.Key, r.hasKey = key, true
		}
		r.deadline = max(r.deadline, inner.deadline())
		d := inner.detail.Load()
		if d == nil {
			break
		}
		if d.target != (target{}) {
			r.Method, r.Host = d.target.method, d.target.host
		}
		inner = d.borrower.Load()
	}
	return r
}

// firstReport reports whether this is the first time that the call is found overdue.
func (p *Permit) firstReport() bool { return p.setOnce(reported) }
