package logx

import (
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Throttle lets one event a second into the log. The zero value is ready.
type Throttle struct {
	// until is when the next record is due. No clock reads 0 a second after a
	// record, so the zero value can mean that there was none.
	until    atomic.Int64
	reported atomic.Uint64 // the events that records have covered
}

// Pass reports whether to write a record, and how many events went unlogged
// before it. events returns how many there have been, this one included.
func (t *Throttle) Pass(now clock.Time, events func() uint64) (suppressed uint64, ok bool) {
	until := t.until.Load()
	if !due(now, until) {
		return 0, false
	}
	now = clock.Now() // the caller's reading may be old
	if !due(now, until) || !t.until.CompareAndSwap(until, int64(now.Add(time.Second))) {
		return 0, false
	}
	total := events()
	return uint64(max(int64(total-t.reported.Swap(total))-1, 0)), true
}

// Skip notes an event that was logged or counted in another way.
func (t *Throttle) Skip() { t.reported.Add(1) }

// due allows for a clock that has gone backwards.
func due(now clock.Time, until int64) bool {
	return int64(now) >= until || clock.Time(until).Sub(now) > time.Second
}
