package bulkheadredis_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

func TestReplicaThatCannotRenewRejectsAndFallsBack(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		var log strings.Builder
		r := join(t, v, bulkheadredis.Config{Total: 10, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		call := func() string {
			answer, err := bulkhead.Call(t.Context(), r.Bulkhead,
				func(context.Context) (string, error) { return "called", nil },
				func(_ context.Context, cause error) (string, error) { return cause.Error(), nil })
			require.NoError(t, err)
			return answer
		}
		synctest.Wait()
		r.cut.Store(true)
		time.Sleep(lease*9/10 - 1)
		assert.Equal(t, "called", call())
		time.Sleep(time.Nanosecond)
		assert.Contains(t, call(), "no lease")

		r.cut.Store(false)
		await(t, 2*renewal, func() bool { return call() == "called" })
		require.NoError(t, r.Leave(t.Context()))
		assert.Regexp(t, `^.*WARN.*cannot renew the lease.*connection cut.*fleet=provider\n.*INFO.*renewed again.*\n$`, log.String())
	})
}

func TestSlowReplyDoesNotStretchTheLease(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		join(t, v, bulkheadredis.Config{Total: 10})
		r, sent := newReplica(t, bulkhead.Config{}), time.Now()
		require.NoError(t, r.tryJoin(t.Context(), v, func(deliver func() (any, error)) (any, error) {
			defer r.cut.Store(true)
			defer time.Sleep(lease / 2)
			return deliver()
		}, bulkheadredis.Config{Total: 10}))
		require.Positive(t, r.share())
		time.Sleep(time.Until(sent.Add(lease * 9 / 10)))
		assert.Zero(t, r.share())
	})
}

func TestOneHungRequestDoesNotCostTheLease(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		var hang atomic.Bool
		r := newReplica(t, bulkhead.Config{})
		require.NoError(t, r.tryJoin(t.Context(), v, func(deliver func() (any, error)) (any, error) {
			if hang.Swap(false) {
				<-t.Context().Done()
			}
			return deliver()
		}, bulkheadredis.Config{Total: 10}))
		hang.Store(true)
		r.press(1, briefly)
		time.Sleep(2 * lease)
		assert.Zero(t, r.Stats().Rejected)
	})
}

func TestReplayedReplyDoesNotExtendTheLease(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		join(t, v, bulkheadredis.Config{Total: 10})
		var first any
		r := newReplica(t, bulkhead.Config{})
		require.NoError(t, r.tryJoin(t.Context(), v, func(deliver func() (any, error)) (_ any, err error) {
			if first == nil {
				first, err = deliver()
			}
			return first, err
		}, bulkheadredis.Config{Total: 10}))
		require.Positive(t, r.share())
		time.Sleep(lease)
		assert.Zero(t, r.share())
	})
}

func TestDeadReplicasSlotsReturnAfterLeasePlusTimeout(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		dead, heir := join(t, v, bulkheadredis.Config{Total: 4}), join(t, v, bulkheadredis.Config{Total: 4})
		dead.hold(4)
		dead.cut.Store(true)
		heir.press(4, briefly)
		took := await(t, lease+timeout+2*renewal, func() bool { return heir.share() > 0 })
		assert.GreaterOrEqual(t, took, lease+timeout-renewal)
		assert.Equal(t, 4, heir.share())
	})
}

func TestFloorServesThroughAnOutage(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		cfg := bulkheadredis.Config{Total: 10, Floor: 2, MaxReplicas: 3}
		lost, greedy := join(t, v, cfg), join(t, v, cfg)
		lost.cut.Store(true)
		greedy.press(20, briefly)
		time.Sleep(3 * (lease + timeout))
		assert.Equal(t, 2, lost.share())
		assert.Equal(t, 2+4, greedy.share(), "its floor, and all that is not set aside")
	})
}

func TestReplicaBeyondMaxReplicasHasNoFloorUntilOneIsFree(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		cfg := bulkheadredis.Config{Total: 4, Floor: 2, MaxReplicas: 2}
		first, _, extra := join(t, v, cfg), join(t, v, cfg), join(t, v, cfg)
		time.Sleep(lease)
		assert.Zero(t, extra.share())
		require.NoError(t, first.Leave(t.Context()))
		await(t, lease/2, func() bool { return extra.share() == 2 })
	})
}

func TestFirstFloorWaitsForOthersToMakeRoom(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		release := join(t, v, bulkheadredis.Config{Total: 4}).hold(4)
		r := join(t, v, bulkheadredis.Config{Total: 4, Floor: 1, MaxReplicas: 2})
		time.Sleep(lease)
		assert.Zero(t, r.share())
		release()
		await(t, lease/2, func() bool { return r.share() > 0 })
	})
}

func TestNothingIsGrantedAfterStateIsLost(t *testing.T) {
	for name, tt := range map[string]struct {
		rollBack bool
		lose     func(*redistest.Virtual)
	}{
		"flush":                   {false, func(*redistest.Virtual) {}},
		"restart":                 {false, func(v *redistest.Virtual) { v.Restart() }},
		"restart from a snapshot": {true, func(v *redistest.Virtual) { v.Restart() }},
		"failover to a laggard":   {true, func(v *redistest.Virtual) { v.FailOver() }},
	} {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				var log strings.Builder
				cfg := bulkheadredis.Config{Total: 10, Grace: bulkheadredis.NoGrace}
				logged := cfg
				logged.Logger = slog.New(slog.NewTextHandler(&log, nil))
				holder := join(t, v, logged)
				snapshot := v.Do("DUMP", fleetKey).Val()
				unheard := join(t, v, cfg)
				holder.press(20, briefly)
				unheard.press(20, briefly)
				await(t, lease, func() bool { return holder.share() == 5 && unheard.share() == 5 })
				synctest.Wait()

				unheard.cut.Store(true)
				v.Do("DEL", fleetKey)
				if tt.rollBack {
					v.Do("RESTORE", fleetKey, 0, snapshot)
				}
				tt.lose(v)
				took := await(t, lease+timeout+3*renewal, func() bool { return holder.share() != 5 })
				assert.GreaterOrEqual(t, took, lease+timeout)
				await(t, 2*renewal, func() bool { return holder.share() == 10 })
				require.NoError(t, holder.Leave(t.Context()))
				assert.Equal(t, 1, strings.Count(log.String(), "shares are frozen"))
			})
		})
	}
}

func TestFreezeCoversTheLongestTimeoutInTheFleet(t *testing.T) {
	for name, lose := range map[string]func(*redistest.Virtual){
		"flush":    func(v *redistest.Virtual) { v.Do("DEL", fleetKey) },
		"failover": func(v *redistest.Virtual) { v.FailOver() },
	} {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				cfg := bulkheadredis.Config{Total: 10}
				slow := newReplica(t, bulkhead.Config{Timeout: time.Minute})
				require.NoError(t, slow.tryJoin(t.Context(), v, redistest.Perfect, cfg))
				join(t, v, cfg)
				synctest.Wait()
				slow.cut.Store(true)
				lose(v)
				start := time.Now()
				join(t, v, cfg)
				assert.GreaterOrEqual(t, time.Since(start), lease+time.Minute)
			})
		})
	}
}
