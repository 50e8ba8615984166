package logx

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Throttle lets one event a second into the log. The zero value is ready.
type Throttle struct {
	// until is when the next record is due. No clock reads 0 a second after a
	// record, so the zero value can mean that there was none.
	until atomic.Int64

	mu       sync.Mutex
	reported uint64 // the events that records have covered
}

// Due is a quick test of whether Pass may say yes.
func (t *Throttle) Due(now clock.Time) bool {
	until := clock.Time(t.until.Load())
	return now >= until || until.Sub(now) > time.Second
}

// Pass reports whether to write a record, and how many events went unlogged
// before it. events returns how many there have been, this one included.
func (t *Throttle) Pass(events func() uint64) (suppressed uint64, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, total := clock.Now(), events()
	if !t.Due(now) || total == t.reported {
		return 0, false
	}
	t.until.Store(int64(now.Add(time.Second)))
	suppressed, t.reported = total-t.reported-1, total
	return suppressed, true
}
