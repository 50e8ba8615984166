package bulkhead

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// BacklogConfig describes a backlog to [NewBacklog].
type BacklogConfig[T any] struct {
	// Size is the most items held at once, running ones included. Required.
	Size int
	// Handle does the deferred work, in a slot. Any error or panic means "try
	// again", so it should return nil for a final "no" too. Required.
	Handle func(context.Context, T) error
	// OnGiveUp receives an item whose last attempt failed, with that error. It
	// runs outside the slot, and may run concurrently. Required.
	OnGiveUp func(ctx context.Context, item T, err error)
	// Attempts is how often Handle may fail for one item. Rejections do not
	// count, not even those that Handle returns. 0: 5.
	Attempts int
}

// Backlog is "accept now, check later": it holds work that a bulkhead had no
// room for, and runs it through that bulkhead when there is. Start with
// [Backlog.Add]. Every added item is handled, given up, or returned by
// [Backlog.Shutdown], and only one of these.
//
// Items give way to live calls: they wait behind all others, and leave a quarter
// of the slots free. They live in memory, so a crash loses them. An empty
// backlog runs no goroutine.
type Backlog[T any] struct {
	b   *Bulkhead
	cfg BacklogConfig[T]

	mu         sync.Mutex
	items      list.List               // every unfinished *backlogItem[T], oldest first
	keyQueues  map[string]*keyQueue[T] // those that are neither running nor resting, by key
	open       []*keyQueue[T]          // the keyQueues whose first item may ask for a slot
	dispatcher *dispatcher             // nil while there is nothing to do
	closed     bool
}

type backlogItem[T any] struct {
	ctx      context.Context
	value    T
	key      string
	tries    int // that reached Handle
	failures int // those of tries that use up an attempt
	element  *list.Element
	rest     *time.Timer // makes it ready again
}

// keyQueue is the items of one key. Only its first asks the bulkhead for a slot, so
// a backlog has few waiters, and a key that is full holds up no other.
type keyQueue[T any] struct {
	key   string
	items []*backlogItem[T]
}

// NewBacklog returns an empty backlog on b, or an error that names each bad field.
func NewBacklog[T any](b *Bulkhead, cfg BacklogConfig[T]) (*Backlog[T], error) {
	var v validation
	check(&v, cfg.Size > 0, "BacklogConfig.Size", cfg.Size, "must be at least 1")
	check(&v, cfg.Handle != nil, "BacklogConfig.Handle", "nil", "must be set")
	check(&v, cfg.OnGiveUp != nil, "BacklogConfig.OnGiveUp", "nil", "must be set")
	check(&v, cfg.Attempts >= 0, "BacklogConfig.Attempts", cfg.Attempts, notNegative)
	if err := v.err(b.settings.Load().Name); err != nil {
		return nil, err
	}
	cfg.Attempts = cmp.Or(cfg.Attempts, 5)
	return &Backlog[T]{b: b, cfg: cfg, keyQueues: map[string]*keyQueue[T]{}}, nil
}

// Add accepts an item, and never blocks. If the backlog is full, or it or the
// bulkhead is shut down, the error is a [*RejectedError] and the item was not
// accepted. The item keeps the values of ctx but not its cancellation.
func (q *Backlog[T]) Add(ctx context.Context, item T) error {
	c := q.b.newCall(ctx, &call{now: clock.Now()})
	if reason := q.add(&backlogItem[T]{ctx: context.WithoutCancel(ctx), value: item, key: c.Key}); reason != noReason {
		return q.b.reject(ctx, c, reason, 0)
	}
	return nil
}

func (q *Backlog[T]) add(it *backlogItem[T]) Reason {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed || q.b.sem.isShutDown():
		return ReasonShutdown
	case q.items.Len() >= q.cfg.Size:
		return ReasonBacklogFull
	}
	it.element = q.items.PushBack(it)
	if q.dispatcher == nil {
		q.dispatcher = newDispatcher()
		go q.work(q.dispatcher)
	}
	q.enqueueLocked(it)
	q.dispatcher.wake()
	return noReason
}

// Len returns the number of unfinished items.
func (q *Backlog[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.items.Len()
}

// Shutdown refuses new items and works off the rest. Call it before shutting
// down the bulkhead.
//
// If ctx ends first, or the bulkhead is shut down, it returns the unfinished
// items, oldest first, and that cause. When ctx ends it cancels the running
// handlers and still waits for them to return, since only they know whether
// their items are finished.
func (q *Backlog[T]) Shutdown(ctx context.Context) (unfinished []T, err error) {
	q.mu.Lock()
	q.closed = true
	s := q.dispatcher
	q.mu.Unlock()
	if s == nil {
		return nil, nil
	}
	stop := context.AfterFunc(ctx, func() { s.cancel(ctx.Err()) })
	defer stop()
	<-s.done

	q.mu.Lock()
	defer q.mu.Unlock()
	for e := q.items.Front(); e != nil; e = e.Next() {
		unfinished = append(unfinished, e.Value.(*backlogItem[T]).value)
	}
	q.items.Init()
	clear(q.keyQueues)
	q.open = nil
	if unfinished == nil {
		return nil, nil
	}
	return unfinished, s.err
}
