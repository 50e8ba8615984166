package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	firstBackoff = 200 * time.Millisecond
	maxBackoff   = 30 * time.Second
	// refusedPause is the wait after a rejection that gives no RetryAfter. A full
	// pool needs none, because the item waits in the semaphore's queue.
	refusedPause = time.Second
)

var errGoexit = errors.New("bulkhead: the handler called runtime.Goexit")

// shift lasts from the first item until the backlog is empty or stopped. Each
// has its own channels, so that a backlog can outlive a synctest bubble.
type shift struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	changed chan struct{}
	done    chan struct{}
	err     error // why items were left; set before done is closed
}

func newShift() *shift {
	s := &shift{changed: make(chan struct{}, 1), done: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

func (s *shift) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// work starts a worker for each ready item. It lets each get its answer from the
// bulkhead before starting the next, so only one waits at a time.
func (q *Backlog[T]) work(s *shift) {
	var workers errgroup.Group
	workers.SetLimit(max(int(q.b.limits.configured.Load()), 1)) // a slow OnGiveUp holds a worker but no slot
	for s.err == nil {
		it := q.next(s)
		if it == nil {
			break
		}
		admission := make(chan error, 1)
		workers.Go(func() error {
			q.attempt(s, it, admission)
			return nil
		})
		rejection, ok := errors.AsType[*RejectedError](<-admission)
		switch {
		case !ok:
		case rejection.Reason == ReasonShutdown:
			s.err = rejection
		case rejection.Reason == ReasonKeyFull:
			q.retry(s, it, refusedPause) // items with other keys go ahead
		default:
			select {
			case <-time.After(cmp.Or(rejection.RetryAfter, refusedPause)):
			case <-s.ctx.Done():
			}
			q.retry(s, it, 0)
		}
	}
	_ = workers.Wait() // none returns an error
	s.err = cmp.Or(s.err, context.Cause(s.ctx))
	s.cancel(nil)
	q.stopTimers(s)
	close(s.done)
}

// next waits for a ready item. It returns nil when the shift is over.
func (q *Backlog[T]) next(s *shift) *backlogItem[T] {
	for s.ctx.Err() == nil {
		q.mu.Lock()
		if len(q.ready) > 0 {
			it := q.ready[0]
			q.ready[0], q.ready = nil, q.ready[1:]
			q.mu.Unlock()
			return it
		}
		if q.items.Len() == 0 {
			q.shift = nil
			q.mu.Unlock()
			return nil
		}
		q.mu.Unlock()
		select {
		case <-s.changed:
		case <-s.ctx.Done():
		}
	}
	return nil
}

// attempt asks for a slot, reports the answer, and runs the item if it got one.
func (q *Backlog[T]) attempt(s *shift, it *backlogItem[T], admission chan<- error) {
	ctx, cancel := context.WithCancel(it.ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	if s.ctx.Err() != nil {
		cancel() // AfterFunc would be too late to stop the admission
	}
	p, err := q.b.acquire(ctx, &request{ownSlot: true, deferred: true})
	admission <- err
	if err != nil {
		return
	}
	err = errGoexit
	defer func() { q.conclude(s, it, err) }()
	handle := func(ctx context.Context) error { return q.cfg.Handle(ctx, it.value) }
	if panicErr := q.b.contain(it.ctx, func() { err = p.run(handle) }); panicErr != nil {
		err = panicErr
	}
}

// conclude acts on the result of an attempt.
func (q *Backlog[T]) conclude(s *shift, it *backlogItem[T], err error) {
	switch it.failures++; {
	case err == nil:
		q.remove(s, it)
	case s.ctx.Err() != nil: // Shutdown cut it short, and will return it
	case it.failures < q.cfg.Attempts:
		backoff := min(firstBackoff<<min(it.failures-1, 10), maxBackoff)
		q.retry(s, it, backoff+rand.N(backoff/4))
	default:
		defer q.remove(s, it)
		_ = q.b.contain(it.ctx, func() { q.cfg.OnGiveUp(it.ctx, it.value, err) }) // logged there
	}
}

// retry makes an item ready again: first in line at once, or last after a rest.
func (q *Backlog[T]) retry(s *shift, it *backlogItem[T], rest time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if rest == 0 {
		q.ready = append([]*backlogItem[T]{it}, q.ready...)
		return
	}
	it.rest = time.AfterFunc(rest, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.ready = append(q.ready, it)
		s.wake()
	})
}

func (q *Backlog[T]) remove(s *shift, it *backlogItem[T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items.Remove(it.element)
	s.wake()
}

// stopTimers leaves the items of a shift that was cut short for Shutdown to collect.
func (q *Backlog[T]) stopTimers(s *shift) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.shift != s {
		return // it ended empty, and any items are the next shift's
	}
	q.ready = nil
	for e := q.items.Front(); e != nil; e = e.Next() {
		if it := e.Value.(*backlogItem[T]); it.rest != nil {
			it.rest.Stop()
		}
	}
}
