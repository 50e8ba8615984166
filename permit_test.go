package bulkhead_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestBorrowing(t *testing.T) {
	inBubble(t, "nested calls share one slot, deadline and count", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Timeout: 3 * time.Second})
		begun := time.Now()
		var nest func(ctx context.Context, depth int) error
		nest = func(ctx context.Context, depth int) error {
			return b.Do(b.WithKey(ctx, "k"), func(ctx context.Context) error {
				if depth == 0 {
					return taking(time.Hour)(ctx)
				}
				time.Sleep(time.Second)
				return nest(context.WithoutCancel(ctx), depth-1)
			})
		}
		require.ErrorIs(t, nest(t.Context(), 2), context.DeadlineExceeded)
		assert.Equal(t, 3*time.Second, time.Since(begun))
		assert.Equal(t, []uint64{1, 1}, []uint64{b.Stats().Admitted, b.Stats().TimedOut})
	})
	inBubble(t, "the slot is lent to one call at a time", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2})
		ctx := hold(t, b, 1)[0].Context()
		siblings := holdWith(ctx, t, b, 2)
		assert.Equal(t, 2, b.Stats().InFlight)
		rejection(t, b.Do(ctx, mustNotRun(t)))
		siblings[0].Release(nil)
		require.NoError(t, b.Do(ctx, succeed))
		require.NoError(t, ctx.Err(), "a borrower's end is not the owner's")
	})
	inBubble(t, "slot and context last until owner and borrower have ended", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		owner := hold(t, b, 1)[0]
		borrower := holdWith(owner.Context(), t, b, 1)[0]
		owner.Release(nil)
		require.NoError(t, borrower.Context().Err())
		rejection(t, b.Do(t.Context(), mustNotRun(t)))
		borrower.Release(nil)
		require.Error(t, owner.Context().Err())
		requireAllFree(t, b)
	})
	inBubble(t, "a permit that has ended or timed out lends nothing", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Timeout: time.Second})
		p := hold(t, b, 1)[0]
		ctx := context.WithoutCancel(p.Context())
		time.Sleep(2 * time.Second)
		rejection(t, b.Do(ctx, mustNotRun(t)))
		p.Release(nil)
		require.NoError(t, b.Do(ctx, taking(time.Millisecond)))
		assert.EqualValues(t, 2, b.Stats().Admitted)
	})
	inBubble(t, "another bulkhead neither borrows nor hides the slot", func(t *testing.T) {
		a, b := newBulkhead(t, bulkhead.Config{}), newBulkhead(t, bulkhead.Config{})
		ctx := holdWith(hold(t, a, 1)[0].Context(), t, b, 1)[0].Context()
		assert.Equal(t, 1, b.Stats().InFlight)
		require.NoError(t, a.Do(ctx, succeed))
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

func TestNestedCallDoesNotPassAForcedCircuit(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	p := hold(t, b, 1)[0]
	b.ForceCircuitOpen()
	assert.Equal(t, bulkhead.ReasonCircuitOpen, rejection(t, b.Do(b.WithPriority(p.Context(), bulkhead.Urgent), mustNotRun(t))).Reason)
	b.ResetCircuit()
	assert.NoError(t, b.Do(p.Context(), succeed), "the slot can be lent again")
}

func TestNestedRefundGetsATimeoutOfItsOwn(t *testing.T) {
	for name, tc := range map[string]struct {
		priority        bulkhead.Priority
		cutLoose, quota bool
		want            time.Duration
	}{
		"urgent and cut loose": {bulkhead.Urgent, true, false, 3 * time.Second},
		"not urgent":           {bulkhead.Normal, true, false, time.Second},
		"not cut loose":        {bulkhead.Urgent, false, false, time.Second},
		"under a quota":        {bulkhead.Urgent, true, true, time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{Timeout: 3 * time.Second})
			if tc.quota {
				_, err := b.NewQuota(1)
				require.NoError(t, err)
			}
			ctx := hold(t, b, 1)[0].Context()
			if tc.cutLoose {
				ctx = context.WithoutCancel(ctx)
			}
			time.Sleep(2 * time.Second)
			begun := time.Now()
			require.ErrorIs(t, b.Do(b.WithPriority(ctx, tc.priority), taking(time.Hour)), context.DeadlineExceeded)
			assert.Equal(t, tc.want, time.Since(begun))
		})
	}
}

func TestIdleTimeout(t *testing.T) {
	cfg := bulkhead.Config{Timeout: 10 * time.Minute, IdleTimeout: 30 * time.Second}
	inBubble(t, "ends a silence, and is counted as a timeout", func(t *testing.T) {
		b := newBulkhead(t, cfg)
		p := hold(t, b, 1)[0]
		await := func(d time.Duration) error { return p.Await(func() error { return taking(d)(p.Context()) }) }
		for range 3 {
			require.NoError(t, await(29*time.Second))
			time.Sleep(time.Minute) // the caller's time
		}
		begun := time.Now()
		err := await(time.Hour)
		assert.Equal(t, 30*time.Second, time.Since(begun))
		assert.EqualError(t, err, "bulkhead dep: idle timeout: nothing came from the dependency for 30s: context deadline exceeded")
		assert.Equal(t, []error{context.DeadlineExceeded, err}, []error{p.Context().Err(), context.Cause(p.Context())})
		p.Release(err)
		assert.EqualValues(t, 1, b.Stats().TimedOut)
	})
	inBubble(t, "is made up for by a nested retry that succeeds", func(t *testing.T) {
		b := newBulkhead(t, cfg)
		require.NoError(t, b.Do(t.Context(), func(ctx context.Context) error {
			p := holdWith(ctx, t, b, 1)[0]
			p.Release(p.Await(func() error { return taking(time.Hour)(p.Context()) }))
			return b.Do(ctx, succeed)
		}))
		assert.EqualValues(t, 1, b.Stats().Succeeded)
	})
	inBubble(t, "leaves a call that never awaits alone", func(t *testing.T) {
		assert.NoError(t, newBulkhead(t, cfg).Do(t.Context(), taking(5*time.Minute)))
	})
	inBubble(t, "does not blame the dependency for a caller who left", func(t *testing.T) {
		b := newBulkhead(t, cfg)
		ctx, cancel := context.WithCancel(t.Context())
		p := holdWith(ctx, t, b, 1)[0]
		p.Release(p.Await(func() error { cancel(); time.Sleep(time.Minute); return errBoom }))
		assert.EqualValues(t, 1, b.Stats().Ignored)
	})
	t.Run("a panic in the wait releases the permit", func(t *testing.T) {
		b := newBulkhead(t, cfg)
		assert.Panics(t, func() { _ = hold(t, b, 1)[0].Await(func() error { panic("oops") }) })
		assert.EqualValues(t, 1, b.Stats().Panicked)
	})
}

func ExamplePermit_Await() {
	feed := bulkhead.MustNew(bulkhead.Config{Name: "feed", Limit: 10, Timeout: time.Hour, IdleTimeout: 10 * time.Millisecond})
	receive := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() } // a silent server

	permit, err := feed.Acquire(context.Background())
	if err != nil {
		panic(err)
	}
	for err == nil {
		err = permit.Await(func() error { return receive(permit.Context()) })
	}
	permit.Release(err)
	fmt.Println(err)
	// Output: bulkhead feed: idle timeout: nothing came from the dependency for 10ms: context deadline exceeded
}

func TestNestedRedirectIsNoSuccessOnceItIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		client := httpStubClient(b, func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == "" {
				return &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {"/hung"}}, Body: http.NoBody}, nil
			}
			return nil, taking(time.Hour)(r.Context())
		})
		require.Error(t, within(time.Second, b, func(ctx context.Context) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://dep.test", nil)
			return httpError(client.Do(req))
		}))
		assert.EqualValues(t, 1, b.Stats().Ignored)
	})
}
