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

// typed gives work a result.
func typed(fn func(context.Context) error) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) { return "live", fn(ctx) }
}

func anyError(error) bool { return true }

func TestFallbacks(t *testing.T) {
	errMiss := errors.New("cache miss")
	miss := func(context.Context, error) (string, error) { return "junk", errMiss }
	unused := func(t *testing.T) bulkhead.Fallback[string] {
		return func(ctx context.Context, _ error) (string, error) { return "", mustNotRun(t)(ctx) }
	}
	full := func(t *testing.T) *bulkhead.Bulkhead {
		b := newBulkhead(t, bulkhead.Config{})
		hold(t, b, 1)
		return b
	}

	inBubble(t, "run in order until one succeeds", func(t *testing.T) {
		b := full(t)
		cached := func(ctx context.Context, cause error) (string, error) {
			assert.Same(t, t.Context(), ctx)
			assert.Equal(t, bulkhead.ReasonFull, rejection(t, cause).Reason)
			return "cached", nil
		}
		got, err := bulkhead.Call(t.Context(), b, typed(mustNotRun(t)), miss, cached, unused(t))
		require.NoError(t, err)
		assert.Equal(t, "cached", got)
		assert.EqualValues(t, 1, b.Stats().Fallbacks)
	})
	inBubble(t, "that all fail leave every error", func(t *testing.T) {
		got, err := bulkhead.Call(t.Context(), full(t), typed(succeed), miss, func(context.Context, error) (string, error) { return "", errBoom })
		assert.Empty(t, got)
		rejection(t, err)
		require.ErrorIs(t, err, errMiss)
		require.ErrorIs(t, err, errBoom)
	})
	inBubble(t, "are not for a business error", func(t *testing.T) {
		got, err := bulkhead.Call(t.Context(), newBulkhead(t, bulkhead.Config{}), typed(fail), unused(t))
		assert.Equal(t, "live", got)
		assert.Same(t, errBoom, err)
	})
	inBubble(t, "are not for a rejection from further down, and nor is a skip", func(t *testing.T) {
		b, inner := newBulkhead(t, bulkhead.Config{FallbackOn: anyError}), full(t)
		work := func(ctx context.Context) error { return inner.Do(ctx, succeed) }
		_, err := bulkhead.Call(t.Context(), b, typed(work), unused(t))
		rejection(t, err)
		rejection(t, b.DoOrSkip(t.Context(), work))
		assert.Zero(t, b.Stats().Skipped)
	})
	inBubble(t, "are not for a caller who has gone", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{FallbackOn: anyError})
		ctx, cancel := context.WithCancel(t.Context())
		_, err := bulkhead.Call(ctx, b, typed(func(context.Context) error { cancel(); return errBoom }), unused(t))
		assert.Same(t, errBoom, err)
		_, err = bulkhead.Call(ctx, b, typed(succeed), unused(t))
		assert.Same(t, context.Canceled, err)
		assert.Same(t, context.Canceled, b.DoOrSkip(ctx, succeed))

		ctx, cancel = context.WithCancel(t.Context())
		_, err = bulkhead.Call(ctx, full(t), typed(succeed), func(context.Context, error) (string, error) { cancel(); return "", errMiss }, unused(t))
		require.ErrorIs(t, err, context.Canceled)
	})
	inBubble(t, "run once and outside the slot for a timeout with a late error", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Timeout: time.Second, FallbackOn: anyError})
		late := func(context.Context) error { time.Sleep(time.Minute); return errBoom }
		got, err := bulkhead.Call(t.Context(), b, typed(late), func(ctx context.Context, cause error) (string, error) {
			assert.Same(t, errBoom, cause)
			assert.Zero(t, b.Stats().InFlight)
			return "fallback", ctx.Err()
		})
		require.NoError(t, err)
		assert.Equal(t, "fallback", got)
		s := b.Stats()
		assert.Equal(t, []uint64{1, 1, 1, 1}, []uint64{s.Admitted, s.Failed, s.TimedOut, s.Fallbacks})
	})
}

func TestDoOrSkipSkipsUnlessCritical(t *testing.T) {
	var logs logRecorder
	optional, critical := newBulkhead(t, bulkhead.Config{Logger: logs.logger()}), newBulkhead(t, bulkhead.Config{Critical: true})
	assert.Same(t, errBoom, optional.DoOrSkip(t.Context(), fail))
	hold(t, optional, 1)
	hold(t, critical, 1)

	require.NoError(t, optional.DoOrSkip(t.Context(), mustNotRun(t)))
	assert.EqualValues(t, 1, optional.Stats().Skipped)
	require.Len(t, logs.all(), 1)
	assert.Equal(t, "true", logs.all()[0].attrs["skipped"])

	rejection(t, critical.DoOrSkip(t.Context(), mustNotRun(t)))
	assert.Zero(t, critical.Stats().Skipped)
}
