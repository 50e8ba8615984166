package bulkhead

import (
	"context"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// line is the semaphore's account of who waits.
type line struct {
	places  int    // for Urgent calls, and as many again for Normal and Background together
	count   census // all waiters, parked ones included
	ready   queue  // the waiters that are not parked on a full key
	arrived uint64
}

// census counts waiters by class.
type census [numClasses]int

func (w *census) total() (n int) {
	for _, count := range w {
		n += count
	}
	return n
}

// fits reports whether a call of class c finds one of the places free. A backlog
// bounds its own waiters, and needs none.
func (w *census) fits(c class, places int) bool {
	switch c {
	case classUrgent:
		return w[classUrgent] < places
	case classDeferred:
		return true
	default:
		return w[classNormal]+w[classBackground] < places
	}
}

// enqueueLocked puts a call in line, or says why it should not wait.
func (s *semaphore) enqueueLocked(c *claim, deadline, now clock.Time) (*waiter, Reason) {
	limit, key := int(s.limit.Load()), s.keys.find(c.key)
	if !s.keys.hasPlace(key, c.class, s.line.places, limit) {
		return nil, ReasonKeyFull
	}
	if c.class == classUrgent {
		deadline = clock.Never // never shed on a guess
	}
	estimate, ahead, slots := &s.forecasts[c.class], s.line.ready.ahead(c.class), limit
	if s.keys.full(key) {
		// It waits for its own key's calls, which may be nothing like the others.
		estimate, ahead, slots = &key.forecast, key.waiting[c.class], s.keys.limit
	}
	if deadline != clock.Never {
		if need := estimate.finishIn(ahead, slots, now.Sub(s.lastMove), now); need > 0 && now.Add(need) > deadline {
			return nil, ReasonDeadline
		}
	}
	if !s.line.count.fits(c.class, s.line.places) {
		last := s.line.ready.lists[classBackground].tail
		if c.class != classNormal || last == nil {
			return nil, ReasonQueueFull
		}
		s.dismissLocked(last, ReasonQueueFull) // Background calls must not crowd others out of the queue
	}
	s.line.arrived++
	s.line.count[c.class]++
	w := &waiter{claim: *c, deadline: deadline, estimate: estimate, arrival: s.line.arrived, done: make(chan struct{})}
	w.entry = s.keys.join(c.key, c.class)
	s.line.ready.insert(w)
	return w, noReason
}

// observe feeds the forecasts with a call that still holds its slot.
func (s *semaphore) observe(g *grant, took time.Duration, cutShort bool, now clock.Time) {
	s.forecasts[g.class].observe(took, cutShort, now)
	if key := g.slot.key; key != nil && g.class <= classNormal {
		key.forecast.observe(took, cutShort, now)
	}
}

// serveOneLocked deals with the first in line, and reports whether it could.
func (s *semaphore) serveOneLocked(w *waiter, now clock.Time) bool {
	switch {
	case s.refusal != noReason:
		s.dismissLocked(w, s.refusal)
	case s.keys.full(w.entry):
		w.moveTo(&w.entry.parked)
	case !s.spareLocked(w.class):
		return false
	case w.deadline != clock.Never && now.Add(w.estimate.shortest(now)) > w.deadline:
		s.dismissLocked(w, ReasonDeadline) // the slot would be wasted on it
	case s.takeLocked(now):
		s.keys.hold(w.entry)
		s.dismissLocked(w, noReason)
	default:
		return false
	}
	return true
}

// dismissLocked ends a wait, with a slot if the outcome is noReason.
func (s *semaphore) dismissLocked(w *waiter, outcome Reason) {
	w.queue.remove(w)
	s.line.count[w.class]--
	s.keys.leave(w.entry, w.class, &s.line.ready)
	w.outcome = outcome
	close(w.done)
}

// wait blocks until w is dismissed, its time is up or ctx ends. If it returns
// noReason the caller holds a slot, even if ctx has ended too.
func (s *semaphore) wait(ctx context.Context, w *waiter) Reason {
	if w.class != classDeferred {
		defer time.AfterFunc(w.maxWait, func() { s.giveUp(w) }).Stop()
	}
	select {
	case <-w.done:
	case <-ctx.Done():
		s.giveUp(w)
	}
	return w.outcome
}

// giveUp takes w out of line, unless it has just been granted a slot. Only under
// the lock is that certain, and leaving without asking would lose the slot for good.
func (s *semaphore) giveUp(w *waiter) {
	s.lock()
	defer s.unlock(clock.Now())
	if w.queue != nil {
		s.dismissLocked(w, ReasonWaitTimeout)
	}
}
