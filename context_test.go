package bulkhead_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

// lineup starts calls, and notes the order in which they run.
type lineup struct {
	b     *bulkhead.Bulkhead
	mu    sync.Mutex
	order []string
}

func (l *lineup) join(ctx context.Context, name string) <-chan error {
	return start(ctx, l.b, func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.order = append(l.order, name)
		return nil
	})
}

func (l *lineup) ran() []string {
	synctest.Wait()
	return l.order
}

func TestPriorities(t *testing.T) {
	as := func(t *testing.T, b *bulkhead.Bulkhead, p bulkhead.Priority) context.Context {
		return b.WithPriority(t.Context(), p)
	}
	inBubble(t, "order the queue", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second, MaxQueue: 2})
		held, l := hold(t, b, 1), lineup{b: b}
		l.join(as(t, b, bulkhead.Background), "background")
		l.join(t.Context(), "normal")
		l.join(as(t, b, bulkhead.Urgent), "urgent 1")
		l.join(as(t, b, bulkhead.Urgent), "urgent 2")
		assert.Equal(t, bulkhead.ReasonQueueFull, rejection(t, <-l.join(as(t, b, bulkhead.Urgent), "urgent 3")).Reason)
		release(held)
		assert.Equal(t, []string{"urgent 1", "urgent 2", "normal", "background"}, l.ran())
	})
	inBubble(t, "a background waiter gives up its place to a normal call", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second})
		held, l := hold(t, b, 1), lineup{b: b}
		displaced := l.join(as(t, b, bulkhead.Background), "background")
		l.join(t.Context(), "normal")
		assert.Equal(t, bulkhead.ReasonQueueFull, rejection(t, <-displaced).Reason)
		release(held)
		assert.Equal(t, []string{"normal"}, l.ran())
	})
	for want, cfg := range map[time.Duration]bulkhead.Config{
		3 * time.Second:  {Timeout: 3 * time.Second},
		4 * time.Second:  {Timeout: time.Second, MaxWait: 4 * time.Second},
		30 * time.Second: {Timeout: bulkhead.NoTimeout},
	} {
		inBubble(t, fmt.Sprint("an urgent call waits ", want), func(t *testing.T) {
			b, begun := newBulkhead(t, cfg), time.Now()
			hold(t, b, 1)
			assert.Equal(t, bulkhead.ReasonWaitTimeout, rejection(t, b.Do(as(t, b, bulkhead.Urgent), succeed)).Reason)
			assert.Equal(t, want, time.Since(begun))
		})
	}
	inBubble(t, "urgent passes a tripped circuit and nothing else", func(t *testing.T) {
		b, _ := withBreaker(t)
		urgent := as(t, b, bulkhead.Urgent)
		tripByFailures(t, b)
		require.NoError(t, b.Do(urgent, succeed))
		assert.Equal(t, bulkhead.CircuitOpen, b.Stats().Circuit)
		b.ForceCircuitOpen()
		assert.Equal(t, bulkhead.ReasonCircuitOpen, rejection(t, b.Do(urgent, succeed)).Reason)
		b.ResetCircuit()
		require.NoError(t, b.SetLimit(0))
		assert.Equal(t, bulkhead.ReasonDisabled, rejection(t, b.Do(urgent, succeed)).Reason)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, b.Do(urgent, succeed)).Reason)
	})
	inBubble(t, "marks affect one bulkhead", func(t *testing.T) {
		pay, mail := newBulkhead(t, bulkhead.Config{}), newBulkhead(t, bulkhead.Config{Limit: 2, PerKey: 1})
		ctx := pay.WithKey(as(t, pay, bulkhead.Urgent), "k")
		holdWith(ctx, t, mail, 2)
		assert.Equal(t, bulkhead.ReasonFull, rejection(t, mail.Do(ctx, succeed)).Reason)
	})
	inBubble(t, "background leaves the reserve, which a shrink cuts", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Reserved: 3})
		jobs := holdWith(as(t, b, bulkhead.Background), t, b, 7)
		assert.Equal(t, bulkhead.ReasonReserved, rejection(t, b.Do(as(t, b, bulkhead.Background), succeed)).Reason)
		users := hold(t, b, 3)
		rejection(t, b.Do(t.Context(), succeed))
		release(append(jobs, users...))
		require.NoError(t, b.SetLimit(2))
		holdWith(as(t, b, bulkhead.Background), t, b, 1)
		rejection(t, b.Do(as(t, b, bulkhead.Background), succeed))
	})
}

func TestUrgentRefundsAreNotShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Timeout: 3 * time.Second})
		var orders *flow
		var all sync.WaitGroup
		all.Go(func() { orders = newFlow(1).steady(b, 160, 100*time.Millisecond, 20*time.Second).wait() })
		refunds := newFlow(2).send(30, 20*time.Second, func() func() error {
			return func() error { return b.Do(b.WithPriority(t.Context(), bulkhead.Urgent), taking(100*time.Millisecond)) }
		}).wait()
		all.Wait()
		assert.Greater(t, orders.share(&orders.rejected), 0.4)
		assert.Equal(t, refunds.sent.Load(), refunds.served.Load())
	})
}

func TestReserveServesUsersWhileJobsUseTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const span, job = 2 * time.Minute, 2 * time.Second
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Reserved: 2, MaxWait: 100 * time.Millisecond})
		ctx, cancel := context.WithTimeout(b.WithPriority(t.Context(), bulkhead.Background), span)
		defer cancel()
		var jobs atomic.Int64
		var workers sync.WaitGroup
		for range 20 {
			workers.Go(func() {
				for ctx.Err() == nil {
					if b.Do(ctx, taking(job)) == nil {
						jobs.Add(1)
					} else {
						time.Sleep(50 * time.Millisecond)
					}
				}
			})
		}
		users := newFlow(1).steady(b, 25, 20*time.Millisecond, span).wait()
		workers.Wait()
		gain := float64(jobs.Load()) / float64(3*span/job)
		t.Logf("users served %.2f%%; jobs %.2f times a fixed cap of 3", 100*users.share(&users.served), gain)
		assert.GreaterOrEqual(t, users.share(&users.served), 0.99)
		assert.GreaterOrEqual(t, gain, 2.0)
	})
}

// watchedContext counts the contexts that follow it. The first to ask for its channel is interrupted.
type watchedContext struct {
	context.Context
	done      chan struct{}
	interrupt func()
	followers int
}

func (c *watchedContext) Done() <-chan struct{} {
	interrupt := c.interrupt
	c.interrupt = func() {}
	interrupt()
	return c.done
}

func (c *watchedContext) AfterFunc(func()) (stop func() bool) {
	c.followers++
	return func() bool { c.followers--; return true }
}

func TestTwoFirstWaitsOnACallsContextLeaveNothingInItsParent(t *testing.T) {
	parent := &watchedContext{Context: context.Background(), done: make(chan struct{})}
	p, err := newBulkhead(t, bulkhead.Config{Timeout: bulkhead.NoTimeout}).Acquire(parent)
	require.NoError(t, err)
	var inner <-chan struct{}
	parent.interrupt = func() { inner = p.Context().Done() }
	outer := p.Context().Done()
	assert.Equal(t, inner, outer)
	assert.Equal(t, 1, parent.followers)
	p.Release(nil)
	assert.Zero(t, parent.followers)
}
