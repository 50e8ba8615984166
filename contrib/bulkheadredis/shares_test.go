package bulkheadredis_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

func distant(oneWay time.Duration) redistest.Network {
	return func(deliver func() (any, error)) (any, error) {
		time.Sleep(oneWay)
		defer time.Sleep(oneWay)
		return deliver()
	}
}

func TestCallWithLocalSlotNeverWaitsOnRedis(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := newReplica(t, bulkhead.Config{})
		require.NoError(t, r.tryJoin(t.Context(), v, distant(100*time.Millisecond), bulkheadredis.Config{Total: 10}))
		start, before := time.Now(), r.requests.Load()
		for range 1000 {
			require.NoError(t, r.Do(t.Context(), func(context.Context) error { return nil }))
		}
		assert.Zero(t, time.Since(start))
		assert.LessOrEqual(t, r.requests.Load(), before+1, "only the renewal that follows Join")
	})
}

func TestBurstGetsSlotsWithinARoundTrip(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := newReplica(t, bulkhead.Config{MaxWait: 10 * time.Millisecond})
		require.NoError(t, r.tryJoin(t.Context(), v, distant(time.Millisecond), bulkheadredis.Config{Total: 20}))
		time.Sleep(renewal / 2)
		require.Less(t, r.share(), 20)
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { assert.NoError(t, r.Do(t.Context(), func(context.Context) error { briefly(); return nil })) })
		}
		calls.Wait()
	})
}

func TestSharesFollowDemand(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := join(t, v, bulkheadredis.Config{Total: 10}), join(t, v, bulkheadredis.Config{Total: 10})
		stop := a.press(20, briefly)
		await(t, 3*renewal, func() bool { return a.share() == 10 && b.share() == 0 })
		b.press(20, briefly)
		await(t, 3*renewal, func() bool { return a.share() == 5 && b.share() == 5 })
		stop()
		await(t, 2*lease, func() bool { return a.share() == 0 && b.share() == 10 })
	})
}

func TestShareStaysWithinTheBulkheadsOwnLimit(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := join(t, v, bulkheadredis.Config{Total: 10}), join(t, v, bulkheadredis.Config{Total: 10})
		require.NoError(t, a.SetLimit(2))
		a.press(20, briefly)
		b.press(20, briefly)
		await(t, lease, func() bool { return a.share() == 2 && b.share() == 8 })
	})
}

func TestRejectionsForOtherReasonsAreNotDemand(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := join(t, v, bulkheadredis.Config{Total: 10}), join(t, v, bulkheadredis.Config{Total: 10})
		a.ForceCircuitOpen()
		a.press(20, briefly)
		b.press(20, briefly)
		await(t, lease, func() bool { return b.share() == 10 })
	})
}

func TestSlotMovesOnlyOnceItIsDrained(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := join(t, v, bulkheadredis.Config{Total: 4}), join(t, v, bulkheadredis.Config{Total: 4})
		release := a.hold(4)
		b.press(4, briefly)
		time.Sleep(2 * (lease + timeout)) // even calls that ignore their timeout count
		assert.Less(t, a.share(), 4)
		assert.Zero(t, b.Stats().Admitted)
		release()
		await(t, 2*renewal, func() bool { return b.share() > 0 })
	})
}

func TestRareCallerIsServedWhileOthersAreGreedy(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		cfg := bulkheadredis.Config{Total: 2}
		for range 3 {
			join(t, v, cfg).press(2, briefly)
		}
		rare := join(t, v, cfg)
		for range 60 {
			time.Sleep(1300 * time.Millisecond)
			_ = rare.Do(t.Context(), func(context.Context) error { return nil })
		}
		assert.GreaterOrEqual(t, rare.Stats().Admitted, uint64(6))
	})
}

func TestLowestLiveTotalWins(t *testing.T) {
	for name, tt := range map[string]struct {
		end   func(*replica)
		bound time.Duration
	}{
		"until its replica leaves": {func(r *replica) { require.NoError(r.t, r.Leave(r.t.Context())) }, 2 * renewal},
		"until its replica dies":   {func(r *replica) { r.cut.Store(true) }, lease + timeout + 2*renewal},
	} {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				high := join(t, v, bulkheadredis.Config{Total: 10})
				high.press(20, briefly)
				await(t, lease, func() bool { return high.share() == 10 })
				low := join(t, v, bulkheadredis.Config{Total: 4})
				assert.Zero(t, low.share())
				time.Sleep(lease)
				assert.Equal(t, 4, high.share())
				tt.end(low)
				await(t, tt.bound, func() bool { return high.share() == 10 })
			})
		})
	}
}

// The load of the headline figures: a mean concurrency of 20 on 12 replicas, under a total of 50.
const (
	loadReplicas = 12
	loadTotal    = 50
	loadRate     = 100.0
	loadCall     = 200 * time.Millisecond
	loadMaxWait  = 50 * time.Millisecond
)

var loadShapes = map[string]func(replica int) (rate float64){
	"even": func(int) float64 { return loadRate / loadReplicas },
	"skewed": func(replica int) float64 {
		if replica == 0 {
			return 0.7 * loadRate
		}
		return 0.3 * loadRate / (loadReplicas - 1)
	},
}

// arrive makes calls at random times, on a schedule that does not wait for them.
func arrive(ctx context.Context, seed uint64, rate float64, span time.Duration, call func()) {
	var calls sync.WaitGroup
	defer calls.Wait()
	random, start := rand.New(rand.NewPCG(seed, 1)), time.Now()
	for at := 0.0; ; calls.Go(call) {
		if at += random.ExpFloat64() / rate; at > span.Seconds() || ctx.Err() != nil {
			return
		}
		time.Sleep(time.Until(start.Add(time.Duration(at * float64(time.Second)))))
	}
}

func TestFleetRejectsFewCalls(t *testing.T) {
	for name, tt := range map[string]struct {
		replicas int
		rateOf   func(int) float64
		maxWait  time.Duration
		under    float64
	}{
		"even":                {loadReplicas, loadShapes["even"], loadMaxWait, 0.01},
		"skewed":              {loadReplicas, loadShapes["skewed"], loadMaxWait, 0.01},
		"even, fail-fast":     {loadReplicas, loadShapes["even"], 0, 0.06},
		"skewed, fail-fast":   {loadReplicas, loadShapes["skewed"], 0, 0.06},
		"many quiet replicas": {200, func(int) float64 { return loadRate / 200 }, loadMaxWait, 0.01},
	} {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				const span = 30 * time.Second
				var provider meter
				var replicas []*replica
				for range tt.replicas {
					r := newReplica(t, bulkhead.Config{MaxWait: tt.maxWait})
					require.NoError(t, r.tryJoin(t.Context(), v, distant(time.Millisecond), bulkheadredis.Config{Total: loadTotal}))
					replicas = append(replicas, r)
				}
				if tt.replicas == loadReplicas {
					time.Sleep(grace / 2) // so that they have standing shares
				}
				var load sync.WaitGroup
				for i, r := range replicas {
					load.Go(func() {
						arrive(t.Context(), *firstSeed+uint64(i), tt.rateOf(i), span, func() {
							_ = r.Do(t.Context(), func(context.Context) error { provider.serve(loadCall); return nil })
						})
					})
				}
				load.Wait()
				rejected := 0
				for _, r := range replicas {
					rejected += int(r.Stats().Rejected)
				}
				_, peak, served := provider.read()
				t.Logf("rejected %d of %d, peak %d", rejected, rejected+served, peak)
				assert.LessOrEqual(t, peak, loadTotal)
				assert.InEpsilon(t, span.Seconds()*loadRate, rejected+served, 0.1)
				assert.Less(t, float64(rejected)/float64(rejected+served), tt.under)
			})
		})
	}
}
