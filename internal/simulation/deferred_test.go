package simulation

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// endlessWork keeps deferred work waiting on b until ctx ends, and then returns.
type endlessWork func(ctx context.Context, t *testing.T, b *bulkhead.Bulkhead, fn func(context.Context) error)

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
		Size: bulkhead.MaxLimit, OnGiveUp: func(context.Context, int, error) {},
		Handle: func(ctx context.Context, _ int) error { _ = backlog.Add(context.Background(), 0); return fn(ctx) },
	})
	assert.NoError(t, err)
	for range 2 * b.Stats().Limit {
		assert.NoError(t, backlog.Add(ctx, 0))
	}
	<-ctx.Done()
	_, _ = backlog.Shutdown(ctx)
}

// Deferred work costs live calls about 1%, at any load, and with items that are
// quicker or slower than they are. The work still gets done. One world can lose
// more, when its run ends soon after a record burst.
func TestDeferredWorkDoesNoHarmAndProgresses(t *testing.T) {
	var kept, worlds float64
	forEachSeed(t, 8, func(t *testing.T, seed uint64) {
		w := drawTraffic(seed)
		cfg := bulkhead.Config{Limit: w.slotsAtLoad(w.between(0.1, 1.2)), Timeout: bulkhead.NoTimeout}
		if w.random.IntN(4) == 0 {
			cfg.MaxWait = w.mean
		}
		ratio := w.between(0.3, 10)
		itemTakes := time.Duration(ratio * float64(w.mean))
		// The first collision cannot be foreseen, so the run must be long beside the first items.
		calls := max(4000, int(50*ratio*float64(min(cfg.Limit, 100))))
		work := []endlessWork{endlessGroup, endlessBacklog}[seed%2]
		arrivals := w.arrivals(calls, 0)

		var alone, beside int
		var items atomic.Int64
		synctest.Test(t, func(*testing.T) { alone = play(newBulkhead(cfg), arrivals) })
		synctest.Test(t, func(t *testing.T) {
			b := newBulkhead(cfg)
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				defer cancel()
				beside = play(b, arrivals)
			}()
			work(ctx, t, b, func(ctx context.Context) error { items.Add(1); return testenv.Taking(itemTakes)(ctx) })
		})

		// The work done is measured against the slot time that live calls left unused.
		slotTime := float64(cfg.Limit) * arrivals[calls-1].at.Seconds()
		used := float64(items.Load()) * itemTakes.Seconds() / (slotTime - float64(alone)*w.mean.Seconds())
		world := fmt.Sprintf("%v, limit %d, MaxWait %v, items of %v", w, cfg.Limit, cfg.MaxWait, itemTakes)
		t.Logf("%s: %.1f%% of live calls served alone, %.1f%% of those beside %d items in %.0f%% of the spare slot time",
			world, 100*float64(alone)/float64(calls), 100*float64(beside)/float64(alone), items.Load(), 100*used)
		assert.GreaterOrEqual(t, float64(beside), 0.97*float64(alone), world)
		kept, worlds = kept+float64(beside)/float64(alone), worlds+1
		require.GreaterOrEqual(t, items.Load(), int64(3), world)
		if alone == calls && cfg.MaxWait == 0 {
			assert.Greater(t, used, 0.1, world)
		}
	})
	t.Logf("on average, %.2f%% of the live calls were kept", 100*kept/worlds)
	assert.GreaterOrEqual(t, kept/worlds, 0.985)
}
