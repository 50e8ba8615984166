package soak_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

const batchSize = 20

// TestEveryPolicyAtOnce mixes keys that fail, groups and silent streams on one
// bulkhead, whose limit and other settings keep changing.
func TestEveryPolicyAtOnce(t *testing.T) {
	n := uint64(size(t)) / 2
	var keyTrips, idleTimeouts, batches atomic.Int64
	r := newReferee(bulkhead.Config{
		Timeout: time.Minute, IdleTimeout: 2 * time.Millisecond, MaxWait: 20 * time.Millisecond, MaxQueue: callers, PerKey: 4,
		Breaker: &bulkhead.BreakerConfig{Cooldown: 20 * time.Millisecond, OnChange: func(c bulkhead.CircuitChange) {
			if c.Key != "" && c.To == bulkhead.CircuitOpen {
				keyTrips.Add(1)
			}
		}},
	})
	errDown := errors.New("down")
	work := func(err error) func(context.Context) error {
		return func(ctx context.Context) error {
			defer r.enter(ctx, t, resizeEvery)()
			return err
		}
	}
	silentStream := func(ctx context.Context) error {
		p, err := r.b.Acquire(ctx)
		if err != nil {
			return err
		}
		leave := r.enter(ctx, t, resizeEvery)
		err = p.Await(func() error { <-p.Context().Done(); return p.Context().Err() })
		leave()
		p.Release(err)
		assert.ErrorContains(t, err, "idle timeout")
		idleTimeouts.Add(1)
		return err
	}
	batch := func(ctx context.Context) error {
		r.attempts.Add(batchSize - 1)
		group, _ := r.b.Group(ctx)
		for range batchSize {
			group.Go(work(nil))
		}
		batches.Add(1)
		err := group.Wait()
		assert.NoError(t, err)
		return err
	}
	before := measure()
	before.HeapKiB += 3 << 10 // the most that a bulkhead remembers of its keys

	var wg sync.WaitGroup
	for caller := range uint64(callers) {
		rng := rand.New(rand.NewPCG(3, caller))
		wg.Go(func() {
			for r.ran.Load() < n && r.attempts.Load() < 1000*n && !t.Failed() {
				key, err := strconv.Itoa(rng.IntN(1_000_000)), error(nil)
				call := func(ctx context.Context) error { return r.b.Do(r.b.WithKey(ctx, key), work(err)) }
				switch kind := rng.IntN(200); {
				case kind == 0:
					call = batch
				case kind < 3:
					call = silentStream
				case kind < 5:
					err = errDown // a key that fails once
				case kind < 25:
					key, err = "dead"+strconv.Itoa(kind%3), errDown
				}
				_ = r.attempt(context.Background(), call) // the referee counts the error
			}
		})
	}
	wg.Wait()

	assert.Positive(t, keyTrips.Load()*idleTimeouts.Load()*batches.Load(), "each kind occurred")
	require.NoError(t, r.b.Update(func(c *bulkhead.Config) { c.Breaker, c.PerKey = nil, 0 }))
	requireReturnTo(t, before, func() {})
	bulkheadtest.VerifyIdle(t, r.b)
	assert.EqualValues(t, idleTimeouts.Load(), r.verify(t).TimedOut)
}
