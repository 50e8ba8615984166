package bulkhead

import "sync/atomic"

// AdaptiveConfig makes the limit follow the dependency, between Floor and the
// last limit set. It falls when over a fifth of the calls time out, get HTTP 429
// or 503, or return [ErrOverloaded], and climbs back as calls succeed.
//
// Latency alone never lowers it. A dependency that is slow for reasons of its
// own needs more slots to serve the same calls, and is no faster for fewer.
type AdaptiveConfig struct {
	// Floor is the lowest that the limit may fall. 0: 1.
	Floor int
}

const (
	successesPerSlot = 8 // earn one back, at most
	overloadCost     = 4 // successes excuse one overload
	maxCredit        = 6 * overloadCost
)

// adaptiveLimit is the state of an adaptive limit. Only epoch, excuses and heeds
// are safe without the owner's lock.
type adaptiveLimit struct {
	// epoch counts cuts. A call that began before the last one ran under the old
	// limit, and says nothing about the new.
	epoch   atomic.Uint32
	lowered atomic.Bool // limit < top
	credit  atomic.Int32

	floor, top, limit int
	successes         int  // since the limit last moved
	relapse           bool // nothing has succeeded since the last cut
}

func (a *adaptiveLimit) reset(top int) {
	a.top, a.relapse = top, false
	a.credit.Store(0)
	a.epoch.Add(1)
	a.move(top)
}

// excuses reports whether v is an overload that recent successes outweigh. Any
// dependency has stray timeouts and 503s, and cutting for each of those would
// shed far more calls than they cost.
func (a *adaptiveLimit) excuses(v verdict) bool {
	switch credit := a.credit.Load(); {
	case v == succeeded && credit < maxCredit:
		a.credit.Add(1)
	case v.overload() && credit >= overloadCost:
		a.credit.Add(-overloadCost)
		return true
	}
	return false
}

// heeds reports whether observe should be given v.
func (a *adaptiveLimit) heeds(epoch uint32, v verdict) bool {
	return epoch == a.epoch.Load() && (v.overload() || v == succeeded && a.lowered.Load())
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
