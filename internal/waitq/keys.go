package waitq

import (
	"hash/maphash"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// Idle keys are remembered in proportion to the limit, so that a small pool
	// stays small, and at most about 3 MB of them.
	idleKeysPerSlot = 128
	maxIdleKeys     = 1 << 14
	maxSpared       = 2 // the most keys that one newcomer passes over, looking for one to forget

	// One key is far heavier than another if it is this many levels up. The next level
	// is too near: keys that use the same can be on either side of a boundary.
	levelGap = 2
	// A key that uses fewer slots is no flood. Among many hosts that hang, it is
	// chance whether one holds one slot or three, and all must give way.
	floodSlots = 4
)

// Key is what a queue knows about one key. A call without a key has a nil Key.
type Key struct {
	usage
	id       uint64
	lastCall clock.Time
	called   bool // it counts as active, for less and less since lastCall
	estimate latencyEstimate
	lanes    *[numClasses]lane // nil until one of its calls waits
	idle     link[Key]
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

	limit    int // the slots in the pool
	pace     pace
	heldFrom [numLevels]int32 // the slots that the keys of each level and above hold
	active   float64          // about how many keys have called lately
	lastCall clock.Time
}

var nameSeed = maphash.MakeSeed()

func (t *keyTable) setLimit(slots int) { t.limit = slots }

func (t *keyTable) setUsualCall(d time.Duration) { t.pace.usualCall = d }

// span returns about how long use is remembered.
func (t *keyTable) span() time.Duration { return t.pace.span() }

// get returns the key of that name. A new one may take the place of an idle one.
func (t *keyTable) get(name string, now clock.Time) *Key {
	if name == "" {
		return &t.unkeyed
	}
	id := maphash.String(nameSeed, name)
	k := t.byID[id]
	if k != nil {
		return k
	}
	if t.byID == nil {
		t.byID, t.pace.began = make(map[uint64]*Key), now
	}
	if t.idle.len < min(idleKeysPerSlot*max(t.limit, 1), maxIdleKeys) {
		k = new(Key)
	} else {
		k = t.forgetOne(now)
	}
	*k = Key{usage: usage{updated: now}, id: id, lanes: k.lanes, idle: link[Key]{value: k}}
	t.byID[id] = k
	t.idle.pushBack(&k.idle)
	return k
}

// named returns k, or nil if k stands for the calls without a key.
func (t *keyTable) named(k *Key) *Key {
	if k == &t.unkeyed {
		return nil
	}
	return k
}

// forgetOne removes an idle key. It prefers one that has used next to nothing,
// since that is how a new key is treated anyway.
func (t *keyTable) forgetOne(now clock.Time) *Key {
	for spared := 0; ; spared++ {
		k := t.idle.first()
		k.idle.remove()
		if k.level == 0 || spared == maxSpared {
			delete(t.byID, k.id)
			return k
		}
		k.set(0, t.pace, now)
		t.idle.pushBack(&k.idle)
	}
}

// update notes that k holds the given slots from now on, or that its waiters changed.
func (t *keyTable) update(k *Key, held int, now clock.Time) {
	if k == &t.unkeyed {
		k.set(held, t.pace, now)
		return
	}
	t.count(k, -k.held)
	k.set(held, t.pace, now)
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
	for l := level(0); l <= k.level && slots != 0; l++ {
		t.heldFrom[l] += int32(slots)
	}
}

// setActive counts k in full among the active keys, or not at all.
func (t *keyTable) setActive(k *Key, active bool, now clock.Time) {
	span := t.span()
	t.active *= fade(t.lastCall, now, span)
	if k.called {
		t.active = max(t.active-fade(k.lastCall, now, span), 0)
	}
	if active {
		t.active++
	}
	t.lastCall, k.lastCall, k.called = now, now, active
}

// withinShare reports whether k uses no more than each active key could. For the
// moment it may hold one slot more, since calls do not come evenly.
func (t *keyTable) withinShare(k *Key) bool {
	share := float64(t.limit) / max(t.active, 1)
	return k.level <= levelOf(share) && float64(k.held) < share+1
}

// held returns the slots that all keys hold together.
func (t *keyTable) held() int { return int(t.heldFrom[0]) }

// heldFromLevel returns the slots that the keys from a level up hold.
func (t *keyTable) heldFromLevel(l level) int {
	if l >= numLevels {
		return 0
	}
	return int(t.heldFrom[l])
}

// split divides the keys into light and heavy, and returns the slots that each side
// holds. k gives way if it is heavy, and beyond an equal share.
//
// A key is light while far heavier ones hold more than all the keys in between, so
// a busy key does not give way for the shortage that a flood causes.
func (t *keyTable) split(k *Key) (givesWay bool, light, heavy float64) {
	from := level(levelGap)
	for 2*t.heldFromLevel(max(from+levelGap, levelOf(floodSlots))) > t.heldFromLevel(from) {
		from++
	}
	heavy = float64(t.heldFromLevel(from))
	light = float64(t.held()+t.unkeyed.held) - heavy
	return k.level >= from && t.named(k) != nil && !t.withinShare(k), light, heavy
}
