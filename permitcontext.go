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
		if deadlineOf(p.parent) <= p.deadline {
			p.ctx, p.cancel = context.WithCancel(p.parent)
		} else {
			p.ctx, p.cancel = context.WithDeadlineCause(p.parent, p.deadline.Std(p.start), p.b.errTimeout)
		}
		// Either this sees the end, or endIfLast sees the flag.
		if permitState(p.state.Or(uint32(armed))).ended() {
			p.cancel()
		}
	})
	return p.ctx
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
