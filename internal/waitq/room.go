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
	// peakSpan is about how long a peak is remembered. The room goes with it.
	peakSpan = time.Minute
	// Heavier keys give way only while they hold over this part of the pool. Below
	// that they are not why slots are short, and so they are never starved either.
	heavyShare = 1.0 / 8
)

// room keeps slots free for keys that were refused. A call that does not wait
// cannot be put ahead of others, so heavier keys must leave it a slot instead.
// Nothing is kept free until a key is refused while heavier ones hold the slots.
type room struct {
	debts   *[numLevels]debt // by the lowest level that gives way; nil until the first
	owing   uint64           // a bit for each debt that stands
	updated clock.Time
}

// debt is what the keys from one level up owe to those under it.
type debt struct {
	slots float64
	peak  float64 // the most slots that the lighter keys lately held at once
}

// refused notes that a key of level l got no slot.
func (r *room) refused(l level, keys *keyTable, limit int, now clock.Time) {
	at := l + levelGap
	if at >= numLevels {
		return
	}
	under, over := keys.split(at)
	if float64(over) <= heavyShare*float64(limit) {
		return
	}
	if r.debts == nil {
		r.debts = new([numLevels]debt)
	}
	r.forget(now)
	d := &r.debts[at]
	d.slots, d.peak = d.slots+1, max(d.peak, float64(under+1))
	r.owing |= 1 << at
}

// admitted notes that a key of level l took a slot.
func (r *room) admitted(l level, keys *keyTable) {
	for at, d := range r.standing(l+1, numLevels-1) {
		under, _ := keys.split(at)
		d.slots, d.peak = d.slots-1.0/callsPerRefusal, max(d.peak, float64(under))
		if d.slots <= 0 {
			r.cancel(at)
		}
	}
}

// keepFree returns how many slots a key of level l must leave to lighter ones.
func (r *room) keepFree(l level, keys *keyTable, limit int, now clock.Time) (slots int) {
	if r.owing == 0 {
		return 0
	}
	r.forget(now)
	owed := 0.0
	for at, d := range r.standing(0, l) {
		owed += d.slots
		if under, over := keys.split(at); float64(over) > heavyShare*float64(limit) {
			slots = max(slots, min(int(math.Ceil(owed)), int(peakMargin*d.peak)+1-under))
		}
	}
	return slots
}

// forget lets the peaks fade, and cancels the debts to keys that have gone away.
func (r *room) forget(now clock.Time) {
	if now.Sub(r.updated).Abs() < time.Second {
		return
	}
	left := fade(r.updated, now, peakSpan)
	r.updated = now
	for at, d := range r.standing(0, numLevels-1) {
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
