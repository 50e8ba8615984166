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
	"github.com/bulkhead/bulkhead/internal/running"
)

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
