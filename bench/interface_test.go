package bench

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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
	ran := make(chan error)
	run("Go", func(pool *bulkhead.Bulkhead) error {
		if err := pool.Go(background, func(context.Context) error { ran <- nil; return nil }); err != nil {
			return err
		}
		return <-ran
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

func BenchmarkInsight(b *testing.B) {
	pool := oursWithBreaker(100, time.Minute)
	arrive(100, 4, func() { _ = pool.Do(background, nothing) })
	b.Run("Stats", func(b *testing.B) {
		for b.Loop() {
			pool.Stats()
		}
	})
	b.Run("Advise", func(b *testing.B) {
		for b.Loop() {
			pool.Advise()
		}
	})
}

func BenchmarkSize(b *testing.B) {
	sizes(b, func(b *testing.B, n int) {
		loop(b, func() error {
			_, err := bulkhead.Size(bulkhead.Load{Rate: float64(n), P99: time.Second, Headroom: 1e-6, MaxRejection: 1e-6})
			return err
		})
	}, 20, 1_000_000)
}
