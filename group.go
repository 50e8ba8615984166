package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/deferred"
	"github.com/bulkhead/bulkhead/internal/outcome"
)

// Group runs a batch of functions through a bulkhead, as fast as live calls
// allow. Make one with [Bulkhead.Group].
//
// Its functions are never shed. Like a [Backlog]'s items they wait behind live
// calls, slow down if they crowd any out, and sit out a tripped circuit.
// Shutdown, limit 0 or a forced circuit ends the group with that rejection.
type Group struct {
	b     *Bulkhead
	ctx   context.Context
	group *errgroup.Group
	// window keeps functions from piling up on one host's PerKey share, where they
	// would spend their Timeout waiting.
	window   *deferred.Window
	panicked atomic.Pointer[any] // the first panic's value
	// failing keeps the slot of a function that failed from starting the next. The
	// context ends only after that slot is back, or the failure would read as canceled.
	failing atomic.Bool
}

// Group returns a new group and its context, as [errgroup.WithContext] does. The
// context ends when a function fails or Wait returns.
//
// If ctx comes from a live permit of this bulkhead, that slot is one of the
// group's places, so the group makes progress even in a full pool.
//
// With [Config.PerKey], a function's HTTP request waits for its host's share. The
// group then starts with that many functions at once, and runs more while none waits.
func (b *Bulkhead) Group(ctx context.Context) (*Group, context.Context) {
	group, ctx := errgroup.WithContext(ctx)
	size := min(cmp.Or(b.settings.Load().PerKey, MaxLimit), MaxLimit)
	return &Group{b: b, ctx: ctx, group: group, window: deferred.NewWindow(size)}, ctx
}

// Go blocks until fn has a slot, and runs it there on a new goroutine. If the
// group's context ends first, fn never runs, and Wait returns an error.
//
// Do not call Go from the group's own functions: they could all be waiting for
// each other's slots. A function may make a group of its own instead.
func (g *Group) Go(fn func(context.Context) error) {
	p, err := g.acquire()
	if err != nil {
		g.fail(err) // the group is over, so its window no longer matters
		return
	}
	if g.failing.Load() {
		p.finish(outcome.Ignored)
		<-g.ctx.Done()
		return
	}
	g.group.Go(func() error {
		defer g.window.Leave()
		runDeferred(g.ctx, p, func(ctx context.Context) error { return g.watch(ctx, fn) }, g.fail)
		return nil
	})
}

// Wait blocks until every function that started has returned. It returns nil only
// if all of them ran and returned nil, and otherwise the first error. If one
// panicked, Wait panics with the same value.
func (g *Group) Wait() error {
	err := g.group.Wait()
	if value := g.panicked.Load(); value != nil {
		panic(*value)
	}
	return err
}

// fail ends the group, unless err is nil.
func (g *Group) fail(err error) {
	if err != nil {
		g.group.Go(func() error { return err })
		<-g.ctx.Done() // so that no later Go starts anything
	}
}

// watch runs fn, and notes how it ended while it still holds its slot. A panic
// goes on, to be counted and logged.
func (g *Group) watch(ctx context.Context, fn func(context.Context) error) (err error) {
	err = errGoexit // or a panic
	defer func() {
		if err != nil {
			g.failing.Store(true)
		}
		if value := recover(); value != nil {
			g.panicked.CompareAndSwap(nil, &value)
			panic(value)
		}
	}()
	return fn(context.WithValue(ctx, groupKey{g.b}, g))
}

func (g *Group) acquire() (*Permit, error) {
	if err := g.window.Enter(g.ctx); err != nil {
		return nil, err
	}
	for {
		if p, err := g.ask(); p != nil || err != nil {
			return p, err
		}
	}
}

// ask waits for a slot or sits out one rejection. It returns neither a permit nor
// an error when it is time to ask again.
func (g *Group) ask() (*Permit, error) {
	c := newDeferredCall(g.ctx, g.b)
	interrupt, stop := g.b.interrupts.Listen(c.lender)
	defer stop()
	// A borrowed slot or a tripped circuit would hide these rejections from acquire.
	switch {
	case g.b.sem.isShutDown():
		return nil, g.b.reject(g.ctx, c, ReasonShutdown, 0)
	case g.b.settings.Load().Limit == 0:
		return nil, g.b.reject(g.ctx, c, ReasonDisabled, 0)
	case g.b.circuits.State() == circuit.Forced:
		return nil, g.b.reject(g.ctx, c, ReasonCircuitOpen, 0)
	}
	c.interrupt = interrupt
	p, err := g.b.acquire(g.ctx, c)
	rejection, ok := errors.AsType[*RejectedError](err)
	if !ok {
		return p, err
	}
	pause(g.ctx, pauseAfter(rejection), interrupt)
	return nil, nil
}

// groupKey finds the *Group whose function a context belongs to.
type groupKey struct{ b *Bulkhead }

// keyReleased is what to listen under for the end of any call with a key.
var keyReleased = new(Permit)

// borrowInGroup follows a nested call's ReasonKeyFull. In a group's function,
// which must not be shed, it waits for the key's share.
func borrowInGroup(ctx context.Context, b *Bulkhead, c *call) (reason Reason, retryAfter time.Duration) {
	g, ok := ctx.Value(groupKey{b}).(*Group)
	if !ok {
		return ReasonKeyFull, 0
	}
	defer g.stall()()
	for reason = ReasonKeyFull; reason == ReasonKeyFull && ctx.Err() == nil; {
		released, stop := b.interrupts.Listen(keyReleased)
		if reason, retryAfter = b.borrow(ctx, c); reason == ReasonKeyFull {
			pause(ctx, defaultPause, released)
		}
		stop()
	}
	return reason, retryAfter
}

func (g *Group) stall() (resume func()) { return g.window.Stall() }

func pause(ctx context.Context, d time.Duration, interrupt <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-interrupt:
	case <-ctx.Done():
	}
}
