package bulkhead

import "sync/atomic"

// AdaptiveConfig makes the limit follow the dependency, between Floor and the
// last limit set. It falls on timeouts, HTTP 429 and 503 and [ErrOverloaded],
// and climbs back as calls succeed.
//
// Latency alone never lowers it. A dependency that is slow for reasons of its
// own needs more slots to serve the same calls, and is no faster for fewer.
type AdaptiveConfig struct {
	// Floor is the lowest that the limit may fall. 0: 1.
	Floor int
}

// successesPerSlot is how many successes earn a slot back, at most.
const successesPerSlot = 8

// adaptiveLimit is the state of an adaptive limit. Only heeds and epoch are safe
// without the owner's lock.
type adaptiveLimit struct {
	// epoch counts cuts. A call that began before the last one ran under the old
	// limit, and says nothing about the new.
	epoch   atomic.Uint32
	lowered atomic.Bool // limit < top

	floor, top, limit int
	successes         int  // since the limit last moved
	relapse           bool // nothing has succeeded since the last cut
}

func (a *adaptiveLimit) reset(top int) {
	a.top, a.relapse = top, false
	a.epoch.Add(1)
	a.move(top)
}

// heeds reports whether observe should be given v.
func (a *adaptiveLimit) heeds(epoch uint32, v verdict) bool {
	return epoch == a.epoch.Load() && (v == overloaded || v == timedOut || v == succeeded && a.lowered.Load())
}

// observe reports whether the limit moved.
func (a *adaptiveLimit) observe(v verdict) bool {
	if v == succeeded {
		a.relapse = false
		a.successes++
		return a.successes >= min(a.limit, successesPerSlot) && a.move(a.limit+1)
	}
	to := a.limit * 3 / 4
	if a.relapse {
		to = a.limit / 2
	}
	a.relapse = true
	a.epoch.Add(1)
	return a.move(max(to, a.floor))
}

func (a *adaptiveLimit) move(to int) bool {
	from := a.limit
	a.limit, a.successes = min(to, a.top), 0
	a.lowered.Store(a.limit < a.top)
	return a.limit != from
}
