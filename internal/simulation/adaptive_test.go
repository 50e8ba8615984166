package simulation

import (
	"testing"
	"time"

	"github.com/bulkhead/bulkhead"
)

// Every error is an overload, and load causes none of them.
func TestAdaptiveLimitDoesNoHarm(t *testing.T) {
	checkWorlds(t, 4, 0.95, func(w *world) float64 {
		w.extendScored(2*time.Minute+10*w.mean, 1000)
		return w.servedShare(t, bulkhead.Config{Adaptive: &bulkhead.AdaptiveConfig{}}, bulkhead.ErrOverloaded)
	})
}
