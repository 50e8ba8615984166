package bulkhead_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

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
