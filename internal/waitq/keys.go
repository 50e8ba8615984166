package waitq

import (
	"hash/maphash"
	"math"
	"math/bits"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// usageSpan is about how long a key's past use counts against it. It outlasts
	// the gaps between the calls to a rarely used host.
	usageSpan = 30 * time.Second
	// usageUnit is the use, in slots, below which keys hardly differ.
	usageUnit = 0.25
	// A key counts as using at least this part of the slots that it holds beyond
	// its first, so that a flood shows before the average has caught up.
	burstWeight = 0.25

	// Idle keys are remembered in proportion to the limit, because the keys that
	// can fill a pool are at most some dozens for each slot.
	idleKeysPerSlot = 32
	maxIdleKeys     = 4096
	maxSpared       = 2 // the most keys that one newcomer passes over, looking for one to forget
)

// level is a key's use of the pool on a coarse scale: two levels up is twice the
// use. Keys are only ever compared by level, so no choice has to look at each key.
type level int

const numLevels = 48 // enough for millions of slots

func levelOf(slots float64) level {
	x := 1 + slots/usageUnit
	return level(min(bits.Len64(uint64(x*x)), numLevels) - 1)
}

// fade returns the weight that is left of something after the time from then to
// now. A clock that went backwards counts as time that passed.
func fade(then, now clock.Time, span time.Duration) float64 {
	return math.Exp(-float64(now.Sub(then).Abs()) / float64(span))
}

// Key is what a queue knows about one key. A call without a key has a nil Key.
type Key struct {
	id       uint64
	held     int
	usage    float64 // the slots held, averaged over usageSpan
	updated  clock.Time
	level    level
	estimate latencyEstimate
	lanes    *[numClasses]lane // nil until one of its calls waits
	idle     link[Key]
}

// update brings the key's use up to now, from when it holds the given slots.
func (k *Key) update(held int, now clock.Time) {
	was := float64(k.held)
	k.usage = was + (k.usage-was)*fade(k.updated, now, usageSpan)
	k.held, k.updated = held, now
	k.level = levelOf(max(k.usage, burstWeight*float64(held-1)))
}

// lane returns the key's waiters of class c.
func (k *Key) lane(c Class) *lane {
	if k.lanes == nil {
		k.lanes = new([numClasses]lane)
		for i := range k.lanes {
			k.lanes[i].init(k)
		}
	}
	return &k.lanes[c]
}

// waiting returns how many of the key's calls of class c wait.
func (k *Key) waiting(c Class) int {
	if k.lanes == nil {
		return 0
	}
	return k.lanes[c].len()
}

func (k *Key) inUse() bool {
	for c := range numClasses {
		if k.waiting(c) > 0 {
			return true
		}
	}
	return k.held > 0
}

// keyTable has every key that has calls running or waiting, and a bounded number
// of idle ones. It keeps hashes, because a name may be a secret, or long.
type keyTable struct {
	byID map[uint64]*Key
	idle list[Key] // longest idle first

	// unkeyed stands for the calls without a key. They wait in turn with the keys
	// and have a level, but have no cap and never leave slots free.
	unkeyed Key

	heldFrom [numLevels]int32 // the slots that the keys of each level and above hold
}

var nameSeed = maphash.MakeSeed()

// get returns the key of that name, which is good until the next get unless it
// is put to use. A key that is new takes the place of an idle one if need be.
func (t *keyTable) get(name string, limit int, now clock.Time) *Key {
	if name == "" {
		return &t.unkeyed
	}
	id := maphash.String(nameSeed, name)
	k := t.byID[id]
	if k != nil {
		return k
	}
	if t.idle.len < min(idleKeysPerSlot*max(limit, 1), maxIdleKeys) {
		k = new(Key)
	} else {
		k = t.forgetOne(now)
	}
	if t.byID == nil {
		t.byID = make(map[uint64]*Key)
	}
	*k = Key{id: id, updated: now, lanes: k.lanes, idle: link[Key]{value: k}}
	t.byID[id] = k
	t.idle.pushBack(&k.idle)
	return k
}

// forgetOne removes an idle key. It prefers one that has used next to nothing,
// since that is how a new key is treated anyway.
func (t *keyTable) forgetOne(now clock.Time) *Key {
	for spared := 0; ; spared++ {
		k := t.idle.first()
		k.idle.remove()
		if k.level > 0 && spared < maxSpared {
			k.update(0, now)
			t.idle.pushBack(&k.idle)
			continue
		}
		delete(t.byID, k.id)
		return k
	}
}

// update notes that k holds the given slots from now on, or that its waiters changed.
func (t *keyTable) update(k *Key, held int, now clock.Time) {
	if k == &t.unkeyed {
		k.update(held, now)
		return
	}
	t.count(k, -k.held)
	k.update(held, now)
	t.count(k, held)
	if k.idle.remove(); k.inUse() {
		return
	}
	t.idle.pushBack(&k.idle)
	if t.idle.len > maxIdleKeys { // many were in use at once
		t.forgetOne(now)
	}
}

func (t *keyTable) count(k *Key, slots int) {
	for l := range k.level + 1 {
		t.heldFrom[l] += int32(slots)
	}
}

// held returns the slots that all keys hold together.
func (t *keyTable) held() int { return int(t.heldFrom[0]) }

// split returns the slots held by all calls under a level, and by keys from that level up.
func (t *keyTable) split(at level) (under, over int) {
	over = int(t.heldFrom[at])
	if under = t.held() - over; t.unkeyed.level < at {
		under += t.unkeyed.held
	}
	return under, over
}
