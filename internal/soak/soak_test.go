package soak_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

var calls = flag.Int("calls", 20_000, "HTTP calls to get admitted; a tenth as many goroutines then crowd one bulkhead")

func TestMain(m *testing.M) { testenv.Main(m) }

func size(t *testing.T) int {
	if testing.Short() {
		t.Skip("a soak is not short")
	}
	require.GreaterOrEqual(t, *calls, 10_000, "-calls is too low for every fault to occur")
	return *calls
}

// limits is the cycle that resizes go through. It starts low, so that the
// client's connection pool is outgrown under load.
var limits = []int{8, 16, 4, 32, 12, 48, 2, 24}

// referee keeps its own count of what a bulkhead does, to check it against.
type referee struct {
	b *bulkhead.Bulkhead

	resizing       sync.Mutex
	begun, settled atomic.Int64 // resizes, as an index into limits

	running, excess                   atomic.Int64
	attempts, ran, rejected, panicked atomic.Uint64
}

func newReferee(cfg bulkhead.Config) *referee {
	cfg.Name, cfg.Limit, cfg.Logger = "soak", limits[0], slog.New(slog.DiscardHandler)
	return &referee{b: bulkhead.MustNew(cfg)}
}

func (r *referee) resize(t *testing.T) {
	r.resizing.Lock()
	defer r.resizing.Unlock()
	i := r.begun.Add(1)
	limit := limits[int(i)%len(limits)]
	if i%2 == 0 {
		assert.NoError(t, r.b.SetLimit(limit))
	} else {
		assert.NoError(t, r.b.Update(func(c *bulkhead.Config) {
			if c.Limit, c.Reserved, c.Critical = limit, limit/4, i%4 == 1; c.PerKey > 0 {
				c.PerKey, c.Breaker.Window = 1+limit/3, time.Duration(limit)*time.Second
			}
		}))
	}
	r.settled.Store(i)
}

type sinceKey struct{}

// errInjected is what the soak panics with.
var errInjected = errors.New("injected panic")

// attempt makes one call, and returns its error or injected panic.
func (r *referee) attempt(ctx context.Context, call func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			if err, _ = p.(error); !errors.Is(err, errInjected) {
				panic(p)
			}
			r.panicked.Add(1)
		}
		if errors.Is(err, bulkhead.ErrRejected) {
			r.rejected.Add(1)
		}
	}()
	r.attempts.Add(1)
	return call(context.WithValue(ctx, sinceKey{}, r.settled.Load()))
}

// enter marks the start of admitted work. Of the calls now running, the last to
// be admitted was so during this attempt. So there may be no more of them than
// the highest limit since the attempt began.
func (r *referee) enter(ctx context.Context, t *testing.T, resizeEvery uint64) (leave func()) {
	running, allowed := int(r.running.Add(1)), 0
	for i, last := ctx.Value(sinceKey{}).(int64), r.begun.Load(); i <= last; i++ {
		allowed = max(allowed, limits[int(i)%len(limits)])
	}
	if running > allowed {
		r.excess.Add(1)
	}
	if r.ran.Add(1)%resizeEvery == 0 {
		r.resize(t)
	}
	return func() { r.running.Add(-1) }
}

// verify checks an idle bulkhead against the referee's counts.
func (r *referee) verify(t *testing.T) bulkhead.Stats {
	s := r.b.Stats()
	t.Logf("%d attempts: %d succeeded, %d failed (%d timeouts, %d panics), %d ignored, %d rejected, %d canceled; %d abandoned bodies, %d resizes",
		r.attempts.Load(), s.Succeeded, s.Failed, s.TimedOut, s.Panicked, s.Ignored, s.Rejected, s.Canceled, s.AbandonedBodies, r.settled.Load())
	assert.Zero(t, r.excess.Load(), "calls that ran above the limit")
	assert.Zero(t, r.running.Load(), "calls still running")
	assert.Zero(t, s.InFlight+s.Waiting, "calls in flight or waiting")
	assert.Equal(t, r.attempts.Load(), s.Admitted+s.Rejected+s.Canceled, "attempts")
	assert.Equal(t, r.ran.Load(), s.Admitted, "admitted")
	assert.Equal(t, r.rejected.Load(), s.Rejected, "rejected")
	assert.Equal(t, r.panicked.Load(), s.Panicked, "panicked")
	assert.Equal(t, s.Admitted, s.Succeeded+s.Failed+s.Ignored, "outcomes")
	assert.Equal(t, s.Admitted, s.Latency.Count, "latencies")

	// Every slot can be taken, and no more.
	for range s.Limit {
		p, err := r.b.Acquire(context.Background())
		require.NoError(t, err)
		defer p.Release(nil)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	assert.Error(t, r.b.Do(ctx, func(context.Context) error { return nil }), "a slot too many")
	return s
}

// footprint is what the process holds.
type footprint struct{ Goroutines, Files, HeapKiB int }

// heapSlackKiB is a leak of one byte a call at full size.
const heapSlackKiB = 1024

func measure() footprint {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	files, _ := os.ReadDir("/dev/fd") // none on Windows, which leaves the other two
	return footprint{runtime.NumGoroutine(), len(files), int(mem.HeapAlloc >> 10)}
}

// requireReturnTo waits for the process to hold no more than it did before.
func requireReturnTo(t *testing.T, before footprint, tidy func()) {
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(20 * time.Second); ; <-poll.C {
		tidy()
		now := measure()
		if now.Goroutines <= before.Goroutines && now.Files <= before.Files && now.HeapKiB <= before.HeapKiB+heapSlackKiB {
			t.Logf("before %+v, after %+v", before, now)
			return
		}
		require.True(t, time.Now().Before(deadline), "leak: before %+v, after %+v", before, now)
	}
}
