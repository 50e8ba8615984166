package bulkhead_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestGrantRacingWithGivingUpLosesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const wait, rounds, slots = time.Millisecond, 10_000, 10 // 100,000 races
		b := newBulkhead(t, bulkhead.Config{Limit: slots, MaxWait: wait, Timeout: bulkhead.NoTimeout})
		for round := range rounds {
			var all sync.WaitGroup
			ctx, cancel := context.WithCancel(context.Background())
			at := wait / time.Duration(1+round%2) // even rounds race the timer, odd ones the cancellation
			for range slots {
				p, err := b.Acquire(context.Background())
				require.NoError(t, err)
				all.Go(func() { time.Sleep(at); p.Release(nil) })
			}
			for range slots {
				all.Go(func() { _ = b.Do(ctx, succeed) })
			}
			if round%2 == 1 {
				time.Sleep(at)
				cancel()
			}
			all.Wait()
			cancel()
		}
		s := b.Stats()
		assert.EqualValues(t, 2*rounds*slots, s.Admitted+s.Rejected+s.Canceled)
		assert.Positive(t, s.Rejected)
		assert.Positive(t, s.Canceled)
		requireAllFree(t, b)
	})
}

func TestWaiting(t *testing.T) {
	waiting := bulkhead.Config{MaxWait: time.Second, MaxQueue: 3}
	inBubble(t, "first come, first served, and a newcomer cannot jump the queue", func(t *testing.T) {
		b := newBulkhead(t, waiting)
		held := hold(t, b, 1)
		var order []int
		note := func(i int) func(context.Context) error {
			return func(context.Context) error { order = append(order, i); return nil }
		}
		start(t.Context(), b, note(0))
		start(t.Context(), b, note(1))
		release(held)
		require.NoError(t, b.Do(t.Context(), note(2)))
		assert.Equal(t, []int{0, 1, 2}, order)
	})
	inBubble(t, "is bounded in length and time", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 5, MaxWait: time.Second})
		hold(t, b, 5)
		begun := time.Now()
		var callers sync.WaitGroup
		for range 2000 {
			callers.Go(func() { _ = b.Do(t.Context(), mustNotRun(t)) })
		}
		synctest.Wait()
		assert.Equal(t, 5, b.Stats().Waiting)
		callers.Wait()
		assert.Equal(t, time.Second, time.Since(begun))
		by := b.Stats().RejectedBy
		assert.Equal(t, []uint64{1995, 5}, []uint64{by[bulkhead.ReasonQueueFull], by[bulkhead.ReasonWaitTimeout]})
	})
	inBubble(t, "a canceled waiter leaves at once", func(t *testing.T) {
		b := newBulkhead(t, waiting)
		hold(t, b, 1)
		ctx, cancel := context.WithCancel(t.Context())
		result := start(ctx, b, mustNotRun(t))
		cancel()
		synctest.Wait()
		assert.Zero(t, b.Stats().Waiting)
		assert.Same(t, context.Canceled, <-result)
	})
	inBubble(t, "does not use up the timeout", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second, Timeout: time.Second})
		start(t.Context(), b, taking(900*time.Millisecond))
		require.NoError(t, b.Do(t.Context(), taking(900*time.Millisecond)))
	})
	inBubble(t, "a raised limit serves waiters", func(t *testing.T) {
		b := newBulkhead(t, waiting)
		hold(t, b, 1)
		result := start(t.Context(), b, succeed)
		require.NoError(t, b.SetLimit(2))
		require.NoError(t, <-result)
	})
	inBubble(t, "limit 0 rejects new and waiting calls, and is not saturation", func(t *testing.T) {
		b := newBulkhead(t, waiting)
		held := hold(t, b, 1)
		result := start(t.Context(), b, mustNotRun(t))
		require.NoError(t, b.SetLimit(0))
		assert.Equal(t, bulkhead.ReasonDisabled, rejection(t, <-result).Reason)
		assert.Equal(t, bulkhead.ReasonDisabled, rejection(t, b.Do(t.Context(), mustNotRun(t))).Reason)
		time.Sleep(time.Second)
		assert.Zero(t, b.Stats().SaturatedTime)
		require.NoError(t, b.SetLimit(2))
		release(held)
		requireAllFree(t, b)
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
	inBubble(t, "a key that fills the queue gives up a place, and blocks nobody", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 4, PerKey: 1, MaxWait: time.Second, MaxQueue: 8})
		noisy := b.WithKey(t.Context(), "noisy")
		noisyHeld, others, l := holdWith(noisy, t, b, 1), hold(t, b, 3), lineup{b: b}
		for i := range 50 {
			l.join(noisy, fmt.Sprint("noisy ", i))
		}
		l.join(b.WithPriority(noisy, bulkhead.Background), "noisy job")
		assert.Equal(t, 8, b.Stats().Waiting)
		l.join(b.WithKey(t.Context(), "quiet"), "quiet")
		others[0].Release(nil)
		assert.Equal(t, []string{"quiet"}, l.ran())
		require.NoError(t, b.Do(t.Context(), succeed))
		release(noisyHeld)
		assert.Equal(t, []string{"quiet", "noisy 0", "noisy 1", "noisy 2", "noisy 3", "noisy 4", "noisy 5", "noisy 6"}, l.ran())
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

func TestFairSharing(t *testing.T) {
	fair := bulkhead.Config{Limit: 10, PerKey: bulkhead.MaxLimit}
	// hog has one key take the whole pool, and another be refused for it.
	hog := func(t *testing.T) (b *bulkhead.Bulkhead, heavy, light context.Context, held []*bulkhead.Permit) {
		b = newBulkhead(t, fair)
		heavy, light = b.WithKey(t.Context(), "heavy"), b.WithKey(t.Context(), "light")
		held = holdWith(heavy, t, b, 10)
		require.Equal(t, bulkhead.ReasonFull, rejection(t, b.Do(light, succeed)).Reason)
		return b, heavy, light, held
	}
	inBubble(t, "a key that is alone can use every slot, however often it is refused", func(t *testing.T) {
		b := newBulkhead(t, fair)
		alone := b.WithKey(t.Context(), "alone")
		for range 20 {
			held := holdWith(alone, t, b, 10)
			assert.Equal(t, bulkhead.ReasonFull, rejection(t, b.Do(alone, succeed)).Reason)
			time.Sleep(time.Second)
			release(held)
		}
	})
	inBubble(t, "a key that was refused has first claim on the next slot", func(t *testing.T) {
		b, heavy, light, held := hog(t)
		held[0].Release(nil)
		assert.Equal(t, bulkhead.ReasonKeyFull, rejection(t, b.Do(heavy, succeed)).Reason)
		require.NoError(t, b.Do(light, succeed))
		require.NoError(t, b.Do(b.WithPriority(heavy, bulkhead.Urgent), succeed))
		held[1].Release(nil)
		require.NoError(t, b.Do(heavy, succeed), "one refusal keeps one slot")
	})
	inBubble(t, "the claim ends when the key has gone away", func(t *testing.T) {
		b, heavy, _, held := hog(t)
		held[0].Release(nil)
		time.Sleep(24 * time.Hour)
		require.NoError(t, b.Do(heavy, succeed))
	})
	inBubble(t, "the claim ends when the key has been served for long", func(t *testing.T) {
		b, heavy, light, held := hog(t)
		held[0].Release(nil)
		for range 500 {
			require.NoError(t, b.Do(light, succeed))
		}
		require.NoError(t, b.Do(heavy, succeed))
	})
	inBubble(t, "calls without a key have a claim too", func(t *testing.T) {
		b := newBulkhead(t, fair)
		heavy := b.WithKey(t.Context(), "heavy")
		held := holdWith(heavy, t, b, 10)
		rejection(t, b.Do(t.Context(), succeed))
		held[0].Release(nil)
		rejection(t, b.Do(heavy, succeed))
		require.NoError(t, b.Do(t.Context(), succeed))
	})
	inBubble(t, "only background calls give way to background calls", func(t *testing.T) {
		b := newBulkhead(t, fair)
		heavy := b.WithKey(t.Context(), "heavy")
		held := holdWith(heavy, t, b, 10)
		rejection(t, b.Do(b.WithPriority(b.WithKey(t.Context(), "light"), bulkhead.Background), succeed))
		held[0].Release(nil)
		rejection(t, b.Do(b.WithPriority(heavy, bulkhead.Background), succeed))
		require.NoError(t, b.Do(heavy, succeed))
	})
	inBubble(t, "the lightest key's waiters go first, and take a place in a full queue", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, PerKey: bulkhead.MaxLimit, MaxWait: time.Second, MaxQueue: 3})
		heavy, l := b.WithKey(t.Context(), "heavy"), lineup{b: b}
		held := holdWith(heavy, t, b, 10)
		l.join(heavy, "heavy 1")
		l.join(heavy, "heavy 2")
		last := l.join(heavy, "heavy 3")
		l.join(b.WithKey(t.Context(), "light"), "light")
		assert.Equal(t, bulkhead.ReasonQueueFull, rejection(t, <-last).Reason)
		held[0].Release(nil)
		assert.Equal(t, []string{"light", "heavy 1", "heavy 2"}, l.ran())
	})
	inBubble(t, "a capped key's burst is served when the pool is idle", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 100, PerKey: 3, MaxWait: 2 * time.Second})
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { assert.NoError(t, b.Do(b.WithKey(t.Context(), "a"), taking(100*time.Millisecond))) })
		}
		calls.Wait()
	})
	inBubble(t, "a quick key is not refused for a slow key's latency", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, PerKey: bulkhead.MaxLimit, MaxWait: time.Second})
		call := func(key string, takes time.Duration) error {
			ctx, cancel := context.WithTimeout(b.WithKey(t.Context(), key), time.Second)
			defer cancel()
			return b.Do(ctx, taking(takes))
		}
		for range 5 {
			require.NoError(t, call("quick", time.Millisecond))
		}
		for range 40 {
			require.NoError(t, call("slow", 990*time.Millisecond))
		}
		held := hold(t, b, 10)
		assert.Equal(t, bulkhead.ReasonDeadline, rejection(t, call("slow", 990*time.Millisecond)).Reason)
		time.AfterFunc(500*time.Millisecond, func() { release(held) })
		require.NoError(t, call("quick", time.Millisecond))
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
	inBubble(t, "calls that cannot wait out a burst do not close the queue to the next", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, MaxWait: time.Minute, MaxQueue: 100})
		for range 5 {
			var calls sync.WaitGroup
			for range 50 {
				calls.Go(func() { assert.NoError(t, within(t.Context(), b, time.Minute, taking(latency))) })
				synctest.Wait()
				calls.Go(func() { _ = within(t.Context(), b, 2*latency, taking(latency)) })
				synctest.Wait()
			}
			calls.Wait()
		}
		assert.Positive(t, b.Stats().RejectedBy[bulkhead.ReasonDeadline])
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
