package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

// requireAllFree takes exactly the limit, which shows that no slot was lost or made up.
func requireAllFree(t *testing.T, b *bulkhead.Bulkhead) {
	t.Helper()
	s := b.Stats()
	require.Zero(t, s.InFlight)
	require.Zero(t, s.Waiting)
	require.Equal(t, s.Admitted, s.Succeeded+s.Failed+s.Ignored)
	defer release(hold(t, b, s.Limit))
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	require.Error(t, b.Do(ctx, succeed), "a call beyond the limit")
}

func mustNotRun(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("the call ran")
		return nil
	}
}

func TestFullBulkheadRejectsWithoutRunning(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Name: "kyc", Limit: 10})
	permits := hold(t, b, 10)

	err := b.Do(t.Context(), mustNotRun(t))
	require.EqualError(t, err, "bulkhead kyc: at capacity (10/10)")
	assert.Equal(t, bulkhead.RejectedError{Name: "kyc", Reason: bulkhead.ReasonFull, Limit: 10}, rejection(t, err))
	rejection(t, b.Go(t.Context(), mustNotRun(t)))

	require.NoError(t, b.SetLimit(9))
	require.EqualError(t, b.Do(t.Context(), succeed), "bulkhead kyc: at capacity (9/9)")
	release(permits[:2])
	assert.Same(t, errBoom, b.Do(t.Context(), fail))
}

func TestSlotReturnsHoweverTheWorkEnds(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	assert.PanicsWithValue(t, "oops", func() {
		_ = b.Do(t.Context(), func(context.Context) error { panic("oops") })
	})
	var exited sync.WaitGroup
	exited.Go(func() {
		_ = b.Do(t.Context(), func(context.Context) error { runtime.Goexit(); return nil })
	})
	exited.Wait()
	assert.EqualValues(t, 2, b.Stats().Panicked)
	assert.EqualValues(t, 2, b.Stats().Failed)
	requireAllFree(t, b)
}

func TestEndedContextNeverRuns(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		require.Same(t, context.Canceled, b.Do(ctx, mustNotRun(t)))
	}
	s := b.Stats()
	assert.Equal(t, []uint64{100, 0, 0}, []uint64{s.Canceled, s.Admitted, s.Rejected})
}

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

func TestOnlyTheFirstReleaseCounts(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 2})
	for range 500 {
		p := hold(t, b, 1)[0]
		var racers sync.WaitGroup
		for _, err := range []error{nil, errBoom, nil} {
			racers.Go(func() { p.Release(err) })
		}
		racers.Wait()
	}
	requireAllFree(t, b)
}

func TestWorkThatIgnoresItsTimeoutKeepsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Name: "kyc", Timeout: time.Second})
		result := start(t.Context(), b, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, time.Second, time.Until(deadline))
			time.Sleep(time.Hour)
			assert.ErrorContains(t, context.Cause(ctx), "bulkhead kyc: timed out after 1s")
			return ctx.Err()
		})
		time.Sleep(time.Minute)
		rejection(t, b.Do(t.Context(), succeed))
		require.ErrorIs(t, <-result, context.DeadlineExceeded)
		assert.EqualValues(t, 1, b.Stats().TimedOut)
		requireAllFree(t, b)
	})
}

func TestContextEndsWithThePermit(t *testing.T) {
	for _, timeout := range []time.Duration{time.Hour, bulkhead.NoTimeout} {
		for _, listen := range []bool{true, false} {
			t.Run(fmt.Sprint(timeout > 0, listen), func(t *testing.T) {
				p := hold(t, newBulkhead(t, bulkhead.Config{Timeout: timeout}), 1)[0]
				ctx := p.Context()
				_, hasDeadline := ctx.Deadline()
				assert.Equal(t, timeout > 0, hasDeadline)
				if listen {
					child, cancel := context.WithCancel(ctx)
					defer cancel()
					ctx = child
				}
				require.NoError(t, ctx.Err())
				p.Release(nil)
				require.ErrorIs(t, ctx.Err(), context.Canceled)
				<-ctx.Done()
			})
		}
	}
}

func TestCallersCancellationReachesTheWork(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	p := holdWith(ctx, t, newBulkhead(t, bulkhead.Config{Timeout: bulkhead.NoTimeout}), 1)[0]
	cancel(errBoom)
	require.ErrorIs(t, p.Context().Err(), context.Canceled)
	assert.Same(t, errBoom, context.Cause(p.Context()))
}

func TestShrinkReturnsAtOnceAndAdmitsNoneUntilBelow(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 20})
	permits := hold(t, b, 20)
	require.NoError(t, b.SetLimit(10))
	for i, p := range permits[:11] {
		assert.Equal(t, 20-i, b.Stats().InFlight)
		rejection(t, b.Do(t.Context(), mustNotRun(t)))
		p.Release(nil)
	}
	require.NoError(t, b.Do(t.Context(), succeed))
	release(permits)
	requireAllFree(t, b)
}

// A release that has not yet noticed a shrink puts its token in the channel,
// where a call could find it.
func TestNoCallSlipsInAfterAShrink(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 8, Timeout: bulkhead.NoTimeout})
	hold(t, b, 1)
	var shrunk atomic.Int64 // odd while the limit is 1, and so all taken
	var stop atomic.Bool
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for i := 0; !stop.Load(); i++ {
				before := shrunk.Load()
				if p, err := b.Acquire(context.Background()); err == nil {
					assert.False(t, before%2 == 1 && shrunk.Load() == before, "admitted above the limit")
					p.Release(nil)
				}
				if i%16 == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	for range 3000 {
		require.NoError(t, b.SetLimit(1))
		shrunk.Add(1)
		runtime.Gosched()
		shrunk.Add(1)
		require.NoError(t, b.SetLimit(8))
		runtime.Gosched()
	}
	stop.Store(true)
	callers.Wait()
	assert.Equal(t, 1, b.Stats().InFlight)
}

func TestRefusedSetLimitChangesNothing(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 3, Ceiling: 5})
	require.ErrorContains(t, b.SetLimit(6), "is 6: must not exceed Ceiling (5)")
	require.ErrorContains(t, b.SetLimit(-1), "is -1: must be at least 0")
	require.ErrorContains(t, b.SetLimit(bulkhead.MaxLimit+1), "MaxLimit")
	assert.Equal(t, 3, b.Stats().Limit)
	requireAllFree(t, b)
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

func TestShutdown(t *testing.T) {
	inBubble(t, "rejects new and waiting calls, and waits for running ones", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Minute})
		running, waiter := start(t.Context(), b, taking(5*time.Second)), start(t.Context(), b, mustNotRun(t))
		begun := time.Now()
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, 5*time.Second, time.Since(begun))
		assert.EqualValues(t, 1, b.Stats().Succeeded)
		require.NoError(t, <-running)
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, <-waiter).Reason)

		require.NoError(t, b.SetLimit(5))
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, b.Do(t.Context(), mustNotRun(t))).Reason)
		b.ForceCircuitOpen()
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, b.Do(t.Context(), mustNotRun(t))).Reason)
	})
	inBubble(t, "gives up with its context, and can be called again", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		held := hold(t, b, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, b.Shutdown(ctx), context.DeadlineExceeded)
		require.NoError(t, b.Do(held[0].Context(), succeed), "a running call may still finish its nested calls")
		release(held)
		for range 20 {
			require.NoError(t, b.Shutdown(ctx), "an idle bulkhead is shut down, whatever the context")
		}
	})
}

type requestIDKey struct{}

func TestGo(t *testing.T) {
	inBubble(t, "keeps values, outlives cancellation and has the timeout", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Timeout: time.Second, Logger: logs.logger()})
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), requestIDKey{}, "r1"))
		require.NoError(t, b.Go(ctx, func(ctx context.Context) error {
			assert.Equal(t, "r1", ctx.Value(requestIDKey{}))
			return taking(time.Hour)(ctx)
		}))
		cancel()
		require.NoError(t, b.Shutdown(t.Context()))
		assert.EqualValues(t, 1, b.Stats().TimedOut)
		require.Len(t, logs.all(), 1)
		assert.Equal(t, "context deadline exceeded", logs.all()[0].attrs["error"])
		assert.Equal(t, "r1", logs.all()[0].ctx.Value(requestIDKey{}))
	})
	inBubble(t, "logs a panic and frees the slot", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Logger: logs.logger()})
		require.NoError(t, b.Go(t.Context(), func(context.Context) error { panic("oops") }))
		synctest.Wait()
		require.Len(t, logs.all(), 1)
		assert.Equal(t, "oops", logs.all()[0].attrs["panic"])
		assert.Contains(t, logs.all()[0].attrs["stack"], "TestGo")
		requireAllFree(t, b)
	})
	inBubble(t, "never borrows", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		rejection(t, b.Go(hold(t, b, 1)[0].Context(), mustNotRun(t)))
	})
}

func TestHooksRunOutsideLocksAndMayPanic(t *testing.T) {
	var b *bulkhead.Bulkhead
	var meddled int
	meddle := func() {
		b.Stats()
		b.Advise()
		assert.NoError(t, b.SetLimit(1))
		meddled++
		panic("hook")
	}
	logs := logRecorder{hook: meddle}
	b = newBulkhead(t, bulkhead.Config{
		Logger: logs.logger(), Breaker: &bulkhead.BreakerConfig{MinCalls: 1},
		IsFailure: func(error) bool { meddle(); return true },
	})
	assert.PanicsWithValue(t, "hook", func() { hold(t, b, 1)[0].Release(errBoom) }) // which opens the circuit
	rejection(t, b.Do(t.Context(), succeed))
	b.ResetCircuit()
	assert.Equal(t, 4, meddled)
	assert.NotPanics(t, func() { requireAllFree(t, b) })
}

func TestPackageLevelBulkheadWorksInEachBubble(t *testing.T) {
	var logs logRecorder
	b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second, Logger: logs.logger(), Breaker: &bulkhead.BreakerConfig{}})
	for i := range 3 {
		inBubble(t, fmt.Sprint(i), func(t *testing.T) {
			before := b.Stats()
			assert.Zero(t, before.Saturation, "the window starts over")
			held := hold(t, b, 1)
			assert.Equal(t, bulkhead.ReasonWaitTimeout, rejection(t, b.Do(t.Context(), succeed)).Reason)
			release(held)
			time.Sleep(time.Second)
			assert.Equal(t, time.Second, b.Stats().SaturatedTime-before.SaturatedTime)
			time.Sleep(time.Duration(3-i) * time.Second)
			b.Stats()
		})
	}
	require.NoError(t, b.Do(t.Context(), succeed))
	assert.NotEmpty(t, logs.all())
}

func TestReasonsHaveStableLabels(t *testing.T) {
	var labels []string
	for i := range (bulkhead.Stats{}).RejectedBy {
		labels = append(labels, bulkhead.Reason(i).String())
	}
	assert.Equal(t, []string{"full", "queue_full", "wait_timeout", "circuit_open", "shutdown", "disabled",
		"reserved", "key_full", "deadline", "backlog_full"}, labels)
	assert.EqualError(t, &bulkhead.RejectedError{Name: "x", Reason: 99}, "bulkhead x: Reason(99)")
	assert.False(t, errors.Is(&bulkhead.RejectedError{}, errBoom))
}
