package stats

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/window"
)

// peakHours spans a day, so that a quiet night does not hide the busiest hour.
const peakHours = 25

// Peak remembers the most calls that ran at once in the last day. It is safe for
// concurrent use, and a count that sets no record is only read.
type Peak struct {
	thisHour atomic.Int32 // written under mu

	mu    sync.Mutex
	hours window.Ring[int32]
}

// Init starts the day.
func (p *Peak) Init() { p.hours.Init(peakHours*time.Hour, peakHours, clock.Now(), 0) }

// Note takes the number of calls that run now.
func (p *Peak) Note(calls int, now clock.Time) {
	if int32(calls) > p.thisHour.Load() || p.hours.Due(now) {
		p.raise(calls)
	}
}

func (p *Peak) raise(calls int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advanceLocked()
	p.thisHour.Store(max(p.thisHour.Load(), int32(calls)))
}

// Read returns the peak.
func (p *Peak) Read() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.advanceLocked()
	peak := p.thisHour.Load()
	for _, hour := range p.hours.All(now) {
		peak = max(peak, *hour)
	}
	return int(peak)
}

func (p *Peak) advanceLocked() clock.Time {
	now := clock.Now()
	p.hours.Advance(now, func(clock.Time) int32 { return p.thisHour.Swap(0) })
	return now
}
