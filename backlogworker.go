package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead/internal/waitq"
)

const (
	firstBackoff = time.Second
	maxBackoff   = 30 * time.Second
	// refusedPause is the wait after a rejection that gives no RetryAfter. A full
	// pool needs none, because the item waits in the semaphore's queue.
	refusedPause = time.Second
)

var errGoexit = errors.New("bulkhead: the handler called runtime.Goexit")

// dispatcher lasts from the first item until the backlog is empty or stopped. Each
// has its own channels, so that a backlog can outlive a synctest bubble.
type dispatcher struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	changed chan struct{}
	done    chan struct{}

	// Under Backlog.mu until done is closed.
	workers int
	err     error // why items were left
}

func newDispatcher() *dispatcher {
	s := &dispatcher{changed: make(chan struct{}, 1), done: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

func (s *dispatcher) wake() { notify(s.changed) }

// work starts a worker for the first item of each open keyQueue.
func (q *Backlog[T]) work(s *dispatcher) {
	var workers errgroup.Group
	for l, it := q.next(s); it != nil; l, it = q.next(s) {
		workers.Go(func() error {
			defer q.update(s, func() { s.workers-- })
			q.attempt(s, l, it)
			return nil
		})
	}
	_ = workers.Wait() // none returns an error
	q.update(s, func() {
		s.err = cmp.Or(s.err, context.Cause(s.ctx))
		// If the dispatcher ended empty, any items belong to the next one.
		for e := q.items.Front(); e != nil && q.dispatcher == s; e = e.Next() {
			if it := e.Value.(*backlogItem[T]); it.rest != nil {
				it.rest.Stop()
			}
		}
	})
	s.cancel(nil)
	close(s.done)
}

// next waits for an item that may start. It returns nil when the dispatcher is over.
func (q *Backlog[T]) next(s *dispatcher) (*keyQueue[T], *backlogItem[T]) {
	for {
		q.mu.Lock()
		if q.items.Len() == 0 {
			q.dispatcher = nil
		}
		over := q.dispatcher == nil || s.err != nil || s.ctx.Err() != nil
		// A worker that waits on a full key, or is in a slow OnGiveUp, holds no slot.
		// errgroup's own limit would not follow SetLimit.
		if !over && len(q.open) > 0 && s.workers < 2*max(q.b.settings.Load().Limit, 1) {
			l := q.open[0]
			q.open[0], q.open = nil, q.open[1:]
			s.workers++
			it := l.items[0]
			q.mu.Unlock()
			return l, it
		}
		q.mu.Unlock()
		if over {
			return nil, nil
		}
		select {
		case <-s.changed:
		case <-s.ctx.Done():
		}
	}
}

// attempt asks for a slot for the first item of a keyQueue, and runs it if it gets one.
func (q *Backlog[T]) attempt(s *dispatcher, l *keyQueue[T], it *backlogItem[T]) {
	ctx, cancel := context.WithCancel(it.ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	c := q.b.newCall(ctx, new(call))
	c.Class, c.MaxWait, c.lender = waitq.Deferred, waitForever, nil
	p, err := q.b.acquire(ctx, c)
	if rejection, ok := errors.AsType[*RejectedError](err); ok {
		q.waitAfterRejection(s, l, rejection)
	}
	if err != nil {
		return
	}
	q.update(s, func() {
		if l.items[0], l.items = nil, l.items[1:]; len(l.items) > 0 {
			q.open = append(q.open, l)
		} else {
			delete(q.keyQueues, l.key)
		}
	})

	err = errGoexit
	defer func() { q.conclude(s, it, err) }()
	handle := func(ctx context.Context) error { return q.cfg.Handle(ctx, it.value) }
	if panicErr := q.b.settings.Load().log.RecoverAndLog(it.ctx, func() { err = p.run(handle) }); panicErr != nil {
		err = panicErr
	}
}

// waitAfterRejection opens a keyQueue again when a rejection may no longer apply.
func (q *Backlog[T]) waitAfterRejection(s *dispatcher, l *keyQueue[T], rejection *RejectedError) {
	if rejection.Reason == ReasonShutdown {
		q.update(s, func() { s.err = rejection })
		return
	}
	select {
	case <-time.After(cmp.Or(rejection.RetryAfter, refusedPause)):
		q.update(s, func() { q.open = append(q.open, l) })
	case <-s.ctx.Done():
	}
}

// conclude acts on the result of an attempt.
func (q *Backlog[T]) conclude(s *dispatcher, it *backlogItem[T], err error) {
	if !errors.Is(err, ErrRejected) {
		it.failures++
	}
	remove := func() { q.items.Remove(it.element) }
	switch {
	case err == nil:
		q.update(s, remove)
	case s.ctx.Err() != nil: // Shutdown cut it short, and will return it
	case it.failures < q.cfg.Attempts:
		backoff := min(firstBackoff<<min(it.tries, 10), maxBackoff)
		it.tries++
		q.update(s, func() {
			it.rest = time.AfterFunc(backoff+rand.N(backoff/4), func() {
				q.update(s, func() { q.enqueueLocked(it) })
			})
		})
	default:
		defer q.update(s, remove)
		_ = q.b.settings.Load().log.RecoverAndLog(it.ctx, func() { q.cfg.OnGiveUp(it.ctx, it.value, err) }) // logged there
	}
}

// enqueueLocked puts an item at the back of its keyQueue.
func (q *Backlog[T]) enqueueLocked(it *backlogItem[T]) {
	l := q.keyQueues[it.key]
	if l == nil {
		l = &keyQueue[T]{key: it.key}
		q.keyQueues[it.key], q.open = l, append(q.open, l)
	}
	l.items = append(l.items, it)
}

// update makes a change under the lock, and has the dispatcher look at it.
func (q *Backlog[T]) update(s *dispatcher, change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	s.wake()
}
