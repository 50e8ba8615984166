package simulation

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// endlessGroup and endlessBacklog keep deferred work waiting on b until ctx ends.
func endlessGroup(ctx context.Context, _ *testing.T, b *bulkhead.Bulkhead, fn func(context.Context) error) {
	g, ctx := b.Group(ctx)
	for ctx.Err() == nil {
		g.Go(fn)
	}
	_ = g.Wait()
}

func endlessBacklog(ctx context.Context, t *testing.T, b *bulkhead.Bulkhead, fn func(context.Context) error) {
	var backlog *bulkhead.Backlog[int]
	backlog, err := bulkhead.NewBacklog(b, bulkhead.BacklogConfig[int]{
		Size: 1000, OnGiveUp: func(context.Context, int, error) {},
		Handle: func(ctx context.Context, _ int) error {
			_ = backlog.Add(context.Background(), 0) // unless it is full already
			return fn(ctx)
		},
	})
	assert.NoError(t, err)
	for range min(2*b.Stats().Limit, 900) {
		_ = backlog.Add(ctx, 0)
	}
	<-ctx.Done()
	_, _ = backlog.Shutdown(ctx)
}

// addWork gives a world its arrivals, and returns deferred work to run beside them
// that never runs out. Its items may be quicker or slower than the live calls.
// They end with result, and add their slot time to spent.
func (w *world) addWork(t *testing.T, result error, spent *atomic.Int64) func(context.Context, *bulkhead.Bulkhead) {
	const mostItemsForEachCall = 3 // which keeps the test quick
	ratio := logUniform(w.random, 0.3, 10)
	takes, work := max(times(w.mean, ratio), times(time.Second, float64(w.limit)/w.rate/mostItemsForEachCall)), endlessBacklog
	if result == nil && (w.timeout == 0 || takes < w.timeout) && w.random.IntN(2) == 0 {
		work = endlessGroup
	}
	// The first collision cannot be foreseen, so the run must be long beside the first items.
	w.extendScored(0, max(2000, int(50*ratio*float64(min(w.limit, 100)))))
	return func(ctx context.Context, b *bulkhead.Bulkhead) {
		work(ctx, t, b, func(ctx context.Context) error {
			begun := time.Now()
			err := testenv.Taking(takes)(ctx)
			spent.Add(int64(time.Since(begun)))
			return cmp.Or(err, result)
		})
	}
}

// keptBesideWork returns the share of the requests served without deferred work
// that are served beside it. A call fails whole when one of its legs is refused.
func (w *world) keptBesideWork(t *testing.T, cfg bulkhead.Config, result error) float64 {
	work := w.addWork(t, result, new(atomic.Int64))
	alone := w.play(t, cfg, errBoom, nil)
	if alone.served < float64(len(w.arrivals))/3 {
		return math.NaN() // it hardly works even so
	}
	w.beside = work
	return 1 - (1-w.play(t, cfg, errBoom, nil).served/alone.served)/float64(w.legs)
}

func TestDeferredWorkDoesNoHarm(t *testing.T) {
	checkWorlds(t, 20, 0.97, func(w *world) float64 { return w.keptBesideWork(t, bulkhead.Config{}, nil) })
}

func TestFailingItemsDoNotLockOutLiveCalls(t *testing.T) {
	checkWorlds(t, 21, 0.95, func(w *world) float64 {
		return w.keptBesideWork(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}, Adaptive: &bulkhead.AdaptiveConfig{}}, errBoom)
	})
}

// The score is the work's slot time over what it should get: a hundredth of one
// slot under any load, and a tenth of the spare slots if steady calls need under half.
func TestDeferredWorkProgresses(t *testing.T) {
	checkWorlds(t, 22, 0.9, func(w *world) float64 {
		var spent atomic.Int64
		w.beside = w.addWork(t, nil, &spent)
		w.play(t, bulkhead.Config{}, errBoom, nil)
		slots, atOnce := 0.01, w.rate*w.mean.Seconds()
		if spare := float64(w.limit) - atOnce; w.burst == 1 && w.legs == 1 && atOnce > 5 && spare > atOnce {
			slots = 0.1 * spare
		}
		return float64(spent.Load()) / float64(w.arrivals[len(w.arrivals)-1]) / slots
	})
}

func TestEveryBacklogItemEndsExactlyOnce(t *testing.T) {
	for seed := range uint64(15) {
		testenv.InBubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			cfg := bulkhead.Config{Limit: 4, PerKey: int(seed % 3), Timeout: time.Second, Breaker: &bulkhead.BreakerConfig{Cooldown: time.Second}}
			b, r := newBulkhead(cfg), rand.New(rand.NewPCG(seed, 0))
			var ends, added [200]atomic.Int64
			backlog, err := bulkhead.NewBacklog(b, bulkhead.BacklogConfig[int]{
				Size: 60, OnGiveUp: func(_ context.Context, item int, _ error) { ends[item].Add(1) },
				Handle: func(ctx context.Context, item int) error {
					err := misbehave(ctx, item)
					if err == nil {
						ends[item].Add(1)
					}
					return err
				},
			})
			require.NoError(t, err)
			for item := range added {
				time.Sleep(times(150*time.Millisecond, r.Float64()))
				for range 3 {
					_ = b.Go(t.Context(), testenv.Taking(100*time.Millisecond))
				}
				if backlog.Add(b.WithKey(t.Context(), fmt.Sprint(item%5)), item) == nil {
					added[item].Add(1)
				}
			}
			ctx, cancel := context.WithTimeout(t.Context(), times(time.Second, logUniform(r, 0.1, 10_000)))
			defer cancel()
			unfinished, _ := backlog.Shutdown(ctx)
			for _, item := range unfinished {
				ends[item].Add(1)
			}
			time.Sleep(2 * time.Hour) // for anything that might still come
			for item := range added {
				assert.Equal(t, added[item].Load(), ends[item].Load(), "item %d", item)
			}
			assert.Zero(t, b.Stats().InFlight+b.Stats().Waiting+backlog.Len())
		})
	}
}

// misbehave ends in each of the ways that a handler can.
func misbehave(ctx context.Context, item int) error {
	switch item % 12 {
	case 0:
		return errBoom
	case 1:
		panic("oops")
	case 2:
		runtime.Goexit()
	case 3:
		time.Sleep(1500 * time.Millisecond) // deaf to its context
		return nil
	}
	return testenv.Taking(time.Duration(item%7) * 20 * time.Millisecond)(ctx)
}

// There are more dead hosts than the backlog has workers.
func TestDeadKeysHoldUpNoOtherItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(bulkhead.Config{Limit: 4, PerKey: 2, Timeout: time.Second, Breaker: &bulkhead.BreakerConfig{Cooldown: time.Minute}})
		var delivered atomic.Int64
		backlog, err := bulkhead.NewBacklog(b, bulkhead.BacklogConfig[bool]{
			Size: 1000, OnGiveUp: func(context.Context, bool, error) { t.Error("given up") },
			Handle: func(_ context.Context, dead bool) error {
				if time.Sleep(time.Millisecond); dead {
					return errBoom
				}
				delivered.Add(1)
				return nil
			},
		})
		require.NoError(t, err)
		deliver := func(n int) {
			for i := range n {
				require.NoError(t, backlog.Add(b.WithKey(t.Context(), fmt.Sprint("good", i%50)), false))
				time.Sleep(100 * time.Millisecond)
			}
		}
		for i := range 300 {
			require.NoError(t, backlog.Add(b.WithKey(t.Context(), fmt.Sprint("dead", i%20)), true))
			deliver(1)
		}
		deliver(300)
		assert.Positive(t, b.Stats().OpenKeys)
		assert.EqualValues(t, 600, delivered.Load())
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		unfinished, _ := backlog.Shutdown(ended)
		assert.Len(t, unfinished, 300)
	})
}

// The outage shows either as errors, or only as callers who give up.
func TestBadItemsLeaveLiveCallsTheirTrialAfterAnOutage(t *testing.T) {
	for name, outage := range map[string]func(context.Context) error{
		"errors": func(context.Context) error { return errBoom }, "hangs": testenv.Taking(time.Hour),
	} {
		for _, itemTakes := range []time.Duration{100 * time.Millisecond, 2 * time.Second} {
			testenv.InBubble(t, fmt.Sprint(name, ", items of ", itemTakes), func(t *testing.T) {
				b := newBulkhead(bulkhead.Config{Limit: 20, Timeout: time.Minute, Breaker: &bulkhead.BreakerConfig{}})
				send := func(n int, fn func(context.Context) error) (served int) {
					for range n {
						ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
						if b.Do(ctx, fn) == nil {
							served++
						}
						cancel()
						time.Sleep(700 * time.Millisecond)
					}
					return served
				}
				send(40, outage)
				require.NotEqual(t, bulkhead.CircuitClosed, b.Stats().Circuit)
				ctx, cancel := context.WithCancel(t.Context())
				var backlog sync.WaitGroup
				backlog.Go(func() {
					endlessBacklog(ctx, t, b, func(context.Context) error { time.Sleep(itemTakes); return errBoom })
				})
				assert.Greater(t, send(100, testenv.Taking(3*time.Second)), 85)
				cancel()
				backlog.Wait()
			})
		}
	}
}

// Live calls are rare and need two slots each, and every item times out.
func TestHungItemsDoNotLowerTheAdaptiveLimit(t *testing.T) {
	w := &world{random: rand.New(rand.NewPCG(1, 1)), rate: 0.2, burst: 1, mean: 10 * time.Millisecond, sigma: 0.3, legs: 2, limit: 8, timeout: 200 * time.Millisecond}
	w.extendScored(0, 100)
	w.beside = func(ctx context.Context, b *bulkhead.Bulkhead) {
		time.Sleep(w.arrivals[0] + time.Second)
		endlessBacklog(ctx, t, b, testenv.Taking(time.Hour))
	}
	assert.GreaterOrEqual(t, w.play(t, bulkhead.Config{Adaptive: &bulkhead.AdaptiveConfig{}}, errBoom, nil).served, 95.0)
}
