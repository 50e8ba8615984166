package bulkhead_test

import (
	"context"
	"fmt"
	"net/url"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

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

func TestLoggedErrorsHoldNoPathQueryOrCredential(t *testing.T) {
	urlError := func(u string) error { return &url.Error{Op: "Get", URL: u, Err: errBoom} }
	for want, err := range map[string]error{
		"Get api.test: boom":                urlError("https://user:secret@api.test/secret?token=secret"),
		"notify: Get api.test:8443: boom":   fmt.Errorf("notify: %s", urlError(`https://api.test:8443/?q=a "secret" b`).Error()),
		"Get [redacted]: boom":              urlError("/secret?token=secret"),
		"cannot reach db.test after 3 runs": fmt.Errorf("cannot reach %s after 3 runs", "postgres://u:secret@db.test/secret"),
		`no user "ann"`:                     fmt.Errorf("no user %q", "ann"),
	} {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Limit: 2, Logger: logs.logger()})
		require.NoError(t, b.Go(t.Context(), func(context.Context) error { return err }))
		require.NoError(t, b.Go(t.Context(), func(context.Context) error { panic(err) }))
		require.NoError(t, b.Shutdown(t.Context()))
		require.Len(t, logs.all(), 2)
		for _, record := range logs.all() {
			assert.Equal(t, want, record.attrs["error"]+record.attrs["panic"])
		}
	}
}

func TestShutdownServesTheUrgentCallsThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxQueue: 2}) // with no MaxWait, the places are for urgent calls
		held, urgent := hold(t, b, 1), b.WithPriority(t.Context(), bulkhead.Urgent)
		refunds := []<-chan error{start(urgent, b, taking(time.Second)), start(urgent, b, taking(time.Second))}
		assert.Equal(t, bulkhead.ReasonQueueFull, rejection(t, b.Do(urgent, mustNotRun(t))).Reason)
		time.AfterFunc(time.Second, func() { release(held) })
		begun := time.Now()
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, 3*time.Second, time.Since(begun))
		for _, refund := range refunds {
			assert.NoError(t, <-refund)
		}
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, b.Do(urgent, mustNotRun(t))).Reason)
	})
}

func TestShutdownWaitsForAnUrgentCallThatWaitsForAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		quota, err := b.NewQuota(0)
		require.NoError(t, err)
		start(b.WithPriority(t.Context(), bulkhead.Urgent), b, succeed)
		time.AfterFunc(time.Second, quota.Remove)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.EqualValues(t, 1, b.Stats().Succeeded)
	})
}
