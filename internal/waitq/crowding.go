package waitq

import (
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// Each call that is crowded out leaves this part of the open places open, and
	// it takes callsPerCut calls to open the others again. Both count only calls that
	// failing fast would have served, so about one in that many of those is lost.
	crowdingCut = 0.7
	callsPerCut = 1000
	// A call is hurried if the one before it has this many times as long left.
	hurryFactor = 1.15
	// All places open again once no call has had to wait for this long, at least.
	minCalmSpan = time.Minute
)

// crowding shortens the queue while patient calls crowd out hurried ones. First
// come, first served, a queue that is longer than some calls can wait gives all
// the slots to the others, where failing fast would have shared them. A short
// queue turns all calls away alike, and still keeps the slots busy.
type crowding struct {
	closed float64 // the part of the places
	// calmSpan is how long no call must have had to wait for all places to open. It
	// only grows while some are closed, so that a few quick calls do not hide the slow ones.
	calmSpan     time.Duration
	lastNewcomer clock.Time
	lastDeadline clock.Time // of the last call to join
	lastLevel    level      // of its key. A call of a lighter key goes ahead of it
}

// arrived notes a newcomer to a pool of so many slots. It returns the
// harm that the queue will have done if the call runs out of time in it.
//
// Among equals there is none: somebody has to be last. For a hurried call it is
// the chance that failing fast would have found it a slot, so none in a burst.
func (c *crowding) arrived(deadline clock.Time, l level, now clock.Time, p pace, slots int) (harm float64) {
	gap := now.Sub(c.lastNewcomer).Abs()
	if c.closed == 0 {
		c.calmSpan = minCalmSpan
	}
	c.lastNewcomer, c.calmSpan = now, max(c.calmSpan, p.span())
	if gap > c.calmSpan {
		c.closed, c.lastDeadline = 0, now
	}
	chance := min(float64(gap)*float64(slots)/float64(max(p.usualCall, 1)), 1)
	c.closed = max(1-(1-c.closed)*(1+chance*(1-crowdingCut)/callsPerCut), 0)
	if deadline == clock.Never || l < c.lastLevel || c.lastDeadline <= now.Add(duration(hurryFactor*float64(deadline.Sub(now)))) {
		return 0
	}
	return chance
}

func (c *crowding) joined(deadline clock.Time, l level) { c.lastDeadline, c.lastLevel = deadline, l }

// lost notes a call that ran out of time. At most, it closes the last place.
func (c *crowding) lost(harm float64, places int) {
	if harm > 0 {
		c.closed = 1 - max((1-c.closed)*math.Pow(crowdingCut, harm), crowdingCut/float64(places))
	}
}

// open returns how many of all the places are open.
func (c *crowding) open(places int) int { return int((1 - c.closed) * float64(places)) }
