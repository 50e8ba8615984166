package bulkhead

import (
	"context"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/stream"
)

// Priority decides who gets a slot when there are too few.
type Priority int8

const (
	// Background calls leave [Config.Reserved] slots free, and wait behind others.
	Background Priority = iota - 1
	// Normal is the priority of an unmarked call.
	Normal
	// Urgent is for work that should not be shed, such as a refund. Urgent calls
	// wait even on a fail-fast bulkhead, ahead of others and in a queue of their
	// own, for the longer of MaxWait and Timeout (30 s if there is neither). They
	// pass a tripped circuit, but not a forced one or limit 0, and take slots that
	// are kept free for other keys. Shutdown rejects new ones, and serves those
	// that wait already.
	//
	// They still end with their context. For work that must outlive a caller who
	// hung up, mark a context from [context.WithoutCancel].
	Urgent
)

// WithPriority marks the calls made with the returned context. It affects b
// alone, so an urgent refund does not make its e-mail urgent.
func (b *Bulkhead) WithPriority(ctx context.Context, p Priority) context.Context {
	return withOptions(ctx, b, func(o *callOptions) { o.priority = p })
}

// WithKey names the tenant or other party that the calls made with the returned
// context are for. It affects b alone, and only with [Config.PerKey]. The key may
// be a secret: it appears in no error, log or metric.
//
// Keys are compared by the slots that they have held, averaged over about 64 calls'
// time and at least five seconds. Waiting calls are served lightest key first, and a
// full queue turns away the heaviest. When a key is refused while keys that use about
// twice as much hold over a quarter of the pool, the heaviest must leave slots free. Each
// refusal adds at least one, up to twice the lighter keys' recent peak and no more than
// the heavy keys hold. One is given back for each 400 calls of the lighter keys, and all
// when those stop calling. A key within an equal share never gives way. Up to 16,384 idle
// keys are remembered, as hashes.
//
// An HTTP request without a key gets its host. Other calls without one count together as
// one party, which has no cap and leaves no slots free. A nested call that borrows a
// slot is not admitted again, so the key belongs on the outermost call.
func (b *Bulkhead) WithKey(ctx context.Context, key string) context.Context {
	return withOptions(ctx, b, func(o *callOptions) { o.key = key })
}

// scopeKey finds a bulkhead's innermost *Permit or *callOptions in a context.
// Each leads to the other, so a call walks the chain of contexts only once.
type scopeKey struct{ b *Bulkhead }

// callOptions is what WithPriority and WithKey put in a context.
type callOptions struct {
	priority Priority
	key      string
	permit   *Permit // the innermost one when the options were set, or nil
}

var noOptions callOptions

// readScope unpacks the value that a context holds under scopeKey: the options of a
// call made with that context, and the permit of the call that it is nested in, if any.
func readScope(scope any) (*callOptions, *Permit) {
	switch v := scope.(type) {
	case *Permit:
		return v.callOptions(), v
	case *callOptions:
		return v, v.permit
	default:
		return &noOptions, nil
	}
}

func withOptions(ctx context.Context, b *Bulkhead, set func(*callOptions)) context.Context {
	outer, permit := readScope(ctx.Value(scopeKey{b}))
	o := &callOptions{priority: outer.priority, key: outer.key, permit: permit}
	set(o)
	return context.WithValue(ctx, scopeKey{b}, o)
}

// permitContext is a Permit seen as a context, which saves an allocation over
// context.WithValue. Cancellation is left to the standard context from arm.
type permitContext Permit

// ownContext is the standard context of one call. It is made at once if the call
// has a timeout, and otherwise when something first waits on it.
type ownContext struct {
	ctx      context.Context
	cancel   context.CancelFunc
	deadline clock.Time
}

func (c *permitContext) current() context.Context {
	if own := c.own.Load(); own != nil {
		return own.ctx
	}
	return c.parent
}

func (c *permitContext) Deadline() (time.Time, bool) { return c.current().Deadline() }

func (c *permitContext) Done() <-chan struct{} { return (*Permit)(c).arm().Done() }

func (c *permitContext) Err() error {
	p := (*Permit)(c)
	if p.own.Load() == nil && !p.load().ended() && p.parent.Err() == nil {
		return nil
	}
	err := p.arm().Err()
	if err != nil && p.load()&idled != 0 {
		return context.DeadlineExceeded
	}
	return err
}

func (c *permitContext) Value(key any) any {
	if key == (scopeKey{c.b}) {
		return (*Permit)(c)
	}
	if key == (stream.CallerKey{}) {
		return callerSide{(*Permit)(c)}
	}
	return c.current().Value(key)
}

// String keeps fmt from reading the fields, which would race with Release.
func (c *permitContext) String() string { return "bulkhead.Permit(" + c.settings.Name + ")" }

// arm returns the standard context, and makes it if there is none yet.
func (p *Permit) arm() context.Context {
	if p.own.Load() == nil {
		ctx, cancel := context.WithCancel(p.parent)
		if !p.own.CompareAndSwap(nil, &ownContext{ctx, cancel, clock.Never}) {
			cancel()
		}
	}
	own := p.own.Load()
	if p.load().ended() { // either this sees the end, or endIfLast sees the context
		own.cancel()
	}
	return own.ctx
}

// startContext fills in own for a call with a timeout, before anyone else has p.
func (p *Permit) startContext(own *ownContext, deadline clock.Time) {
	if own.deadline = deadline; clock.DeadlineOf(p.parent) <= deadline {
		own.ctx, own.cancel = context.WithCancel(p.parent)
	} else {
		own.ctx, own.cancel = context.WithDeadlineCause(p.parent, deadline.Std(p.start), p.settings.errTimeout)
	}
	if p.settings.IdleTimeout > 0 {
		own.ctx, p.detail.Load().cancelIdle = context.WithCancelCause(own.ctx)
	}
	p.own.Store(own)
}

// deadline returns when the call runs into its timeout, or Never.
func (p *Permit) deadline() clock.Time {
	if own := p.own.Load(); own != nil {
		return own.deadline
	}
	return clock.Never
}

// cancel ends the call's standard context, if it has one.
func (p *Permit) cancel() {
	if own := p.own.Load(); own != nil {
		own.cancel()
	}
}
