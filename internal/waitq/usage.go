package waitq

import (
	"math"
	"math/bits"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// Use is averaged over about this many times the usual call's length, so that
	// chance evens out however slow the calls are, and at least over minSpan.
	spanInCalls = 64
	minSpan     = 5 * time.Second

	// usageUnit is the use, in slots, below which keys hardly differ.
	usageUnit = 0.25
	// A key counts as using all that it holds once it has given nothing back for
	// this many times the usual call's length, so that a hang shows early too.
	stuckInCalls = 4
	// Use fades no faster than over this many times the key's own stall. Otherwise
	// a host that hangs would look new again after a fraction of its timeout.
	stallsToFade = 4
)

// level is a key's use of the pool on a coarse scale: two levels up is twice the
// use. Keys are only ever compared by level, so no choice has to look at each key.
type level int

const numLevels = 48 // enough for millions of slots

func levelOf(slots float64) level {
	x := 1 + slots/usageUnit
	return level(min(bits.Len64(uint64(x*x)), numLevels) - 1)
}

// pace is how fast things happen in a pool, which sets how long they are remembered.
type pace struct {
	usualCall time.Duration // zero until a call has ended
	began     clock.Time    // when the first key came
}

func (p pace) span() time.Duration { return max(duration(spanInCalls*float64(p.usualCall)), minSpan) }

// spanAt is span, but does not reach back to before there were keys. Averages
// would start too low, and equal keys would be told apart by chance.
func (p pace) spanAt(now clock.Time) time.Duration { return min(p.span(), now.Sub(p.began).Abs()) }

// usage measures how much of the pool one key uses.
type usage struct {
	held    int
	level   level
	average float64 // of held
	updated clock.Time
	moved   clock.Time    // when it last gave a slot back, or held none
	stall   time.Duration // the longest that it lately went without moving
}

// set brings the usage up to now, from when the key holds the given slots.
func (u *usage) set(held int, p pace, now clock.Time) {
	was, span := float64(u.held), p.spanAt(now)
	if was < u.average {
		span = max(span, duration(stallsToFade*float64(u.stall)))
	}
	left := fade(u.updated, now, span)
	u.average = was + (u.average-was)*left
	if held < u.held {
		u.stall = max(duration(float64(u.stall)*left), now.Sub(u.moved))
	}
	if held < u.held || u.held == 0 {
		u.moved = now
	}
	u.held, u.updated = held, now

	// Slots beyond the first count at once, so that a flood shows before the average has caught up.
	slots := max(u.average, float64(held-1))
	if p.usualCall > 0 {
		stuck := float64(now.Sub(u.moved)) / (stuckInCalls * float64(p.usualCall))
		slots = max(slots, min(stuck, 1)*float64(held))
	}
	u.level = levelOf(slots)
}

// Under this exponent a straight line is as good as math.Exp, and much cheaper.
const nearlyLinear = 0.01

// fade returns the weight that is left of something after the time from then to
// now. A clock that went backwards counts as time that passed.
func fade(then, now clock.Time, span time.Duration) float64 {
	if then == now {
		return 1
	}
	spans := float64(now.Sub(then).Abs()) / float64(span)
	if spans < nearlyLinear {
		return 1 - spans
	}
	return math.Exp(-spans)
}

func duration(ns float64) time.Duration { return time.Duration(min(max(ns, 0), 1<<62)) }
