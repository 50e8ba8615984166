package soak_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// throng sends n goroutines at a full bulkhead whose queue holds half of them,
// and opens it once every one is waiting or has been turned away.
func throng(t *testing.T, n int) *referee {
	r := newReferee(bulkhead.Config{Timeout: time.Minute, MaxWait: 5 * time.Minute, MaxQueue: n / 2})
	var wg sync.WaitGroup
	defer wg.Wait()
	start, open := make(chan struct{}), make(chan struct{})
	defer close(open)
	rng := rand.New(rand.NewPCG(2, 0))
	for range n {
		fate := rng.IntN(100)
		wg.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			if fate < 20 { // its cancellation races with the slots that are handed out
				wg.Go(func() { <-open; cancel() })
			}
			<-start
			_ = r.attempt(ctx, func(ctx context.Context) error { // the referee counts the error
				return r.b.Do(ctx, func(ctx context.Context) error {
					defer r.enter(ctx, t, 100)()
					<-open
					runtime.Gosched()
					if fate >= 95 {
						panic(errInjected)
					}
					return ctx.Err()
				})
			})
		})
	}
	close(start)
	require.Eventually(t, func() bool {
		s := r.b.Stats()
		return s.InFlight+s.Waiting+int(s.Rejected) == n
	}, time.Minute, time.Millisecond)
	assert.Equal(t, n/2, r.b.Stats().Waiting)
	return r
}

func TestThrongOfGoroutines(t *testing.T) {
	n := size(t) / 10
	throng(t, n) // the runtime keeps what it allocates for goroutines and timers
	before := measure()

	r := throng(t, n)
	requireReturnTo(t, before, func() {})
	bulkheadtest.VerifyIdle(t, r.b)
	s := r.verify(t)
	assert.EqualValues(t, n-n/2-limits[0], s.RejectedBy[bulkhead.ReasonQueueFull])
}
