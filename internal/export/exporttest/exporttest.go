// Package exporttest makes the bulkheads that the tests of the dashboard and
// the exporters look at.
package exporttest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// Main is [testenv.Main] with the default log silenced.
func Main(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

// Plain returns the settings of a bulkhead with four slots and nothing else.
func Plain(name string) bulkhead.Config {
	return bulkhead.Config{Name: name, Limit: 4, Timeout: bulkhead.NoTimeout}
}

// Named returns a [Plain] bulkhead.
func Named(name string) *bulkhead.Bulkhead { return bulkhead.MustNew(Plain(name)) }

// Many returns n plain bulkheads, from shard-1 on.
func Many(n int) (all []*bulkhead.Bulkhead) {
	for i := range n {
		all = append(all, Named(fmt.Sprint("shard-", i+1)))
	}
	return all
}

// Succeed is a call that succeeds.
func Succeed(context.Context) error { return nil }

// Fail is a call that fails.
func Fail(context.Context) error { return errors.New("refused") }

// Used returns a bulkhead named kyc that has seen each kind of call a different
// number of times, so that no two figures can be swapped unnoticed. It needs a
// synctest bubble, in which it takes 363.75 s.
func Used(t *testing.T) *bulkhead.Bulkhead {
	t.Helper()
	b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 9, Ceiling: 50, Timeout: 2 * time.Minute, MaxWait: time.Second, Critical: true})
	ctx := t.Context()
	gone, cancel := context.WithCancel(ctx)
	cancel()
	do := func(n int, ctx context.Context, fn func(context.Context) error) {
		for range n {
			_ = b.Do(ctx, fn)
		}
	}

	do(11, ctx, func(context.Context) error { time.Sleep(250 * time.Millisecond); return nil })
	do(5, ctx, Fail)
	do(3, ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	do(7, gone, Succeed)
	for range 4 {
		require.Panics(t, func() { do(1, ctx, func(context.Context) error { panic("bug") }) })
	}
	server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
	client := server.Client(b)
	for range 6 {
		AbandonBody(t, client, server.URL)
		synctest.Wait()
	}
	for range 1000 { // the collector is what finds them
		if b.Stats().AbandonedBodies < 6 {
			runtime.GC()
		}
	}

	bulkheadtest.Saturate(t, b)
	do(1, ctx, Succeed) // waits a second in vain
	require.NoError(t, b.SetLimit(8))
	var waiter sync.WaitGroup
	t.Cleanup(waiter.Wait)
	waiter.Go(func() { do(1, ctx, Succeed) })
	synctest.Wait()
	b.ForceCircuitOpen()
	for range 12 {
		_, _ = bulkhead.Call(ctx, b, nil, bulkhead.Value(0))
	}
	return b
}

// AbandonBody makes a request, and ends its context with the response body unread.
// It is counted after a garbage collection.
func AbandonBody(t *testing.T, client *http.Client, url string) {
	t.Helper()
	ctx, abandon := context.WithCancel(t.Context())
	defer abandon()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	require.NoError(t, err)
	_, err = client.Do(req)
	require.NoError(t, err)
}

// Send starts n calls, one in each period, and returns at the end of the last
// period. Calls that are still running are waited for when the test ends.
func Send(t *testing.T, b *bulkhead.Bulkhead, n int, period time.Duration, fn func(context.Context) error) {
	var calls sync.WaitGroup
	calls.Add(1) // the test may end while this is still sending
	defer calls.Done()
	t.Cleanup(calls.Wait)
	for range n {
		calls.Go(func() { _ = b.Do(t.Context(), fn) })
		time.Sleep(period)
	}
}

// Hold takes a slot until the test ends.
func Hold(ctx context.Context, t *testing.T, b *bulkhead.Bulkhead) {
	t.Helper()
	p, err := b.Acquire(ctx)
	require.NoError(t, err)
	t.Cleanup(func() { p.Release(nil) })
}
