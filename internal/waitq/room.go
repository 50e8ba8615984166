package waitq

import (
	"iter"
	"math"
	"math/bits"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// A key gives way to one that is this many levels lighter. The next level is
	// too near: keys that use the same can be on either side of a boundary.
	levelGap = 2
	// Each refusal keeps one slot free until this many lighter calls have been
	// admitted. So in the long run, lighter keys lose about one call in that many.
	callsPerRefusal = 400
	// Lighter keys get no more room than their recent peak, times this, plus one.
	peakMargin = 1.25
	// A peak is remembered for longer than use is, to bridge the gaps between bursts.
	peakSpans   = 4
	minPeakSpan = time.Minute
	// Heavier keys give way only while they hold over this part of the pool. Below
	// that they are not why slots are short, and so they are never starved either.
	heavyPart = 1.0 / 8
)

// room keeps slots free for keys that were refused. A call that does not wait
// cannot be put ahead of others, so heavier keys must leave it a slot instead.
// Nothing is kept free until a key is refused while heavier ones hold the slots.
type room struct {
	debts *[numLevels]debt // by the lowest level that gives way; nil until the first
	owing uint64           // a bit for each debt that stands
	faded clock.Time
}

// debt is what the keys from one level up owe to those under it.
type debt struct {
	slots       float64
	peak        float64 // the most slots that the lighter keys lately wanted at once
	missing     float64 // their refused calls that would still be running, as of lastRefusal
	lastRefusal clock.Time
}

// refused notes that k got no slot for a call that would have taken so long.
func (r *room) refused(k *Key, takes time.Duration, keys *keyTable, now clock.Time) {
	at := k.level + levelGap
	if at >= numLevels || !keys.holdMore(at, heavyPart) {
		return
	}
	if r.debts == nil {
		r.debts = new([numLevels]debt)
	}
	r.forget(keys, now)
	r.owing |= 1 << at
	d := &r.debts[at]
	d.missing = d.missing*fade(d.lastRefusal, now, takes) + 1
	d.slots, d.peak, d.lastRefusal = d.slots+1, max(d.peak, float64(keys.heldUnder(at))+d.missing), now
}

// admitted notes that k took a slot.
func (r *room) admitted(k *Key, keys *keyTable) {
	for at, d := range r.standing(k.level+1, numLevels) {
		d.slots, d.peak = d.slots-1.0/callsPerRefusal, max(d.peak, float64(keys.heldUnder(at)))
		if d.slots <= 0 {
			r.cancel(at)
		}
	}
}

// keepFree returns how many slots k must leave to lighter keys.
func (r *room) keepFree(k *Key, keys *keyTable, now clock.Time) (slots int) {
	if r.owing == 0 || keys.withinShare(k) {
		return 0
	}
	r.forget(keys, now)
	owed := 0.0
	for at, d := range r.standing(0, k.level) {
		if owed += d.slots; keys.holdMore(at, heavyPart) {
			slots = max(slots, min(int(math.Ceil(owed)), int(peakMargin*d.peak)+1-keys.heldUnder(at)))
		}
	}
	return slots
}

// forget lets the peaks fade, and cancels the debts to keys that have gone away.
func (r *room) forget(keys *keyTable, now clock.Time) {
	left := fade(r.faded, now, max(duration(peakSpans*float64(keys.span())), minPeakSpan))
	r.faded = now
	for at, d := range r.standing(0, numLevels) {
		if d.peak *= left; d.peak < usageUnit {
			r.cancel(at)
		}
	}
}

func (r *room) cancel(at level) {
	r.debts[at] = debt{}
	r.owing &^= 1 << at
}

// standing yields the debts of the levels from lowest to highest.
func (r *room) standing(lowest, highest level) iter.Seq2[level, *debt] {
	return func(yield func(level, *debt) bool) {
		for rest := r.owing >> lowest << lowest; rest != 0; rest &= rest - 1 {
			at := level(bits.TrailingZeros64(rest))
			if at > highest || !yield(at, &r.debts[at]) {
				return
			}
		}
	}
}
