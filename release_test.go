package bulkhead_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestOutcomes(t *testing.T) {
	type work = func(ctx context.Context, b *bulkhead.Bulkhead, cancel func()) error
	errBusiness := errors.New("no such customer")
	overloaded, disowned := fmt.Errorf("busy: %w", bulkhead.ErrOverloaded), fmt.Errorf("bad input: %w", bulkhead.ErrIgnored)
	notFound := bulkhead.StatusError(404)
	// returning makes a nested call for each of inner, and then returns outer.
	returning := func(outer error, inner ...error) work {
		return func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
			for _, err := range inner {
				_ = b.Do(ctx, func(context.Context) error { return err })
			}
			return outer
		}
	}
	then := func(first, second work) work {
		return func(ctx context.Context, b *bulkhead.Bulkhead, cancel func()) error {
			_ = first(ctx, b, cancel)
			return second(ctx, b, cancel)
		}
	}
	hang := func(ctx context.Context, _ *bulkhead.Bulkhead, _ func()) error { <-ctx.Done(); return errBoom }
	leave := func(_ context.Context, _ *bulkhead.Bulkhead, cancel func()) error { cancel(); return errBoom }
	overrun := func(context.Context, *bulkhead.Bulkhead, func()) error { time.Sleep(time.Minute); return nil }
	nestedPanic := func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
		defer func() { _ = recover() }()
		return b.Do(ctx, func(context.Context) error { panic("oops") })
	}
	// stream waits for the dependency and then for its own caller, until its context ends.
	stream := func(dependency, caller time.Duration) work {
		return func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
			p, err := b.Acquire(ctx)
			for err == nil {
				if err = p.Await(func() error { return taking(dependency)(ctx) }); err == nil {
					err = taking(caller)(ctx)
				}
			}
			p.Release(err)
			return err
		}
	}
	const s, f, i = "succeeded", "failed", "ignored"
	for _, tc := range []struct {
		name, want, withIsFailure string
		patience                  time.Duration
		work                      work
	}{
		{"nil", s, s, time.Hour, returning(nil)},
		{"error", f, f, time.Hour, returning(errBoom)},
		{"error that IsFailure lets off", f, s, time.Hour, returning(errBusiness)},
		{"no rows", s, f, time.Hour, returning(fmt.Errorf("user: %w", sql.ErrNoRows))},
		{"status that says no", s, s, time.Hour, returning(notFound)},
		{"status 429", f, f, time.Hour, returning(bulkhead.StatusError(429))},
		{"ErrIgnored", i, i, time.Hour, returning(disowned)},
		{"ErrIgnored after a nested failure", i, i, time.Hour, returning(disowned, errBoom)},
		{"ErrIgnored after the timeout", i, i, time.Hour, then(overrun, returning(disowned))},
		{"ErrIgnored after a nested panic", f, f, time.Hour, then(nestedPanic, returning(disowned))},
		{"rejection from further down", i, i, time.Hour, returning(&bulkhead.RejectedError{})},
		{"Canceled, but not by the caller", f, f, time.Hour, returning(context.Canceled)},
		{"caller cancels", i, i, time.Hour, leave},
		{"caller cancels, and the work outlasts the timeout", i, i, time.Hour, then(then(leave, overrun), returning(errBoom))},
		{"caller's deadline inside the normal latency", i, i, 900 * time.Millisecond, hang},
		{"caller's deadline after the normal latency", f, f, 2 * time.Second, hang},
		{"the same, while another call succeeds", i, i, 2 * time.Second, func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
			_ = b.Do(context.Background(), taking(time.Second))
			return hang(ctx, b, nil)
		}},
		{"caller's deadline after SlowCall", f, f, 6 * time.Second, hang},
		{"caller's deadline ends a stream that delivers", i, i, 9 * time.Second, stream(2*time.Second, 0)},
		{"own timeout", f, f, time.Hour, hang},
		{"own timeout, then nil", f, f, time.Hour, overrun},
		{"own timeout, mostly on the dependency", f, f, time.Hour, stream(600*time.Millisecond, 400*time.Millisecond)},
		{"own timeout, mostly on the caller", i, i, time.Hour, stream(400*time.Millisecond, 600*time.Millisecond)},
		{"nested timeout, after most of the time went on the caller", i, i, time.Hour, func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
			p, _ := b.Acquire(ctx)
			_ = p.Await(func() error { return nil })
			time.Sleep(9 * time.Second)
			p.Release(nil)
			return b.Do(ctx, taking(time.Hour))
		}},
		{"nested failure, and then the caller's time runs out", f, f, time.Hour, func(ctx context.Context, b *bulkhead.Bulkhead, _ func()) error {
			p, _ := b.Acquire(ctx)
			_ = p.Await(func() error { return nil })
			time.Sleep(9 * time.Second)
			p.Release(errBoom)
			return hang(ctx, b, nil)
		}},
		{"error after a nested success", s, f, time.Hour, returning(errBoom, nil)},
		{"error that IsFailure lets off, after a nested success", s, s, time.Hour, returning(errBusiness, nil)},
		{"overload after a nested success", f, f, time.Hour, returning(overloaded, nil)},
		{"timeout error after a nested success", f, f, time.Hour, returning(context.DeadlineExceeded, nil)},
		{"overload after a nested success and a cancellation", s, s, time.Hour, then(then(returning(nil, nil), leave), returning(overloaded))},
		{"error after a nested no", s, s, time.Hour, returning(errBoom, notFound)},
		{"overload after a nested no", f, f, time.Hour, returning(overloaded, notFound)},
		{"nested failure", f, f, time.Hour, returning(nil, errBoom)},
		{"nested retry succeeded", s, s, time.Hour, returning(nil, errBoom, nil)},
		{"nested failure, next one ignored", f, f, time.Hour, returning(nil, errBoom, bulkhead.ErrRejected)},
		{"nested panic, next one succeeded", f, f, time.Hour, then(nestedPanic, returning(nil, nil))},
		{"nested success, then own timeout", f, f, time.Hour, then(returning(nil, nil), hang)},
	} {
		for want, isFailure := range map[*string]func(error) bool{&tc.want: nil, &tc.withIsFailure: func(err error) bool { return !errors.Is(err, errBusiness) }} {
			inBubble(t, fmt.Sprint(tc.name, ", IsFailure ", isFailure != nil), func(t *testing.T) {
				b := newBulkhead(t, bulkhead.Config{Limit: 2, Timeout: 10 * time.Second, IsFailure: isFailure})
				require.NoError(t, b.Do(t.Context(), taking(time.Second))) // the normal latency
				ctx, cancel := context.WithTimeout(t.Context(), tc.patience)
				defer cancel()
				var before bulkhead.Stats
				_ = b.Do(ctx, func(ctx context.Context) error {
					defer func() { before = b.Stats() }()
					return tc.work(ctx, b, cancel)
				})
				after, counts := b.Stats(), map[string]uint64{s: 0, f: 0, i: 0, *want: 1}
				assert.Equal(t, counts, map[string]uint64{s: after.Succeeded - before.Succeeded, f: after.Failed, i: after.Ignored})
			})
		}
	}
}

func ExampleErrIgnored() {
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: time.Second})
	_ = kyc.Do(context.Background(), func(context.Context) error {
		return fmt.Errorf("no such country: %w", bulkhead.ErrIgnored)
	})
	fmt.Println(kyc.Stats().Failed, kyc.Stats().Ignored)
	// Output: 0 1
}
