package bulkhead_test

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestAllocationBudgets(t *testing.T) {
	ctx, breaker := context.Background(), &bulkhead.BreakerConfig{}
	answer, or := func(context.Context) (int, error) { return 1, nil }, bulkhead.Value(2)
	untimed := newBulkhead(t, bulkhead.Config{Limit: 5, Timeout: bulkhead.NoTimeout, Breaker: breaker, PerKey: 2})
	timed := newBulkhead(t, bulkhead.Config{Limit: 5, Breaker: breaker})
	full, forced := newBulkhead(t, bulkhead.Config{}), newBulkhead(t, bulkhead.Config{})
	hold(t, full, 1)
	forced.ForceCircuitOpen()
	keyed := untimed.WithKey(ctx, "tenant")
	for _, tc := range []struct {
		name   string
		budget float64
		call   func()
	}{
		{"Call", 1, func() { _, _ = bulkhead.Call(ctx, untimed, answer, or) }},
		{"Do", 1, func() { _ = untimed.Do(ctx, succeed) }},
		{"Do with a key", 1, func() { _ = untimed.Do(keyed, succeed) }},
		{"Call with a timeout", 5, func() { _, _ = bulkhead.Call(ctx, timed, answer, or) }},
		{"rejection", 0, func() { _ = full.Do(ctx, succeed) }},
		{"rejection and fallback", 0, func() { _, _ = bulkhead.Call(ctx, full, answer, or) }},
		{"open circuit", 0, func() { _ = forced.Do(ctx, succeed) }},
		{"Stats", 0, func() { timed.Stats() }},
	} {
		assert.LessOrEqual(t, testing.AllocsPerRun(1000, tc.call), tc.budget, tc.name)
	}
}

type cannedTransport struct{}

func (cannedTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, ContentLength: 2, Body: io.NopCloser(strings.NewReader("ok"))}, nil
}

func TestAllocationBudgetOfTheHTTPClient(t *testing.T) {
	req, err := http.NewRequest(http.MethodGet, "http://127.0.0.1/", nil)
	require.NoError(t, err)
	allocs := func(client *http.Client) float64 {
		return testing.AllocsPerRun(1000, func() {
			resp, err := client.Do(req)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
		})
	}
	guarded := bulkhead.NewClient(newBulkhead(t, bulkhead.Config{Limit: 5}), &bulkhead.ClientOptions{
		WrapTransport: func(*http.Transport) http.RoundTripper { return cannedTransport{} },
	})
	assert.LessOrEqual(t, allocs(guarded)-allocs(&http.Client{Transport: cannedTransport{}}), 14.0)
}

// heapGrowth returns how many more bytes are live after fn.
func heapGrowth(fn func()) int64 {
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := live()
	fn()
	return live() - before
}

func TestIdleBulkheadIsSmallAtAnyLimit(t *testing.T) {
	all := make([]*bulkhead.Bulkhead, 1000)
	grown := heapGrowth(func() {
		for i := range all {
			limit := 10
			if i == 0 {
				limit = bulkhead.MaxLimit
			}
			all[i] = bulkhead.MustNew(bulkhead.Config{Name: "dep", Limit: limit, Timeout: time.Second, Breaker: &bulkhead.BreakerConfig{}})
		}
	})
	assert.Less(t, grown/int64(len(all)), int64(16<<10))
	runtime.KeepAlive(all)
}

func TestMemoryDoesNotGrowWithCallsOrKeys(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 5, PerKey: 1})
	grown := heapGrowth(func() {
		for i := range 50_000 {
			require.NoError(t, b.Do(b.WithKey(t.Context(), strconv.Itoa(i)), succeed))
		}
	})
	assert.Less(t, grown, int64(200_000))
	runtime.KeepAlive(b)
}
