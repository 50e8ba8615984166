package bench

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead"
)

// BenchmarkInterface times the ways in that no peer is compared on, each with a
// breaker and a timeout.
func BenchmarkInterface(b *testing.B) {
	run := func(name string, call func(*bulkhead.Bulkhead) error) {
		b.Run(name, func(b *testing.B) {
			pool := oursWithBreaker(100, time.Minute)
			loop(b, func() error { return call(pool) })
		})
	}
	run("Do", func(pool *bulkhead.Bulkhead) error { return pool.Do(background, nothing) })
	run("Nested", func(pool *bulkhead.Bulkhead) error {
		return pool.Do(background, func(ctx context.Context) error { return pool.Do(ctx, nothing) })
	})
	run("Acquire", func(pool *bulkhead.Bulkhead) error {
		p, err := pool.Acquire(background)
		if err == nil {
			p.Release(nil)
		}
		return err
	})
	calls := 0
	run("OneInFourFails", func(pool *bulkhead.Bulkhead) error {
		p, err := pool.Acquire(background)
		if calls++; err == nil {
			p.Release([4]error{io.ErrUnexpectedEOF}[calls%4])
		}
		return err
	})
	ran := make(chan error)
	run("Go", func(pool *bulkhead.Bulkhead) error {
		if err := pool.Go(background, func(context.Context) error { ran <- nil; return nil }); err != nil {
			return err
		}
		return <-ran
	})
	b.Run("Adaptive", func(b *testing.B) {
		pool := ours(bulkhead.Config{Limit: 100, Timeout: time.Minute, Breaker: &bulkhead.BreakerConfig{}, Adaptive: &bulkhead.AdaptiveConfig{}})
		loop(b, func() error { return pool.Do(background, nothing) })
	})
	b.Run("Await", func(b *testing.B) {
		p, err := ours(bulkhead.Config{Limit: 1, IdleTimeout: time.Minute}).Acquire(background)
		require.NoError(b, err)
		defer p.Release(nil)
		loop(b, func() error { return p.Await(func() error { return nil }) })
	})
	b.Run("Handler", func(b *testing.B) {
		handler := bulkhead.Handler(oursWithBreaker(100, time.Minute), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		for b.Loop() {
			handler.ServeHTTP(w, req)
		}
		require.Equal(b, http.StatusOK, w.Code)
	})
}

func BenchmarkBacklog(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		pool := oursWithBreaker(10, time.Minute)
		loop(b, func() error {
			backlog, err := bulkhead.NewBacklog(pool, bulkhead.BacklogConfig[int]{
				Size: n, Handle: func(context.Context, int) error { return nil }, OnGiveUp: func(context.Context, int, error) {},
			})
			for i := 0; i < n && err == nil; i++ {
				err = backlog.Add(background, i)
			}
			if err == nil {
				_, err = backlog.Shutdown(background)
			}
			return err
		})
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/item")
	}, 10, 100_000)
}

func BenchmarkGroup(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		pool := oursWithBreaker(10, time.Minute)
		loop(b, func() error {
			g, _ := pool.Group(background)
			for range n {
				g.Go(nothing)
			}
			return g.Wait()
		})
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/item")
	}, 10, 100_000)
}

// withRunning times read on a bulkhead that has 100 calls running, and 1,000.
func withRunning(b *testing.B, read func(pool *bulkhead.Bulkhead, i int)) {
	sizes(b, func(b *testing.B, n int) {
		pool := busyPool(b, n)
		for i := 0; b.Loop(); i++ {
			read(pool, i)
		}
	}, 100, 1000)
	// Ten small pools use as much memory as a large one, so they show what the caches cost.
	b.Run("in-tenths", func(b *testing.B) {
		var pools [10]*bulkhead.Bulkhead
		for i := range pools {
			pools[i] = busyPool(b, 100)
		}
		for i := 0; b.Loop(); i++ {
			for _, pool := range pools {
				read(pool, i)
			}
		}
	})
}

func busyPool(b *testing.B, running int) *bulkhead.Bulkhead {
	pool := oursWithBreaker(2*running, 0)
	for range running {
		p, err := pool.Acquire(background)
		require.NoError(b, err)
		b.Cleanup(func() { p.Release(nil) })
	}
	return pool
}

func BenchmarkRunning(b *testing.B) {
	withRunning(b, func(p *bulkhead.Bulkhead, _ int) { p.Running() })
}
func BenchmarkStats(b *testing.B)  { withRunning(b, func(p *bulkhead.Bulkhead, _ int) { p.Stats() }) }
func BenchmarkAdvise(b *testing.B) { withRunning(b, func(p *bulkhead.Bulkhead, _ int) { p.Advise() }) }

func BenchmarkUpdate(b *testing.B) {
	withRunning(b, func(p *bulkhead.Bulkhead, i int) {
		require.NoError(b, p.Update(func(c *bulkhead.Config) { c.MaxQueue = i }))
	})
}

// BenchmarkCallWhileReading times a call while the other core reads and updates a
// bulkhead with 1,000 running calls: the same one, or another.
func BenchmarkCallWhileReading(b *testing.B) {
	for _, which := range []string{"same", "other"} {
		b.Run(which, func(b *testing.B) {
			called := busyPool(b, 1000)
			read := called
			if which == "other" {
				read = busyPool(b, 1000)
			}
			var reader errgroup.Group
			var done atomic.Bool
			reader.Go(func() (err error) {
				for i := 0; err == nil && !done.Load(); i++ {
					read.Running()
					read.Stats()
					err = read.Update(func(c *bulkhead.Config) { c.MaxQueue = i })
				}
				return err
			})
			loop(b, func() error { return called.Do(background, nothing) })
			done.Store(true)
			require.NoError(b, reader.Wait())
		})
	}
}

func BenchmarkSize(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		loop(b, func() error {
			_, err := bulkhead.Size(bulkhead.Load{Rate: float64(n), P99: time.Second, Headroom: 1e-6, MaxRejection: 1e-6})
			return err
		})
	}, 20, 1_000_000)
}
