package bench

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

// These run open-loop traffic for a fixed time, so their own metrics are the result.

const trafficTime = 3 * time.Second

// arrive starts calls at random times, whether or not earlier ones have ended.
func arrive(perSecond float64, seed uint64, call func()) {
	var calls sync.WaitGroup
	random, start := rand.New(rand.NewPCG(seed, 0)), time.Now()
	for at := time.Duration(0); at < trafficTime; at += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)) {
		time.Sleep(time.Until(start.Add(at)))
		calls.Go(call)
	}
	calls.Wait()
}

func take(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func dependency(b *testing.B, latency time.Duration) *http.Request {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _ = take(r.Context(), latency) }))
	b.Cleanup(server.Close)
	req, err := http.NewRequest(http.MethodGet, server.URL, nil)
	require.NoError(b, err)
	return req
}

// BenchmarkIsolation watches a healthy dependency while its neighbor is 40 times slower.
func BenchmarkIsolation(b *testing.B) {
	const normal = 20 * time.Millisecond
	pool := func(limit int) *http.Client {
		client := bulkhead.NewClient(ours(bulkhead.Config{Limit: limit, Timeout: time.Second}), nil)
		b.Cleanup(client.CloseIdleConnections)
		return client
	}
	run := func(name string, neighborLatency time.Duration, healthyPool, neighborPool *http.Client) {
		b.Run(name, func(b *testing.B) {
			healthy, neighbor := dependency(b, normal), dependency(b, neighborLatency)
			var mu sync.Mutex
			var latencies []time.Duration
			var failed int
			for b.Loop() {
				var traffic sync.WaitGroup
				traffic.Go(func() { arrive(200, 1, func() { _ = fetch(neighborPool, neighbor) }) })
				arrive(200, 2, func() {
					start := time.Now()
					err := fetch(healthyPool, healthy)
					mu.Lock()
					defer mu.Unlock()
					if err != nil {
						failed++
						return
					}
					latencies = append(latencies, time.Since(start))
				})
				traffic.Wait()
			}
			slices.Sort(latencies)
			b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
			b.ReportMetric(100*float64(failed)/float64(failed+len(latencies)), "%failed")
		})
	}
	run("good-day", normal, pool(20), pool(10))
	run("bulkhead", 40*normal, pool(20), pool(10))
	shared := pool(100)
	run("shared-pool", 40*normal, shared, shared)
}
