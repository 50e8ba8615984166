package bench

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func nothing(context.Context) error { return nil }

func sizes(b *testing.B, run func(b *testing.B, n int), ns ...int) {
	for _, n := range ns {
		b.Run(strconv.Itoa(n), func(b *testing.B) { run(b, n) })
	}
}

func loop(b *testing.B, call func() error) {
	for b.Loop() {
		if err := call(); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkLimit(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		pool := oursWithBreaker(n, 0)
		loop(b, func() error { return pool.Do(background, nothing) })
	}, 10, 10_000)
}

// BenchmarkWaiters passes one slot around a queue that stays n long.
func BenchmarkWaiters(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		pool := ours(bulkhead.Config{Limit: 1, MaxWait: time.Minute, MaxQueue: n})
		gate, err := pool.Acquire(background)
		require.NoError(b, err)
		var waiters sync.WaitGroup
		left := b.N // guarded by the one slot
		count := func(context.Context) error {
			if left--; left == 0 {
				b.StopTimer()
				return pool.SetLimit(0)
			}
			return nil
		}
		for range n {
			waiters.Go(func() {
				for pool.Do(background, count) == nil {
				}
			})
		}
		require.Eventually(b, func() bool { return pool.Stats().Waiting == n }, time.Minute, time.Millisecond)
		b.ResetTimer()
		gate.Release(nil)
		waiters.Wait()
		require.Zero(b, left)
	}, 10, 10_000)
}

// BenchmarkKeys takes turns among n keys.
func BenchmarkKeys(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		pool, keys, i := ours(bulkhead.Config{Limit: 100, PerKey: 5}), make([]string, n), 0
		for i := range keys {
			keys[i] = "tenant-" + strconv.Itoa(i)
		}
		loop(b, func() error {
			i++
			return pool.Do(pool.WithKey(background, keys[i%n]), nothing)
		})
	}, 10, 100_000)
}

func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func BenchmarkIdleMemory(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		pools := make([]*bulkhead.Bulkhead, 50)
		for b.Loop() {
			clear(pools)
			before := liveHeap()
			for i := range pools {
				pools[i] = oursWithBreaker(n, time.Second)
			}
			b.ReportMetric((liveHeap()-before)/float64(len(pools)), "bytes")
		}
	}, 10, 1_000_000)
}

// BenchmarkGrowth makes ten million calls, each with a key of its own.
func BenchmarkGrowth(b *testing.B) {
	pool := ours(bulkhead.Config{Limit: 100, PerKey: 5, Breaker: &bulkhead.BreakerConfig{}})
	for b.Loop() {
		before := liveHeap()
		for i := range 10_000_000 {
			if err := pool.Do(pool.WithKey(background, strconv.Itoa(i)), nothing); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(liveHeap()-before, "bytes")
	}
}
