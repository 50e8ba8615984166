package stats

import (
	"sync"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// SaturationTimer adds up the time that a pool spends full. It is told of each
// change, so it misses nothing that happens between two readings. It is safe
// for concurrent use.
type SaturationTimer struct {
	mu          sync.Mutex
	slots       int // the limit while full, otherwise 0
	since       clock.Time
	total       time.Duration // up to since
	slotSeconds float64       // the same, weighted by the limit
}

// Set notes that the pool is full with so many slots, or with 0, that it is not full.
func (t *SaturationTimer) Set(slots int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setLocked(slots)
}

// settle keeps the time so far counted, even if the clock then goes backwards.
func (t *SaturationTimer) settle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setLocked(t.slots)
}

func (t *SaturationTimer) setLocked(slots int) {
	now := clock.Now()
	t.total, t.slotSeconds = t.readLocked(now)
	t.slots, t.since = slots, now
}

// Read returns the time spent full until a recent moment, and the same in slot-seconds.
func (t *SaturationTimer) Read(at clock.Time) (total time.Duration, slotSeconds float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readLocked(at)
}

func (t *SaturationTimer) readLocked(at clock.Time) (total time.Duration, slotSeconds float64) {
	if t.slots == 0 || at <= t.since {
		return t.total, t.slotSeconds
	}
	d := at.Sub(t.since)
	return t.total + d, t.slotSeconds + d.Seconds()*float64(t.slots)
}
