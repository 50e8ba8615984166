package bulkheadredis_test

import (
	"context"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

func TestStatusFollowsTheLeaseThroughAnOutage(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := join(t, v, bulkheadredis.Config{Total: 20, Floor: 2, MaxReplicas: 2})
		r.hold(14)
		time.Sleep(grace + renewal/2)
		want := bulkheadredis.Status{Ready: true, Share: 16, Standing: 2 + 8, Total: 20, Held: 16, Running: 14}
		want.Renewed = r.Status().Renewed
		assert.WithinDuration(t, time.Now(), want.Renewed, renewal)
		assert.Equal(t, want, r.Status())

		r.cut.Store(true)
		want.Err = errCut
		for _, step := range []struct {
			age             time.Duration
			share, standing int
		}{{lease * 8 / 10, 16, 10}, {lease*9/10 - 1, 10, 10}, {grace*9/10 - 1, 10, 10}, {grace * 9 / 10, 2, 2}} {
			time.Sleep(time.Until(want.Renewed.Add(step.age)))
			want.Share, want.Standing = step.share, step.standing
			assert.Equal(t, want, r.Status())
			assert.Equal(t, step.share, r.share())
		}

		r.cut.Store(false)
		await(t, 2*renewal, func() bool { return r.Status().Err == nil })
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.Error(t, r.Leave(ctx))
		assert.False(t, r.Status().Ready)
	})
}

func TestSetTotalMovesTheCeiling(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		cfg := bulkheadredis.Config{Total: 20, Floor: 1, MaxReplicas: 2}
		a, b := greedy(t, v, cfg), greedy(t, v, cfg)
		time.Sleep(grace)
		split := func(each int) func() bool { return func() bool { return a.share() == each && b.share() == each } }

		require.NoError(t, a.SetTotal(6))
		await(t, 3*renewal, split(3))
		assert.Equal(t, 6, b.Status().Total)
		assert.LessOrEqual(t, a.standing()+b.standing(), 2+2, "the floors, and half of the rest")

		require.NoError(t, a.SetTotal(30))
		await(t, lease, split(10))
		require.NoError(t, b.SetTotal(30))
		await(t, lease, split(15))

		require.ErrorContains(t, a.SetTotal(0), "must be at least 1")
		require.ErrorContains(t, a.SetTotal(1), "the floors of 2 replicas must not exceed Total (1)")
		time.Sleep(lease)
		assert.True(t, split(15)())
		require.NoError(t, a.Leave(t.Context()))
		assert.ErrorContains(t, a.SetTotal(9), "has left")
	})
}

func TestLedgerNamesItsReplicas(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		const odd = "pod \"7\"\r\n\x00]] é/%s"
		join(t, v, bulkheadredis.Config{Total: 4, Replica: odd})
		join(t, v, bulkheadredis.Config{Total: 4})
		var names []string
		for _, value := range v.Do("HVALS", fleetKey).Val().([]any) {
			var record struct{ Name string }
			if json.Unmarshal([]byte(value.(string)), &record) == nil && record.Name != "" {
				names = append(names, record.Name)
			}
		}
		host, err := os.Hostname()
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{odd, host}, names)
	})
}

func TestLeaveKeepsSlotsUntilTheirCallsEnd(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		leaver, heir := join(t, v, bulkheadredis.Config{Total: 4}), join(t, v, bulkheadredis.Config{Total: 4})
		release := leaver.hold(3)
		heir.press(4, briefly)
		ctx, cancel := context.WithTimeout(t.Context(), 2*(lease+timeout))
		defer cancel()
		require.ErrorIs(t, leaver.Leave(ctx), context.DeadlineExceeded)
		assert.Equal(t, 1, heir.share())

		release()
		require.NoError(t, leaver.Leave(t.Context()))
		await(t, renewal, func() bool { return heir.share() == 4 })
	})
}

func TestLeaveGivesUpIdleSlotsAtOnce(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		leaver := join(t, v, bulkheadredis.Config{Total: 10})
		leaver.hold(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, leaver.Leave(ctx), context.DeadlineExceeded)
		require.NoError(t, leaver.SetLimit(9))
		assert.Zero(t, leaver.share(), "even SetLimit admits nothing while it drains")
		heir := join(t, v, bulkheadredis.Config{Total: 10})
		heir.press(10, briefly)
		await(t, 2*renewal, func() bool { return heir.share() == 9 })
	})
}

func TestBulkheadAdmitsNothingAfterLeaveUntilTold(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := join(t, v, bulkheadredis.Config{Total: 4, Floor: 1, MaxReplicas: 2})
		require.NoError(t, r.Leave(t.Context()))
		_, err := r.Acquire(t.Context())
		require.EqualError(t, err, "bulkhead dep: disabled (limit 0)")

		require.NoError(t, r.SetLimit(9))
		require.NoError(t, r.Leave(t.Context()))
		assert.Equal(t, 9, r.share())
		require.NoError(t, r.tryJoin(t.Context(), v, redistest.Perfect, bulkheadredis.Config{Total: 4}))
		r.hold(4)
	})
}

func TestLeaveReportsThatRedisWasNotTold(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := join(t, v, bulkheadredis.Config{Total: 4})
		r.cut.Store(true)
		assert.ErrorIs(t, r.Leave(t.Context()), errCut)
	})
}
