// Package adaptive chooses a concurrency limit from how calls end.
package adaptive

import "sync/atomic"

const (
	successesPerSlot = 8 // this many successes earn one slot back, at most
	overloadCost     = 4 // this many successes excuse one overload
	maxCredit        = 6 * overloadCost
)

// Sample is a call that succeeded, or that met an overloaded dependency.
type Sample struct {
	Epoch      uint32 // of the Controller, when the call began
	Overloaded bool
}

// Controller lowers a limit on overloads and raises it on successes. Only Epoch
// and Matters are safe without the owner's lock.
type Controller struct {
	// epoch counts cuts. A call that began before the last one ran under the old
	// limit, and says nothing about the new.
	epoch   atomic.Uint32
	lowered atomic.Bool // limit < top
	credit  atomic.Int32

	floor, top, limit int
	successes         int  // since the limit last moved
	relapse           bool // nothing has succeeded since the last cut
}

// Reset starts again from top.
func (c *Controller) Reset(floor, top int) {
	c.floor, c.top, c.relapse = max(floor, 1), top, false
	c.credit.Store(0)
	c.epoch.Add(1)
	c.move(top)
}

// Limit returns the limit to use.
func (c *Controller) Limit() int { return c.limit }

// Epoch returns what a call that begins now must put in its Sample.
func (c *Controller) Epoch() uint32 { return c.epoch.Load() }

// Matters reports whether Observe should be given s. Any dependency has stray
// timeouts and 503s, and cutting for each would shed far more calls than they
// cost, so recent successes excuse some.
func (c *Controller) Matters(s Sample) bool {
	switch credit := c.credit.Load(); {
	case !s.Overloaded && credit < maxCredit:
		c.credit.Add(1)
	case s.Overloaded && credit >= overloadCost:
		c.credit.Add(-overloadCost)
		return false
	}
	return s.Epoch == c.Epoch() && (s.Overloaded || c.lowered.Load())
}

// Observe reports whether s moved the limit.
func (c *Controller) Observe(s Sample) bool {
	if s.Epoch != c.Epoch() {
		return false
	}
	if !s.Overloaded {
		c.relapse = false
		c.successes++
		return c.successes >= min(c.limit, successesPerSlot) && c.move(c.limit+1)
	}
	to := c.limit * 3 / 4
	if c.relapse {
		to = c.limit / 2
	}
	c.relapse = true
	c.epoch.Add(1)
	return c.move(max(to, c.floor))
}

func (c *Controller) move(to int) bool {
	from := c.limit
	c.limit, c.successes = min(to, c.top), 0
	c.lowered.Store(c.limit < c.top)
	return c.limit != from
}
