package bulkhead

import (
	"context"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// permitContext is a Permit seen as a context, which saves an allocation over
// context.WithValue. Cancellation is left to a standard context, made at once
// if there is a deadline and otherwise when something first waits on it.
type permitContext Permit

// arm returns the standard context.
func (p *Permit) arm() context.Context {
	p.once.Do(func() {
		p.ctx, p.cancel = p.b.withDeadline(p.parent, p.deadline)
		// Either this sees the end, or endIfLast sees the flag.
		if permitState(p.state.Or(uint32(armed))).ended() {
			p.cancel()
		}
	})
	return p.ctx
}

// withDeadline derives a context that the bulkhead's timeout ends at deadline.
func (b *Bulkhead) withDeadline(ctx context.Context, deadline clock.Time) (context.Context, context.CancelFunc) {
	if deadlineOf(ctx) <= deadline {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, deadline.Std(), b.errTimeout)
}

func deadlineOf(ctx context.Context) clock.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return clock.Of(deadline)
	}
	return clock.Never
}

func (c *permitContext) current() context.Context {
	if (*Permit)(c).load()&armed != 0 {
		return c.ctx
	}
	return c.parent
}

func (c *permitContext) Deadline() (time.Time, bool) { return c.current().Deadline() }

func (c *permitContext) Done() <-chan struct{} { return (*Permit)(c).arm().Done() }

func (c *permitContext) Err() error {
	p := (*Permit)(c)
	if s := p.load(); s&armed == 0 && !s.ended() && p.parent.Err() == nil {
		return nil
	}
	return p.arm().Err()
}

func (c *permitContext) Value(key any) any {
	if key == (scopeKey{c.b}) {
		return (*Permit)(c)
	}
	return c.current().Value(key)
}

// String keeps fmt from reading the fields, which would race with Release.
func (c *permitContext) String() string { return "bulkhead.Permit(" + c.b.cfg.Name + ")" }
