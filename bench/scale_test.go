package bench

import (
	"context"
	"errors"
	"io"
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

// BenchmarkWaitersBare is BenchmarkWaiters on a channel with a timer for each
// wait. It shows what so many goroutines cost, whatever they wait for.
func BenchmarkWaitersBare(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		slot, done := make(chan struct{}), make(chan struct{})
		var started, waiters sync.WaitGroup
		left := b.N // guarded by the one slot
		take := func() bool {
			timer := time.NewTimer(time.Minute)
			defer timer.Stop()
			select {
			case <-slot:
				return true
			case <-timer.C:
			case <-done:
			}
			return false
		}
		started.Add(n)
		for range n {
			waiters.Go(func() {
				for started.Done(); take(); slot <- struct{}{} {
					if left--; left == 0 {
						b.StopTimer()
						close(done)
						return
					}
				}
			})
		}
		started.Wait()
		b.ResetTimer()
		slot <- struct{}{}
		waiters.Wait()
		require.Zero(b, left)
	}, 10, 10_000)
}

func sharedPool() *bulkhead.Bulkhead {
	return ours(bulkhead.Config{Limit: 100, PerKey: bulkhead.MaxLimit, Breaker: &bulkhead.BreakerConfig{}})
}

func takeTurns(b *testing.B, pool *bulkhead.Bulkhead, n int, fn func(context.Context) error) {
	keys, i := make([]string, n), 0
	for i := range keys {
		keys[i] = "tenant-" + strconv.Itoa(i)
	}
	loop(b, func() error {
		i++
		return pool.Do(pool.WithKey(background, keys[i%n]), fn)
	})
}

// BenchmarkKeys takes turns among n keys, with fair sharing and circuits. The
// most is more than a pool remembers, so that each call replaces a key.
func BenchmarkKeys(b *testing.B) {
	sizes(b, func(b *testing.B, n int) { takeTurns(b, sharedPool(), n, nothing) }, 10, 10_000, 100_000)
}

// BenchmarkKeysContended is BenchmarkKeys beside a key that holds most of the
// pool and must leave room, and another whose circuit is open.
func BenchmarkKeysContended(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		pool := sharedPool()
		for range 50 {
			_ = pool.Do(pool.WithKey(background, "dead"), func(context.Context) error { return io.ErrUnexpectedEOF })
		}
		require.Equal(b, 1, pool.Stats().OpenKeys)
		held := make([]*bulkhead.Permit, 100)
		for i := range held {
			var err error
			held[i], err = pool.Acquire(pool.WithKey(background, "heavy"))
			require.NoError(b, err)
			defer held[i].Release(nil)
		}
		held[0].Release(nil)
		calls := 0
		takeTurns(b, pool, n, func(context.Context) error {
			if calls++; calls%200 == 1 { // a light key finds the pool full, which keeps the room open
				_ = pool.Do(pool.WithKey(background, "light"), nothing)
			}
			return nil
		})
		require.ErrorIs(b, pool.Do(pool.WithKey(background, "heavy"), nothing), bulkhead.ErrRejected)
	}, 10, 10_000)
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

// BenchmarkGrowth makes ten million calls, each with a key of its own, of which
// a third fail. It starts once the bounded tables of keys are full.
func BenchmarkGrowth(b *testing.B) {
	pool, i := sharedPool(), 0
	someFail := func(context.Context) error {
		if i%3 == 0 {
			return io.ErrUnexpectedEOF
		}
		return nil
	}
	call := func(n int) {
		for range n {
			i++
			if err := pool.Do(pool.WithKey(background, strconv.Itoa(1e9+i)), someFail); errors.Is(err, bulkhead.ErrRejected) {
				b.Fatal(err)
			}
		}
	}
	call(1_000_000)
	for b.Loop() {
		before := liveHeap()
		call(10_000_000)
		after := liveHeap()
		b.ReportMetric(after, "bytes")
		b.ReportMetric(after/before, "times")
	}
}
