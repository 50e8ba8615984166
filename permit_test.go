package bulkhead_test

import (
	"context"
	"errors"
	"testing"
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

func TestVerdicts(t *testing.T) {
	type work = func(ctx context.Context, b *bulkhead.Bulkhead, cancel func()) error
	errBusiness := errors.New("no such customer")
	returning := func(err error) work {
		return func(context.Context, *bulkhead.Bulkhead, func()) error { return err }
	}
	hang := func(ctx context.Context, _ *bulkhead.Bulkhead, _ func()) error { <-ctx.Done(); return errBoom }
	borrowing := func(outer error, inner ...error) work {
		return func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
			for _, err := range inner {
				_ = b.Do(ctx, func(context.Context) error { return err })
			}
			return outer
		}
	}
	for _, tc := range []struct {
		name, want string
		patience   time.Duration
		work       work
	}{
		{"nil", "succeeded", time.Hour, returning(nil)},
		{"error", "failed", time.Hour, returning(errBoom)},
		{"error that IsFailure lets off", "succeeded", time.Hour, returning(errBusiness)},
		{"rejection from further down", "ignored", time.Hour, returning(&bulkhead.RejectedError{})},
		{"Canceled, but not by the caller", "failed", time.Hour, returning(context.Canceled)},
		{"caller cancels", "ignored", time.Hour, func(_ context.Context, _ *bulkhead.Bulkhead, cancel func()) error { cancel(); return errBoom }},
		{"caller cancels, and the work outlasts the timeout", "ignored", time.Hour, func(_ context.Context, _ *bulkhead.Bulkhead, cancel func()) error {
			cancel()
			time.Sleep(time.Minute)
			return errBoom
		}},
		{"impatient caller", "ignored", time.Second, hang},
		{"caller's deadline after SlowCall", "failed", 6 * time.Second, hang},
		{"own timeout", "failed", time.Hour, hang},
		{"own timeout, then nil", "failed", time.Hour, func(context.Context, *bulkhead.Bulkhead, func()) error { time.Sleep(time.Minute); return nil }},
		{"borrower succeeded", "succeeded", time.Hour, borrowing(errBoom, nil)},
		{"borrower failed", "failed", time.Hour, borrowing(nil, errBoom)},
		{"borrower's retry succeeded", "succeeded", time.Hour, borrowing(nil, errBoom, nil)},
		{"borrower failed, next one ignored", "failed", time.Hour, borrowing(nil, errBoom, bulkhead.ErrRejected)},
		{"borrower panicked, next one succeeded", "failed", time.Hour, func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) (err error) {
			defer func() { _, err = recover(), b.Do(ctx, succeed) }()
			return b.Do(ctx, func(context.Context) error { panic("oops") })
		}},
		{"borrower succeeded, then own timeout", "failed", time.Hour, func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
			_ = b.Do(ctx, succeed)
			return hang(ctx, nil, nil)
		}},
	} {
		inBubble(t, tc.name, func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{Timeout: 10 * time.Second, IsFailure: func(err error) bool { return !errors.Is(err, errBusiness) }})
			ctx, cancel := context.WithTimeout(t.Context(), tc.patience)
			defer cancel()
			_ = b.Do(ctx, func(ctx context.Context) error { return tc.work(ctx, b, cancel) })
			s, want := b.Stats(), map[string]uint64{"succeeded": 0, "failed": 0, "ignored": 0, tc.want: 1}
			assert.Equal(t, want, map[string]uint64{"succeeded": s.Succeeded, "failed": s.Failed, "ignored": s.Ignored})
		})
	}
}
