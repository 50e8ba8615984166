package arena

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

var (
	errTooMany  = fmt.Errorf("status 429: %w", bulkhead.ErrOverloaded)
	errInternal = errors.New("status 500")
)

// server answers a call that reaches it at now.
type server func(ctx context.Context, now float64, c call) error

func take(ctx context.Context, seconds float64) error { return testenv.Taking(duration(seconds))(ctx) }

// unlimited does each call's work at once, whatever the load.
func unlimited() server {
	return func(ctx context.Context, _ float64, c call) error {
		err := take(ctx, c.work)
		if err == nil && c.fails {
			return errInternal
		}
		return err
	}
}

// What a queueing server does with a call whose caller has left.
const finishesAbandoned, dropsAbandoned = false, true

// queueing gives each call, in turn, to the worker that is free first. While it
// has no workers, calls hang.
func queueing(workers curve, drops bool) func() server {
	return func() server {
		var mu sync.Mutex
		busyTill := make([]float64, int(workers(0)))
		return func(ctx context.Context, now float64, c call) error {
			done := now + 2*c.patience
			mu.Lock()
			if up := busyTill[:int(math.Ceil(workers(now)))]; len(up) > 0 {
				worker := &up[slices.Index(up, slices.Min(up))]
				start := max(now, *worker)
				done = start + c.work
				if *worker = done; drops {
					*worker = max(start, min(done, c.at+c.patience))
				}
			}
			mu.Unlock()
			return take(ctx, done-now)
		}
	}
}

// thrashing serves fewer calls the more it has: past best at once, each is
// slower by a power of the excess.
func thrashing(best, power float64) func() server {
	const stages = 3 // so that a call feels changes in the load
	return func() server {
		var running atomic.Int64
		return func(ctx context.Context, _ float64, c call) error {
			running.Add(1)
			defer running.Add(-1)
			for range stages {
				if err := take(ctx, c.work/stages*math.Pow(max(float64(running.Load())/best, 1), power)); err != nil {
					return err
				}
			}
			return nil
		}
	}
}

// provider refuses the calls that are over its cap on concurrent calls, or over
// its quota for each second.
func provider(atOnce, perSecond float64) func() server {
	const refusalTakes = 0.002
	return func() server {
		var mu sync.Mutex
		running, used := 0.0, map[int]float64{}
		return func(ctx context.Context, now float64, c call) error {
			mu.Lock()
			accepted := running < atOnce && used[int(now)] < perSecond
			if accepted {
				running++
				used[int(now)]++
			}
			mu.Unlock()
			if !accepted {
				return errors.Join(errTooMany, take(ctx, refusalTakes))
			}
			err := take(ctx, c.work)
			mu.Lock()
			defer mu.Unlock()
			running--
			return err
		}
	}
}
