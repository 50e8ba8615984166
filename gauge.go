package bulkhead

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// gauge adds up the time that a pool spends full. It is told of each change, so
// it misses nothing that happens between two readings.
type gauge struct {
	slots       int // the limit while full, otherwise 0
	since       clock.Time
	total       time.Duration // until since
	slotSeconds float64       // the same, weighted by the limit
}

func (g *gauge) set(now clock.Time, slots int) {
	g.total, g.slotSeconds = g.read(now)
	g.slots, g.since = slots, now
}

func (g *gauge) read(at clock.Time) (total time.Duration, slotSeconds float64) {
	if g.slots == 0 || at <= g.since {
		return g.total, g.slotSeconds
	}
	d := at.Sub(g.since)
	return g.total + d, g.slotSeconds + d.Seconds()*float64(g.slots)
}
