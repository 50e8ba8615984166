package bulkhead_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func overload(context.Context) error { return fmt.Errorf("slow down: %w", bulkhead.ErrOverloaded) }

func TestAdaptiveLimit(t *testing.T) {
	adaptive := func(t *testing.T, limit, floor int, timeout time.Duration) *bulkhead.Bulkhead {
		return newBulkhead(t, bulkhead.Config{Limit: limit, Timeout: timeout, Adaptive: &bulkhead.AdaptiveConfig{Floor: floor}})
	}
	inBubble(t, "is cut once for calls that began together, and only by overload", func(t *testing.T) {
		b := adaptive(t, 40, 0, time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		canceled := start(ctx, b, taking(time.Hour))
		cancel()
		require.ErrorIs(t, <-canceled, context.Canceled)
		_ = b.Do(t.Context(), fail)
		require.Equal(t, 40, b.Stats().Limit)
		for _, p := range hold(t, b, 20) {
			p.Release(overload(ctx))
		}
		assert.Equal(t, []int{30, 40}, []int{b.Stats().Limit, b.Stats().ConfiguredLimit})
		hold(t, b, 1)[0].Release(os.ErrDeadlineExceeded)
		assert.Equal(t, 15, b.Stats().Limit, "a driver's own timeout, with no success since the last cut")
	})
	inBubble(t, "stays between the floor and the last limit set", func(t *testing.T) {
		b := adaptive(t, 40, 5, time.Second)
		after := func(fn func(context.Context) error) int {
			for range 500 {
				_ = b.Do(t.Context(), fn)
			}
			return b.Stats().Limit
		}
		assert.Equal(t, 5, after(overload))
		assert.Equal(t, 40, after(succeed))
		require.NoError(t, b.SetLimit(12))
		assert.Equal(t, 12, after(succeed))
		require.NoError(t, b.SetLimit(3))
		assert.Equal(t, 3, after(overload))
	})
	inBubble(t, "lets stray overloads pass", func(t *testing.T) {
		b := adaptive(t, 40, 0, time.Second)
		for range 100 {
			release(hold(t, b, 19))
			_ = b.Do(t.Context(), overload)
			require.Equal(t, 40, b.Stats().Limit)
		}
	})
	inBubble(t, "does not move unless asked for", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 40})
		_ = b.Do(t.Context(), overload)
		assert.Equal(t, 40, b.Stats().Limit)
	})
	inBubble(t, "loses nothing to a dependency that is slow for its own reasons", func(t *testing.T) {
		lost := func(b *bulkhead.Bulkhead) float64 {
			f := newFlow(1).steady(b, 5, 200*time.Millisecond, time.Minute)
			f.send(5, 10*time.Minute, func() func() error {
				work := taking(time.Duration(float64(3*time.Second) * f.random.ExpFloat64())) // 3.6% time out
				return func() error { return b.Do(t.Context(), work) }
			}).wait()
			return 1 - f.share(&f.served)
		}
		with, without := lost(adaptive(t, 30, 0, 10*time.Second)), lost(newBulkhead(t, bulkhead.Config{Limit: 30, Timeout: 10 * time.Second}))
		t.Logf("lost %.2f%%, against %.2f%% with a fixed limit", 100*with, 100*without)
		assert.Less(t, with-without, 0.01)
	})
	inBubble(t, "falls to the floor and stays there while every call times out", func(t *testing.T) {
		b := adaptive(t, 64, 2, time.Second)
		f := newFlow(1).steady(b, 100, time.Hour, 10*time.Second)
		for range 30 {
			require.Equal(t, 2, b.Stats().Limit)
			f.steady(b, 100, time.Hour, time.Second)
		}
		f.wait()
	})
	inBubble(t, "rescues a server that collapses, and recovers", func(t *testing.T) {
		served := func(b *bulkhead.Bulkhead) int64 {
			var server peakCounter
			f := newFlow(1)
			return f.send(200, time.Minute, func() func() error {
				return func() error {
					return b.Do(t.Context(), func(ctx context.Context) error {
						defer server.enter()()
						excess := max(float64(server.running())/8, 1)
						return taking(time.Duration(float64(50*time.Millisecond) * excess * excess * excess))(ctx)
					})
				}
			}).wait().served.Load()
		}
		b := adaptive(t, 64, 0, time.Second)
		with, without := served(b), served(newBulkhead(t, bulkhead.Config{Limit: 64, Timeout: time.Second}))
		t.Logf("served %d, against %d with a fixed limit", with, without)
		assert.GreaterOrEqual(t, with, 2*without)
		newFlow(2).steady(b, 200, 50*time.Millisecond, 10*time.Second).wait()
		assert.Equal(t, 64, b.Stats().Limit)
	})
}
