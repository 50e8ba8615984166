package bulkheadredis_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

func (r *replica) standing() int { return r.Status().Standing }

// outage is a way for Redis to be away for 45 s.
type outage struct {
	hangs bool                                     // requests wait, and are not refused
	end   func(v *redistest.Virtual, snapshot any) // what has become of the data
}

var outages = map[string]outage{
	"freeze":  {true, func(*redistest.Virtual, any) {}},
	"restart": {false, func(v *redistest.Virtual, _ any) { v.Restart(); v.Do("DEL", fleetKey) }},
	"failover": {false, func(v *redistest.Virtual, snapshot any) {
		v.Restart()
		v.Do("RESTORE", fleetKey, 0, snapshot, "REPLACE")
	}},
}

// lossThrough returns the share of calls that a warmed-up fleet with default settings
// rejects from the start of the outage until the freeze after it is over.
func (o outage) lossThrough(t *testing.T, seed uint64, maxWait time.Duration, loads []float64) (loss float64) {
	const warmUp, away = 45 * time.Second, 45 * time.Second
	established(t, func(t *testing.T, v *redistest.Virtual) {
		from := time.Now().Add(warmUp)
		network := func(deliver func() (any, error)) (any, error) {
			if since := time.Since(from); since > 0 && since < away {
				if !o.hangs {
					return nil, errCut
				}
				time.Sleep(away - since)
			}
			return distant(time.Millisecond)(deliver)
		}
		var provider meter
		var offered, rejected atomic.Int64
		var traffic sync.WaitGroup
		for i, load := range loads {
			r := newReplica(t, bulkhead.Config{MaxWait: maxWait}).start(v, network, bulkheadredis.Config{Total: loadTotal})
			traffic.Go(func() {
				arrive(t.Context(), 100*seed+uint64(i), load/loadCall.Seconds(), warmUp+away+lease+timeout, func() {
					counts := time.Now().After(from)
					err := r.Do(t.Context(), func(context.Context) error { provider.serve(loadCall); return nil })
					if counts {
						offered.Add(1)
					}
					if counts && err != nil {
						rejected.Add(1)
					}
				})
			})
		}
		time.Sleep(warmUp - time.Second)
		snapshot := v.Do("DUMP", fleetKey).Val()
		time.Sleep(away)
		o.end(v, snapshot)
		traffic.Wait()
		_, peak, _ := provider.read()
		assert.LessOrEqual(t, peak, loadTotal)
		loss = float64(rejected.Load()) / float64(offered.Load())
	})
	return loss
}

// spread divides a mean concurrency among replicas: the first gets part of it, or an even share for 0.
func spread(load float64, replicas int, part float64) []float64 {
	if part == 0 {
		part = 1 / float64(replicas)
	}
	loads := []float64{load * part}
	for range replicas - 1 {
		loads = append(loads, load*(1-part)/float64(replicas-1))
	}
	return loads
}

func TestLightLoadRidesOutAnOutage(t *testing.T) {
	t.Parallel()
	for name, o := range outages {
		for shape, loads := range map[string][]float64{"even": spread(6, 3, 0), "skewed": spread(6, 3, 0.8)} {
			t.Run(name+", "+shape, func(t *testing.T) { assert.Less(t, o.lossThrough(t, 0, 0, loads), 0.02) })
		}
	}
}

func TestMeasureOutages(t *testing.T) {
	skipUnlessMeasuring(t)
	for _, tt := range []struct {
		replicas   int
		load, part float64
	}{{3, 6, 0}, {3, 6, 0.7}, {6, 6, 0}, {12, 6, 0}, {12, 20, 0}, {12, 20, 0.7}} {
		for _, maxWait := range []time.Duration{0, loadMaxWait} {
			t.Run(fmt.Sprintf("%d replicas, load %v, skew %v, MaxWait %v", tt.replicas, tt.load, tt.part, maxWait), func(t *testing.T) {
				for name, o := range outages {
					var sum, worst float64
					for seed := range uint64(3) {
						loss := o.lossThrough(t, *firstSeed+seed, maxWait, spread(tt.load, tt.replicas, tt.part))
						sum, worst = sum+loss, max(worst, loss)
					}
					t.Logf("%s: mean %.2f%%, worst %.2f%%", name, 100*sum/3, 100*worst)
				}
			})
		}
	}
}

func TestStandingSharesFollowDemand(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := join(t, v, bulkheadredis.Config{Total: 40}), join(t, v, bulkheadredis.Config{Total: 40})
		for _, busy := range []struct{ r, other *replica }{{a, b}, {b, a}} {
			stop := busy.r.press(9, briefly)
			time.Sleep(2 * grace)
			assert.GreaterOrEqual(t, busy.r.standing(), 18)
			assert.Equal(t, 20-busy.r.standing(), busy.other.standing())
			assert.Positive(t, busy.other.standing())
			stop()
		}
	})
}

func TestReplicaInTouchGivesUpItsStandingShareToOneInNeed(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		idle := join(t, v, bulkheadredis.Config{Total: 20})
		time.Sleep(grace)
		require.Equal(t, 10, idle.standing())
		busy := greedy(t, v, bulkheadredis.Config{Total: 20})
		await(t, 3*renewal, func() bool { return busy.share() == 20 })
	})
}

func TestStandingShareIsEarnedByStayingUp(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := join(t, v, bulkheadredis.Config{Total: 10})
		assert.GreaterOrEqual(t, await(t, grace/2+renewal, func() bool { return r.standing() == 5 }), grace/2)
	})
}

func TestLostReplicasStandingShareReturnsAfterGracePlusTimeout(t *testing.T) {
	type loss = func(v *redistest.Virtual, snapshot any)
	for name, lose := range map[string]loss{
		"with the ledger intact": outages["freeze"].end,
		"after a flush":          func(v *redistest.Virtual, _ any) { v.Do("DEL", fleetKey) },
		"after an old snapshot":  outages["failover"].end,
		"after a failover":       func(v *redistest.Virtual, _ any) { v.FailOver() },
	} {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				cfg := bulkheadredis.Config{Total: 20}
				snapshot := v.Do("DUMP", fleetKey).Val()
				lost, heir := greedy(t, v, cfg), greedy(t, v, cfg)
				time.Sleep(grace + renewal/2)
				kept := lost.standing()
				require.InDelta(t, 5, kept, 1)
				require.Equal(t, 10-kept, heir.standing())

				lost.cut.Store(true)
				lose(v, snapshot)
				start := time.Now()
				await(t, lease+timeout+3*renewal, func() bool { return heir.share() > 10 })
				assert.Equal(t, 20-kept, heir.share())
				assert.Equal(t, 10-kept, heir.standing())
				await(t, grace, func() bool { return heir.share() != 20-kept })
				assert.InDelta(t, grace+timeout+renewal, time.Since(start), float64(2*renewal))
				await(t, lease, func() bool { return heir.share() == 20 })
			})
		})
	}
}

func TestVanishedKeyIsNeverTakenForAFirstStart(t *testing.T) {
	for _, holdersGrace := range []time.Duration{0, bulkheadredis.NoGrace} {
		established(t, func(t *testing.T, v *redistest.Virtual) {
			cfg := bulkheadredis.Config{Total: 50, Grace: holdersGrace}
			var provider meter
			unheard := join(t, v, cfg)
			unheard.press(50, func() { provider.serve(timeout) })
			time.Sleep(grace + timeout/2 + 2*time.Second) // so that calls begin just before the lease lapses
			unheard.cut.Store(true)
			v.Do("DEL", fleetKey)
			newcomer := join(t, v, cfg)
			newcomer.press(50, func() { provider.serve(timeout) })
			await(t, 2*grace, func() bool { return newcomer.share() == 50 })
			_, peak, _ := provider.read()
			assert.Equal(t, 50, peak)
		})
	}
}

func TestSetAsideCoversTheLongestGraceInTheFleet(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		patient := join(t, v, bulkheadredis.Config{Total: 10, Grace: 5 * grace})
		heir := join(t, v, bulkheadredis.Config{Total: 10})
		time.Sleep(3*grace + renewal/2)
		require.Positive(t, patient.standing())
		patient.cut.Store(true)
		v.Do("DEL", fleetKey)
		heir.press(10, briefly)
		assert.GreaterOrEqual(t, await(t, 6*grace, func() bool { return heir.share() == 10 }), 5*grace+timeout)
	})
}

func TestFleetHasStandingSharesOnlyWhileEveryReplicaHasAGrace(t *testing.T) {
	for _, released := range []bool{false, true} {
		t.Run(fmt.Sprint("released: ", released), func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				r := join(t, v, bulkheadredis.Config{Total: 10})
				await(t, grace, func() bool { return r.standing() == 5 })
				without := newReplica(t, bulkhead.Config{})
				without.released = released
				without.start(v, redistest.Perfect, bulkheadredis.Config{Total: 10, Grace: bulkheadredis.NoGrace})
				await(t, 2*renewal, func() bool { return r.standing() == 0 })
				time.Sleep(grace)
				assert.Zero(t, r.standing()+without.standing())
				require.NoError(t, without.Leave(t.Context()))
				await(t, 2*renewal, func() bool { return r.standing() == 5 })
			})
		})
	}
}

func TestFirstReleaseRespectsStandingShares(t *testing.T) {
	for _, flush := range []bool{false, true} {
		t.Run(fmt.Sprint("flush: ", flush), func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				cfg := bulkheadredis.Config{Total: 10}
				lost := join(t, v, cfg)
				await(t, grace, func() bool { return lost.standing() == 5 })
				lost.cut.Store(true)
				if flush {
					v.Do("DEL", fleetKey)
				}
				start := time.Now()
				require.NoError(t, join(t, v, cfg).Leave(t.Context()))
				old := newReplica(t, bulkhead.Config{})
				old.released = true
				old.start(v, redistest.Perfect, cfg).press(10, briefly)
				await(t, 2*grace, func() bool { return old.share() > 5 })
				assert.InDelta(t, grace+timeout, time.Since(start), float64(2*renewal))
			})
		})
	}
}
