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

// changers are the ways to change a running bulkhead's settings.
var changers = map[string]func(*bulkhead.Registry, func(*bulkhead.Config)) error{
	"Update":   func(r *bulkhead.Registry, change func(*bulkhead.Config)) error { return r.Get("dep").Update(change) },
	"Override": (*bulkhead.Registry).Override,
}

// joinFrom adds a replica whose bulkhead is in a registry.
func joinFrom(t *testing.T, v *redistest.Virtual, registry *bulkhead.Registry) *replica {
	r := &replica{t: t, Bulkhead: registry.MustNew(bulkhead.Config{Name: "dep", Limit: 4, Timeout: timeout, Logger: silent})}
	require.NoError(t, r.tryJoin(t.Context(), v, redistest.Perfect, bulkheadredis.Config{Total: 6}))
	return r
}

// A settings file that applies to a running replica must not keep the next one from starting.
func TestReplicaJoinsInDryRunAndKeepsTheCeiling(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		var registry bulkhead.Registry
		var provider meter
		require.NoError(t, registry.Override(func(c *bulkhead.Config) { c.Limit, c.DryRun = 10, true }))
		joinFrom(t, v, &registry).press(20, func() { provider.serve(time.Second) })
		time.Sleep(2 * lease)
		_, peak, _ := provider.read()
		assert.Equal(t, 6, peak)
	})
}

func TestNoChangeOfSettingsVoidsTheCeiling(t *testing.T) {
	for name, apply := range changers {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				var registry bulkhead.Registry
				var provider meter
				r, other := joinFrom(t, v, &registry), join(t, v, bulkheadredis.Config{Total: 6})
				r.press(20, func() { provider.serve(time.Second) })
				other.press(20, func() { provider.serve(time.Second) })
				for _, change := range []func(*bulkhead.Config){
					func(c *bulkhead.Config) { c.Limit = 1000 },
					func(c *bulkhead.Config) { c.Limit, c.DryRun = 1, true },
					func(c *bulkhead.Config) { c.Limit, c.DryRun = 1000, true },
					func(c *bulkhead.Config) { c.DryRun, c.Adaptive = false, &bulkhead.AdaptiveConfig{Floor: 4} },
					func(c *bulkhead.Config) { c.Timeout = timeout / 2 },
					func(c *bulkhead.Config) { c.Timeout = timeout },
				} {
					require.NoError(t, apply(&registry, change))
					time.Sleep(lease)
				}
				require.NoError(t, r.SetLimit(1000))
				time.Sleep(lease)
				for _, longer := range []time.Duration{timeout + 1, bulkhead.NoTimeout} {
					require.ErrorContains(t, apply(&registry, func(c *bulkhead.Config) { c.Timeout = longer }), "under a quota")
				}

				require.NoError(t, apply(&registry, func(c *bulkhead.Config) { c.DryRun = true }))
				r.cut.Store(true)
				await(t, 2*grace, func() bool { return other.Stats().InFlight == 6 })
				_, peak, _ := provider.read()
				assert.Equal(t, 6, peak)
			})
		})
	}
}

func TestNoChangeOfSettingsUndoesLeave(t *testing.T) {
	for name, apply := range changers {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				var registry bulkhead.Registry
				r := joinFrom(t, v, &registry)
				release := r.hold(1)
				time.AfterFunc(time.Second, func() {
					assert.NoError(t, r.SetLimit(8))
					assert.NoError(t, apply(&registry, func(c *bulkhead.Config) { c.Limit, c.DryRun = 9, true }))
					time.Sleep(lease)
					release()
				})
				time.AfterFunc(time.Millisecond, func() { r.press(1, briefly) })
				require.NoError(t, r.Leave(t.Context()))
				time.Sleep(lease)

				// Only the program's own SetLimit, or an Update of Limit, asks for the bulkhead back.
				require.NoError(t, apply(&registry, func(c *bulkhead.Config) {
					if c.DryRun, c.MaxWait = true, time.Second; name == "Override" {
						c.Limit = 30
					}
				}))
				time.Sleep(lease)
				assert.EqualValues(t, 1, r.Stats().Admitted)
			})
		})
	}
}
