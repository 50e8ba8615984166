package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/deferred"
	"github.com/bulkhead/bulkhead/internal/waitq"
)

// BacklogConfig describes a backlog to [NewBacklog].
type BacklogConfig[T any] struct {
	// Size is the most items held at once, running ones included. Required.
	//
	// With [Config.PerKey], the room that failing keys take is made up to the other
	// keys, so the backlog may then hold up to twice as many.
	Size int
	// Handle does the deferred work, in a slot. Any error or panic means "try
	// again", so it should return nil for a final "no" too. The next try comes
	// after 1 s at first and then twice as long each time, up to 30 s, plus up to a
	// quarter at random. Required.
	Handle func(context.Context, T) error
	// OnGiveUp receives an item that will not be tried again, with the error of its
	// last failure. It runs outside the slot, and may run concurrently. Required.
	OnGiveUp func(ctx context.Context, item T, err error)
	// Attempts is exactly how often Handle may fail for one item. Rejections do not
	// count, not even those that Handle returns.
	//
	// Zero means 5, but spares items in an outage: after the first, a failure counts
	// only if most other calls have succeeded since the one before. For an item with
	// a key, those calls are the other items of that key. An hour after its first
	// failure the item is given up, with one last try if calls succeed by then.
	// [Backlog.Shutdown] does not wait that long for an item that fails alone.
	Attempts int
}

// Backlog is "accept now, check later": it holds work that a bulkhead had no
// room for, and runs it through that bulkhead when there is. Start with
// [Backlog.Add]. Every added item is handled, given up, or returned by
// [Backlog.Shutdown], and only one of these.
//
// Items wait behind live calls, and slow down if they crowd any out. They live
// in memory, so a crash loses them. An empty backlog runs no goroutine.
type Backlog[T any] struct {
	b     *Bulkhead
	cfg   BacklogConfig[T]
	items *deferred.Dispatcher[T]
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
	q := &Backlog[T]{b: b, cfg: cfg}
	q.items = deferred.NewDispatcher(deferred.Config[T]{
		Size: cfg.Size, Attempts: cfg.Attempts, Acquire: q.acquire, GiveUp: q.giveUp,
		IsFailure: func(err error) bool { return !errors.Is(err, ErrRejected) },
		// A worker that waits on a full key, or is in a slow OnGiveUp, holds no slot.
		Workers: func() int { return 2 * max(b.settings.Load().Limit, 1) },
		Calls: func() deferred.Tally {
			succeeded, failed := b.stats.Outcomes()
			return deferred.Tally{Succeeded: int64(succeeded), Failed: int64(failed)}
		},
	})
	return q, nil
}

// Add accepts an item, and never blocks. If the backlog is full, or it or the
// bulkhead is shut down, the error is a [*RejectedError] and the item was not
// accepted. The item keeps the values of ctx but not its cancellation.
func (q *Backlog[T]) Add(ctx context.Context, item T) error {
	c, err := q.b.newCall(ctx, &call{now: clock.Now()}), deferred.ErrClosed
	if !q.b.sem.isShutDown() {
		err = q.items.Add(context.WithoutCancel(ctx), c.Key, item)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, deferred.ErrFull):
		return q.b.reject(ctx, c, ReasonBacklogFull, 0)
	default:
		return q.b.reject(ctx, c, ReasonShutdown, 0)
	}
}

// Len returns the number of unfinished items.
func (q *Backlog[T]) Len() int { return q.items.Len() }

// Shutdown refuses new items and works off the rest. Call it before shutting
// down the bulkhead. It waits out an outage. With the default Attempts, an item
// that has failed five times is given up if nothing else has failed, and no circuit
// has refused the backlog, since it was added.
//
// If ctx ends first, or the bulkhead is shut down, it returns the unfinished
// items, oldest first, and that cause. When ctx ends it cancels the running
// handlers and still waits for them to return, since only they know whether
// their items are finished.
func (q *Backlog[T]) Shutdown(ctx context.Context) (unfinished []T, err error) {
	return q.items.Shutdown(ctx)
}

func (q *Backlog[T]) acquire(ctx context.Context, item T) (run func(done func(error)), _ deferred.Refusal) {
	c := newDeferredCall(ctx, q.b)
	c.lender = nil // an item outlives the call that added it
	p, err := q.b.acquire(ctx, c)
	if err == nil {
		handle := func(ctx context.Context) error { return q.cfg.Handle(ctx, item) }
		return func(done func(error)) { runDeferred(ctx, p, handle, done) }, deferred.Refusal{}
	}
	rejection, ok := errors.AsType[*RejectedError](err)
	switch {
	case !ok: // Shutdown's context has ended, and has its own error to report
		return nil, deferred.Refusal{Pause: defaultPause}
	case rejection.Reason == ReasonShutdown:
		return nil, deferred.Refusal{Pause: defaultPause, Final: err}
	}
	keyOnly := rejection.Reason != ReasonDisabled && q.b.circuits.State() == circuit.Closed
	return nil, deferred.Refusal{Pause: pauseAfter(rejection), KeyOnly: keyOnly}
}

func (q *Backlog[T]) giveUp(ctx context.Context, item T, err error) {
	_ = q.b.settings.Load().log.RecoverAndLog(ctx, func() { q.cfg.OnGiveUp(ctx, item, err) }) // logged there
}

// newDeferredCall describes a backlog's item or a group's function.
func newDeferredCall(ctx context.Context, b *Bulkhead) *call {
	c := b.newCall(ctx, new(call))
	c.Class, c.MaxWait = waitq.Deferred, waitForever
	return c
}

// defaultPause follows a rejection that gives no RetryAfter, as during another
// call's trial. A full pool needs no pause, because deferred calls queue for it.
const defaultPause = time.Second

func pauseAfter(r *RejectedError) time.Duration { return cmp.Or(r.RetryAfter, defaultPause) }

var errGoexit = errors.New("bulkhead: the function called runtime.Goexit")

// runDeferred runs fn in p's slot, and tells done how it ended, even if that was
// by a panic or runtime.Goexit. A panic is logged with its stack.
func runDeferred(ctx context.Context, p *Permit, fn func(context.Context) error, done func(error)) {
	err := errGoexit
	defer func() { done(err) }()
	if panicErr := p.config().log.RecoverAndLog(ctx, func() { err = p.run(fn) }); panicErr != nil {
		err = panicErr
	}
}
