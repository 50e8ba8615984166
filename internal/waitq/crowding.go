package waitq

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	crowdingCut = 0.9 // what is left of the places after each call that is crowded out
	// This many newcomers undo one cut, so about one call in that many is crowded out.
	callsPerCut = 200
	// crowdingLife is how long the cuts last after the last call was crowded out.
	crowdingLife = time.Minute
)

// crowding shortens the queue while patient calls crowd out hurried ones. First
// come, first served, a queue that is longer than some calls can wait gives all
// the slots to the others, where failing fast would have shared them. A short
// queue turns all calls away alike, and still keeps the slots busy.
type crowding struct {
	cut      float64    // the part of the places that is closed
	lastLoss clock.Time // when a call was last crowded out
	newest   clock.Time // the deadline of the last call to join
}

func (c *crowding) joined(deadline clock.Time) { c.newest = deadline }

// lost notes a call that had no time to wait behind others. It was crowded out
// only if they have far more time: among equals, somebody has to be last.
func (c *crowding) lost(arrived, deadline clock.Time, places int, now clock.Time) {
	if c.newest <= deadline.Add(deadline.Sub(arrived)) {
		return
	}
	c.lastLoss = now
	c.cut = 1 - max((1-c.cut)*crowdingCut, crowdingCut/float64(places))
}

// places returns how many of all the places are open to a newcomer.
func (c *crowding) places(all int, now clock.Time) int {
	if c.cut == 0 || now.Sub(c.lastLoss).Abs() > crowdingLife {
		c.cut = 0
		return all
	}
	c.cut = max(1-(1-c.cut)*(1+(1-crowdingCut)/callsPerCut), 0)
	return int((1 - c.cut) * float64(all))
}
