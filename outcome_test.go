package bulkhead_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
)

func TestOutcomes(t *testing.T) {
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
		{"borrower succeeded, and IsFailure accepts the error", "failed", time.Hour, borrowing(errBoom, nil)},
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
