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

func TestPerKey(t *testing.T) {
	inBubble(t, "bounds one key, and exempts calls without one", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, PerKey: 2})
		noisy := b.WithKey(t.Context(), "noisy")
		held := holdWith(noisy, t, b, 2)
		assert.Equal(t, bulkhead.ReasonKeyFull, rejection(t, b.Do(b.WithPriority(noisy, bulkhead.Background), succeed)).Reason)
		holdWith(b.WithKey(t.Context(), "quiet"), t, b, 2)
		hold(t, b, 6)
		held[0].Release(nil)
		require.NoError(t, b.Do(noisy, succeed))
	})
	inBubble(t, "one key cannot fill the queue or block those behind it", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 4, PerKey: 1, MaxWait: time.Second, MaxQueue: 8})
		noisy := b.WithKey(t.Context(), "noisy")
		noisyHeld, others, l := holdWith(noisy, t, b, 1), hold(t, b, 3), lineup{b: b}
		for i := range 50 {
			l.join(noisy, fmt.Sprint("noisy ", i))
		}
		l.join(b.WithPriority(noisy, bulkhead.Background), "noisy job")
		assert.Equal(t, 2, b.Stats().Waiting)
		l.join(b.WithKey(t.Context(), "quiet"), "quiet")
		others[0].Release(nil)
		assert.Equal(t, []string{"quiet"}, l.ran())
		require.NoError(t, b.Do(t.Context(), succeed))
		release(noisyHeld)
		assert.Equal(t, []string{"quiet", "noisy 0", "noisy 1"}, l.ran())
	})
	inBubble(t, "a waiter that was passed over keeps its turn", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, PerKey: 1, MaxWait: time.Second})
		a := b.WithKey(t.Context(), "a")
		held, l := holdWith(a, t, b, 1), lineup{b: b}
		hold(t, b, 1)
		l.join(a, "a")
		l.join(b.WithKey(t.Context(), "b"), "b")
		release(held)
		assert.Equal(t, []string{"a", "b"}, l.ran())
	})
	inBubble(t, "a waiter that leaves passes its key's turn on", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, PerKey: 1, MaxWait: time.Second, MaxQueue: 10})
		a := b.WithKey(t.Context(), "a")
		held, other, l := holdWith(a, t, b, 1), hold(t, b, 1), lineup{b: b}
		leaver, cancel := context.WithCancel(a)
		l.join(leaver, "leaver")
		l.join(a, "stayer")
		require.NoError(t, b.SetLimit(1))
		release(held) // pays for the shrink, so the key has room and the pool has none
		cancel()
		synctest.Wait()
		release(other)
		assert.Equal(t, []string{"stayer"}, l.ran())
	})
	inBubble(t, "Shutdown reaches a waiter whose key is full", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, PerKey: 1, MaxWait: time.Minute})
		a := b.WithKey(t.Context(), "a")
		start(a, b, taking(time.Second))
		waiter := start(a, b, mustNotRun(t))
		go func() { assert.NoError(t, b.Shutdown(t.Context())) }()
		begun := time.Now()
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, <-waiter).Reason)
		assert.Zero(t, time.Since(begun))
		time.Sleep(2 * time.Second)
	})
}

func TestQueueDoesNotWasteSlots(t *testing.T) {
	const latency = 100 * time.Millisecond
	within := func(ctx context.Context, b *bulkhead.Bulkhead, d time.Duration, fn func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return b.Do(ctx, fn)
	}
	warm := func(t *testing.T) *bulkhead.Bulkhead {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second, MaxQueue: 10})
		for range 10 {
			require.NoError(t, b.Do(t.Context(), taking(latency)))
		}
		return b
	}
	inBubble(t, "a hopeless wait is refused at once, a free slot never", func(t *testing.T) {
		b := warm(t)
		require.NoError(t, within(t.Context(), b, time.Millisecond, succeed))
		for range 3 {
			start(t.Context(), b, taking(latency))
		}
		begun := time.Now()
		assert.Equal(t, bulkhead.ReasonDeadline, rejection(t, within(t.Context(), b, 3*latency, mustNotRun(t))).Reason)
		assert.Zero(t, time.Since(begun))
		require.NoError(t, within(t.Context(), b, 5*latency, taking(latency)))
	})
	inBubble(t, "a waiter that has run out of time is not given the slot", func(t *testing.T) {
		b := warm(t)
		start(t.Context(), b, taking(280*time.Millisecond))
		assert.Equal(t, bulkhead.ReasonDeadline, rejection(t, within(t.Context(), b, 3*latency, mustNotRun(t))).Reason)
	})
	inBubble(t, "urgent calls and stale estimates refuse nobody", func(t *testing.T) {
		b := warm(t)
		urgent := b.WithPriority(t.Context(), bulkhead.Urgent)
		for range 10 {
			require.NoError(t, b.Do(urgent, taking(latency)))
		}
		for _, ctx := range []context.Context{urgent, t.Context()} {
			start(t.Context(), b, taking(time.Millisecond))
			require.NoError(t, within(ctx, b, latency/2, succeed))
			time.Sleep(time.Hour)
		}
	})
	inBubble(t, "evenly spaced overload from a cold start", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: 190 * time.Millisecond, MaxQueue: 100})
		var calls sync.WaitGroup
		for range 900 {
			calls.Go(func() { _ = within(t.Context(), b, 190*time.Millisecond, taking(latency)) })
			time.Sleep(latency / 3)
		}
		calls.Wait()
		assert.GreaterOrEqual(t, b.Stats().Succeeded, uint64(270))
	})
	inBubble(t, "a full key is judged by its own calls", func(t *testing.T) {
		b, f := newBulkhead(t, bulkhead.Config{Limit: 50, PerKey: 5, MaxWait: time.Second, MaxQueue: 1000}), newFlow(1)
		var fast sync.WaitGroup
		fast.Go(func() {
			for range 20 {
				time.Sleep(time.Second)
				for range 8 {
					fast.Go(func() {
						assert.NoError(t, within(b.WithKey(t.Context(), "fast"), b, 30*time.Millisecond, taking(time.Millisecond)))
					})
				}
			}
		})
		f.send(150, 20*time.Second, func() func() error {
			work := taking(time.Duration((0.5 + f.random.Float64()) * float64(latency)))
			return func() error { return within(b.WithKey(t.Context(), "busy"), b, 500*time.Millisecond, work) }
		}).wait()
		fast.Wait()
		assert.GreaterOrEqual(t, f.served.Load(), int64(900))
	})
	t.Run("an estimate does not carry over into the next bubble", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second})
		synctest.Test(t, func(t *testing.T) {
			for range 5 {
				require.NoError(t, b.Do(t.Context(), taking(latency)))
			}
		})
		synctest.Test(t, func(t *testing.T) {
			start(t.Context(), b, taking(time.Millisecond))
			require.NoError(t, within(t.Context(), b, latency/2, succeed))
		})
	})
	for name, vary := range map[string]func(*flow) float64{
		"constant":    func(*flow) float64 { return 1 },
		"uniform":     func(f *flow) float64 { return 0.5 + f.random.Float64() },
		"exponential": func(f *flow) float64 { return f.random.ExpFloat64() },
	} {
		for _, deadline := range []time.Duration{250 * time.Millisecond, time.Second} {
			inBubble(t, fmt.Sprint("threefold overload, ", name, " latency, deadline ", deadline), func(t *testing.T) {
				b, f := newBulkhead(t, bulkhead.Config{Limit: 10, MaxWait: deadline, MaxQueue: 1000}), newFlow(1)
				f.send(300, 30*time.Second, func() func() error {
					work := taking(time.Duration(vary(f) * float64(latency)))
					return func() error { return within(t.Context(), b, deadline, work) }
				})
				served := float64(f.served.Load()) / 3000
				t.Logf("served in time: %.1f%% of capacity", 100*served)
				assert.GreaterOrEqual(t, served, 0.9)
				f.wait()
			})
		}
	}
}

func TestDryRun(t *testing.T) {
	inBubble(t, "admits all, and counts what enforcement rejects", func(t *testing.T) {
		dry := newBulkhead(t, bulkhead.Config{Limit: 10, DryRun: true})
		tried := newFlow(1).steady(dry, 100, 150*time.Millisecond, 20*time.Second).wait()
		enforced := newFlow(1).steady(newBulkhead(t, bulkhead.Config{Limit: 10}), 100, 150*time.Millisecond, 20*time.Second).wait()
		assert.Equal(t, tried.sent.Load(), tried.served.Load())
		assert.Positive(t, enforced.rejected.Load())
		assert.EqualValues(t, enforced.rejected.Load(), dry.Stats().WouldReject)
		assert.Zero(t, dry.Stats().Rejected)
	})
	inBubble(t, "never waits, and passes a tripped circuit", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{DryRun: true, MaxWait: time.Minute, Breaker: &bulkhead.BreakerConfig{}})
		begun := time.Now()
		tripByFailures(t, b)
		hold(t, b, 3)
		assert.Zero(t, time.Since(begun))
		assert.Equal(t, 3, b.Stats().InFlight)
		assert.EqualValues(t, 3, b.Stats().WouldReject)
	})
	inBubble(t, "still obeys the operator", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{DryRun: true})
		start(t.Context(), b, taking(time.Second))
		start(t.Context(), b, taking(2*time.Second))
		b.ForceCircuitOpen()
		assert.Equal(t, bulkhead.ReasonCircuitOpen, rejection(t, b.Do(t.Context(), succeed)).Reason)
		b.ResetCircuit()
		require.NoError(t, b.SetLimit(0))
		assert.Equal(t, bulkhead.ReasonDisabled, rejection(t, b.Do(t.Context(), succeed)).Reason)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.EqualValues(t, 2, b.Stats().Succeeded)
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, b.Do(t.Context(), succeed)).Reason)
	})
}
