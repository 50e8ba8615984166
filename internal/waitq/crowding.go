package waitq

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// Each call that is crowded out closes this part of the places that are open,
	// and it takes callsPerCut newcomers to open them again. So about one call in
	// that many is crowded out.
	crowdingCut = 0.3
	callsPerCut = 200
	// All places open again once no call has had to wait for this long, at least.
	minCalmSpan = time.Minute
)

// crowding shortens the queue while patient calls crowd out hurried ones. First
// come, first served, a queue that is longer than some calls can wait gives all
// the slots to the others, where failing fast would have shared them. A short
// queue turns all calls away alike, and still keeps the slots busy.
type crowding struct {
	closed       float64 // the part of the places
	lastNewcomer clock.Time
	lastDeadline clock.Time // of the last call to join
}

func (c *crowding) joined(deadline clock.Time) { c.lastDeadline = deadline }

// lost notes a call that had no time to wait. It was crowded out only if the last
// call to join has far more time: among equals, somebody has to be last.
func (c *crowding) lost(arrived, deadline clock.Time, places int) {
	if c.lastDeadline > deadline.Add(deadline.Sub(arrived)) {
		c.closed = 1 - max(1-c.closed, 1/float64(places))*(1-crowdingCut) // at most to just under one place
	}
}

// places returns how many of all the places are open to a newcomer.
func (c *crowding) places(all int, span time.Duration, now clock.Time) int {
	if now.Sub(c.lastNewcomer).Abs() > max(span, minCalmSpan) {
		c.closed = 0
	}
	c.lastNewcomer = now
	c.closed = max(1-(1-c.closed)*(1+crowdingCut/callsPerCut), 0)
	return int((1 - c.closed) * float64(all))
}
