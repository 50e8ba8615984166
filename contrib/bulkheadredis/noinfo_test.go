package bulkheadredis_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

func TestLostGrantIsNoticedWithoutInfo(t *testing.T) {
	for name, tt := range map[string]struct {
		witness bool // another replica has renewed since the snapshot, and stays in touch
		lose    func(*redistest.Virtual)
	}{
		"by the missing script": {false, func(v *redistest.Virtual) { v.Restart() }},
		"by the silence":        {false, func(v *redistest.Virtual) { time.Sleep(lease / 2); v.FailOver() }},
		"by a lost renewal":     {true, func(v *redistest.Virtual) { v.FailOver(); time.Sleep(renewal) }},
	} {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				cfg := bulkheadredis.Config{Total: 40, Grace: bulkheadredis.NoGrace}
				other := bulkheadredis.Config{Name: "another fleet", Total: 1, Logger: silent}
				v.ForbidInfo()
				witness := join(t, v, cfg)
				if !tt.witness {
					require.NoError(t, witness.Leave(t.Context()))
				}
				snapshot := v.Do("DUMP", fleetKey).Val()
				unheard := join(t, v, cfg)
				unheard.hold(5)
				time.Sleep(renewal * 3 / 2)
				unheard.cut.Store(true)
				v.Do("RESTORE", fleetKey, 0, snapshot, "REPLACE")
				tt.lose(v)

				m, err := bulkheadredis.Start(v.Client(redistest.Perfect), newBulkhead(bulkhead.Config{}), other)
				require.NoError(t, err)
				require.NoError(t, m.Leave(t.Context()), "another fleet is the first to run a script")
				start := time.Now()
				join(t, v, cfg)
				assert.InDelta(t, lease+timeout, time.Since(start), float64(renewal))
			})
		})
	}
}

func TestHealthyFleetNeverFreezesWithoutInfo(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		v.ForbidInfo()
		r := newReplica(t, bulkhead.Config{})
		require.NoError(t, r.SetLimit(0)) // so that it renews at the slowest pace
		require.NoError(t, r.tryJoin(t.Context(), v, distant(100*time.Millisecond), bulkheadredis.Config{Total: 10}))
		for range 200 {
			time.Sleep(time.Second)
			require.False(t, r.Status().Frozen)
		}
	})
}
