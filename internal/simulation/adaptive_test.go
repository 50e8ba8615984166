package simulation

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
)

// Every error is an overload, and load causes none of them.
func TestAdaptiveLimitDoesNoHarm(t *testing.T) {
	checkWorlds(t, 4, 0.95, func(w *world) float64 {
		w.extendScored(2*time.Minute+10*w.mean, 1000)
		return w.servedShare(t, bulkhead.Config{Adaptive: &bulkhead.AdaptiveConfig{}}, bulkhead.ErrOverloaded)
	})
}

// Calls fan out or come in bursts, and often fail, so each round says little.
func TestNoisyWorldsKeepTheirSlots(t *testing.T) {
	for _, drawn := range []struct {
		seed, number uint64
		maxRate      float64
	}{{9201, 0, 300}, {1, 2020, 40}, {1, 235, 40}, {1, 1575, 40}} {
		w := drawWorld(rand.New(rand.NewPCG(drawn.seed, 4<<32|drawn.number)), drawn.maxRate)
		w.extendScored(2*time.Minute+10*w.mean, 1000)
		assert.Greater(t, w.servedShare(t, bulkhead.Config{Adaptive: &bulkhead.AdaptiveConfig{}}, bulkhead.ErrOverloaded), 0.95, w)
	}
}
