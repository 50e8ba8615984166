package bulkhead

import (
	"context"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// line is the semaphore's account of who waits.
type line struct {
	places  int             // for Urgent calls, and as many again for Normal and Background together
	count   [numClasses]int // all waiters, parked ones included
	ready   queue           // the waiters that are not parked on a full key
	arrived uint64
}

func (l *line) waiting() (n int) {
	for _, count := range l.count {
		n += count
	}
	return n
}

// hasPlace reports whether a call of class c fits. A backlog has one waiter at
// a time, and needs no place for it.
func (l *line) hasPlace(c class) bool {
	switch c {
	case classUrgent:
		return l.count[classUrgent] < l.places
	case classDeferred:
		return true
	default:
		return l.count[classNormal]+l.count[classBackground] < l.places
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
	if deadline != clock.Never {
		need := s.forecasts[c.class].finishIn(s.line.ready.ahead(c.class), limit, now.Sub(s.lastMove), now)
		if need > 0 && now.Add(need) > deadline {
			return nil, ReasonDeadline
		}
	}
	if !s.line.hasPlace(c.class) {
		last := s.line.ready.lists[classBackground].tail
		if c.class != classNormal || last == nil {
			return nil, ReasonQueueFull
		}
		s.dismissLocked(last, ReasonQueueFull) // Background calls must not crowd others out of the queue
	}
	s.line.arrived++
	s.line.count[c.class]++
	w := &waiter{claim: *c, deadline: deadline, arrival: s.line.arrived, done: make(chan struct{})}
	w.entry = s.keys.join(c.key, c.class)
	s.line.ready.insert(w)
	return w, noReason
}

// serveOneLocked deals with the first in line, and reports whether it could.
func (s *semaphore) serveOneLocked(w *waiter, now clock.Time) bool {
	switch {
	case s.refusal != noReason:
		s.dismissLocked(w, s.refusal)
	case s.keys.full(w.entry) && w.class == classDeferred:
		s.dismissLocked(w, ReasonKeyFull) // the backlog has other items to try
	case s.keys.full(w.entry):
		w.moveTo(&w.entry.parked)
	case !s.spareLocked(w.class):
		return false
	case w.deadline != clock.Never && now.Add(s.forecasts[w.class].shortest(now)) > w.deadline:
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
