package waitq

import (
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// A refusal is put down to far heavier keys only if they hold over this part of
	// the pool. Among equal keys, a few always look heavier by chance.
	heavyPart = 0.25
	// One slot fewer is kept free each time that this many light calls have been
	// admitted. So in the long run, light keys lose at most one call in that many.
	callsPerSlot = 400
	// Light keys get no more room than this many times their recent peak. The next
	// burst may well be larger than any so far.
	peakMargin = 2
	// A peak is remembered for longer than use is, to bridge the gaps between bursts.
	peakSpans   = 4
	minPeakSpan = time.Minute
)

// room keeps slots free for light keys that were refused. A call that does not
// wait cannot be put ahead of others, so heavy keys must leave it a slot instead.
// Nothing is kept free until a key is refused while heavier ones hold the slots.
type room struct {
	slots       float64 // to keep free
	peak        float64 // the most slots that light keys lately wanted at once, as of faded
	faded       clock.Time
	missing     float64 // their refused calls that would still be running, as of lastRefusal
	lastRefusal clock.Time
}

// refused notes that k got no slot for a call that would have taken so long.
func (r *room) refused(k *Key, takes time.Duration, keys *keyTable, now clock.Time) {
	if float64(keys.heldFromLevel(k.level+levelGap)) <= heavyPart*float64(keys.limit) {
		return
	}
	givesWay, light, _ := keys.split(k)
	if givesWay {
		return // it could not use the room
	}
	r.forget(keys, now)
	r.missing = r.missing*fade(r.lastRefusal, now, takes) + 1
	r.peak, r.lastRefusal = max(r.peak, light+r.missing), now
	// A lone refusal adds one slot. Each further one in a burst adds more, or it
	// would cost as many calls as there are slots to make room for the next burst.
	r.slots = min(r.slots+r.missing, peakMargin*r.peak)
}

// admitted notes that k took a slot.
func (r *room) admitted(k *Key, keys *keyTable) {
	if r.slots == 0 {
		return
	}
	if givesWay, light, _ := keys.split(k); !givesWay {
		r.slots, r.peak = max(r.slots-1.0/callsPerSlot, 0), max(r.peak, light)
	}
}

// keepFree returns how many slots k must leave to light keys. It is never more
// than the heavy keys hold, which bounds the waste and keeps them from starving.
func (r *room) keepFree(k *Key, keys *keyTable, now clock.Time) int {
	if r.slots == 0 {
		return 0
	}
	givesWay, light, heavy := keys.split(k)
	if !givesWay {
		return 0
	}
	r.forget(keys, now)
	return int(math.Ceil(max(min(r.slots, peakMargin*r.peak-light, heavy), 0)))
}

// forget lets the peak fade, and gives up the room once the light keys have gone away.
func (r *room) forget(keys *keyTable, now clock.Time) {
	r.peak *= fade(r.faded, now, max(duration(peakSpans*float64(keys.span())), minPeakSpan))
	if r.faded = now; r.peak < usageUnit {
		r.slots = 0
	}
}
