// Package waitq decides who gets a slot: it orders the calls that wait, keeps
// each key within its share, and refuses calls that would wait in vain.
//
// Each key's use of the pool is measured as a level (usage.go, keys.go). Waiters
// stand by class, then level, then arrival (line.go), and heavy keys leave slots
// free for lighter ones that were refused (room.go). A call that could not finish
// in time does not wait (forecast.go), and the queue shortens while that befalls
// one kind of call more than another (crowding.go).
//
// It knows only how many slots are free, and has no lock. Its owner holds one
// around every method but [Queue.Observe].
package waitq

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Refusal says why a call gets no slot.
type Refusal uint8

// The refusals.
const (
	None      Refusal = iota // it is not refused
	Full                     // no slot is free
	Reserved                 // the free slots are kept for a higher class
	KeyFull                  // its key holds all the slots that it may
	GiveWay                  // the free slots are kept for keys that have used less
	QueueFull                // the queue has no place
	TooLate                  // it could not finish before its deadline
	GaveUp                   // it stopped waiting
	Disabled                 // the owner refuses every call for now
	Shutdown                 // the owner refuses every call for good
)

// Rules are the settings of a Queue.
type Rules struct {
	Limit    int // the slots in all
	Places   int // for Urgent waiters, and as many again for Normal and Background together
	Reserved int // the slots that Background calls leave free
	PerKey   int // the most slots that one key may hold; zero means that keys do not matter
}

// Queue is ready to use once it has been given its Rules.
type Queue struct {
	rules    Rules
	waiting  classCounts
	lines    [numClasses]*line // each is nil until a call of its class waits
	arrivals uint64
	grants   uint64
	lastMove clock.Time // when a slot last changed hands

	keys keyTable
	// Room is kept for refused Normal calls, and apart from that for Background
	// ones, because a call never gives way to one of a lower class.
	rooms [Background - Normal + 1]room

	forecast forecast
	crowding crowding
}

// SetRules changes the rules. Calls that wait or hold a slot carry on.
func (q *Queue) SetRules(r Rules) {
	q.keys.setLimit(r.Limit)
	recheck := r.PerKey != q.rules.PerKey
	if q.rules = r; !recheck {
		return
	}
	for _, l := range q.lines {
		if l != nil {
			for _, k := range l.keys() {
				q.place(k)
			}
		}
	}
}

// Len returns the number of waiters.
func (q *Queue) Len() int { return q.waiting.total() }

// Sharing reports whether keys hold slots. While they do, Check must hear of
// every call that is refused, even one without a key.
func (q *Queue) Sharing() bool { return q.keys.held() > 0 }

// Check says whether a newcomer may take one of the free slots at once. Serve
// the waiters first. If the call will not wait, a refusal gives its key a claim
// on the slots that come free.
func (q *Queue) Check(c *Claim, free int, now clock.Time) Refusal {
	k := q.keys.get(c.Key, now)
	if q.rules.PerKey > 0 {
		q.keys.setActive(k, true, now)
		if c.Nested { // so the calls without a key are not a party of their own
			q.keys.setActive(&q.keys.unkeyed, false, now)
		}
		q.update(k, k.held, now)
	}
	refusal := q.mayTake(c.Class, k, free, now)
	if refusal == None && k.waiting(c.Class) > 0 && !c.Nested {
		refusal = Full // the slot has only just become its key's, and others came first
	}
	if c.MaxWait == 0 && (refusal == Full || refusal == GiveWay) {
		q.refused(c.Class, k, now)
	}
	return refusal
}

// Hold notes that a newcomer took a slot. It must pass the result to Release.
func (q *Queue) Hold(key string, now clock.Time) *Key {
	k := q.keys.get(key, now)
	q.hold(k, now)
	return q.keys.named(k)
}

// Release notes that a call gave its slot back.
func (q *Queue) Release(k *Key, now clock.Time) {
	if q.lastMove = now; k != nil {
		q.update(k, k.held-1, now)
	}
}

// Join puts a call in the queue, or says why it should not wait.
func (q *Queue) Join(c *Claim, deadline, now clock.Time) (*Waiter, Refusal) {
	k := q.keys.get(c.Key, now)
	if q.lines[c.Class] == nil {
		q.lines[c.Class] = new(line)
	}
	if c.Class == Urgent || c.Class == Deferred {
		deadline = clock.Never // never shed on a guess
	}
	inTime, harm := q.judge(c.Class, k, deadline, now)
	if !inTime {
		q.crowding.lost(harm, q.rules.Places)
		q.refused(c.Class, k, now)
		return nil, TooLate
	}
	if !q.findPlace(c.Class, k, now) {
		q.refused(c.Class, k, now)
		return nil, q.noPlace(k)
	}
	q.arrivals++
	q.waiting[c.Class]++
	w := &Waiter{
		class: c.Class, key: q.keys.named(k), lane: k.lane(c.Class),
		arrival: q.arrivals, arrived: now, deadline: deadline, harm: harm, done: make(chan struct{}),
	}
	w.link.value = w
	q.lines[c.Class].add(w)
	q.update(k, k.held, now)
	if q.crowds(c.Class, k) {
		q.crowding.joined(deadline, k.level)
	}
	return w, None
}

// Next chooses the waiter that should have one of the free slots, or nil if none
// should. The waiter stays in the queue until Grant.
func (q *Queue) Next(free int, now clock.Time) *Waiter {
	q.measure(free, now)
	for c := range numClasses {
		for free > 0 && q.waiting[c] > 0 {
			w := q.firstOf(c, free, now)
			if w == nil {
				break
			}
			if w.deadline == clock.Never || q.forecast.hasTime(w, q.lines[c].readyUnder(numLevels)-1, now) {
				return w
			}
			q.Dismiss(w, TooLate, now) // the slot would be wasted on it
		}
	}
	return nil
}

// Grant ends a wait with a slot.
func (q *Queue) Grant(w *Waiter, now clock.Time) {
	q.hold(w.lane.key, now)
	q.Dismiss(w, None, now)
	// A key's level is only brought up to date when something happens to it. Look
	// at one waiting key each time, or one that was heavy could stay last for good.
	q.grants++
	if k := q.lines[w.class].frontOf(level(q.grants % numLevels)); k != nil {
		q.update(k, k.held, now)
	}
}

// Dismiss ends a wait with a refusal. It does nothing if the wait has ended.
func (q *Queue) Dismiss(w *Waiter, why Refusal, now clock.Time) {
	if !w.link.listed() {
		return
	}
	k := w.lane.key
	q.lines[w.class].remove(w, why == None)
	q.waiting[w.class]--
	q.update(k, k.held, now)
	if why == TooLate || why == GaveUp && now >= w.deadline {
		q.crowding.lost(w.harm, q.rules.Places)
	}
	if why == TooLate || why == GaveUp || why == QueueFull {
		q.refused(w.class, k, now)
	}
	w.refusal = why
	close(w.done)
}

// DismissFrom ends the waits of class c and of every class served after it.
func (q *Queue) DismissFrom(c Class, why Refusal) {
	for now := clock.Now(); c < numClasses; c++ {
		for q.waiting[c] > 0 {
			q.Dismiss(q.lines[c].heaviest().waiters.last(), why, now)
		}
	}
}

// Observe learns from a call that has ended and still holds its slot. It needs no lock.
func (q *Queue) Observe(c Class, k *Key, p Patience, took time.Duration, cutShort bool, now clock.Time) {
	q.forecast.observe(c, k, p, took, cutShort, now)
}

// firstOf returns the first waiter of a class that may take a slot, or nil.
func (q *Queue) firstOf(c Class, free int, now clock.Time) *Waiter {
	a := q.lines[c].first()
	if a == nil {
		return nil
	}
	switch q.mayTake(c, a.key, free, now) {
	case None:
		return a.waiters.first()
	case GiveWay: // and so must every key behind it, but not the calls that have none
		return q.keys.unkeyed.lane(c).waiters.first()
	default:
		return nil
	}
}

func (q *Queue) mayTake(c Class, k *Key, free int, now clock.Time) Refusal {
	switch {
	case q.capped(k):
		return KeyFull
	case free == 0:
		return Full
	case free <= c.keepFree(q.rules.Reserved, q.rules.Limit):
		return Reserved
	case q.keys.named(k) == nil || q.rules.PerKey == 0:
		return None
	}
	for to := Normal; to <= min(c, Background); to++ {
		if free <= to.keepFree(q.rules.Reserved, q.rules.Limit)+q.rooms[to-Normal].keepFree(k, &q.keys, now) {
			return GiveWay
		}
	}
	return None
}

// judge says whether a newcomer can wait and still finish in time, and what harm
// the queue will have done if it cannot.
func (q *Queue) judge(c Class, k *Key, deadline, now clock.Time) (inTime bool, harm float64) {
	q.forecast.arrived(now)
	if q.crowds(c, k) {
		harm = q.crowding.arrived(deadline, k.level, now, pace{usualCall: q.forecast.usualCall(nil)}, q.rules.Limit)
	}
	if deadline == clock.Never {
		return true, 0
	}
	inTime, brief := q.forecast.predict(q.waitFor(c, k, now), c, q.keys.named(k), deadline, now)
	if brief {
		harm = 0 // its own run is what leaves it no time
	}
	return inTime, harm
}

// crowds reports whether a waiter would be in the way of ordinary calls.
func (q *Queue) crowds(c Class, k *Key) bool { return c == Normal && !q.capped(k) }

// waitFor returns what a newcomer would wait behind.
func (q *Queue) waitFor(c Class, k *Key, now clock.Time) wait {
	w := wait{ahead: q.lines[c].ahead(k.lane(c)), slots: q.rules.Limit, sinceMove: now.Sub(q.lastMove)}
	for _, higher := range q.lines[:c] {
		if higher != nil {
			w.ahead += higher.readyUnder(numLevels)
		}
	}
	if q.capped(k) {
		w.ahead, w.slots, w.ownSlots = k.waiting(c), q.rules.PerKey, true
	}
	return w
}

// findPlace reports whether a newcomer has a place in the queue. It may take
// that of a Background call, or of a key that asks for more than its own does.
func (q *Queue) findPlace(c Class, k *Key, now clock.Time) bool {
	places, l := q.rules.Places, q.lines[c]
	if q.crowds(c, k) {
		places = q.crowding.open(places)
	}
	var victim *Waiter
	switch {
	case c == Normal && q.waiting[Normal] >= places:
		victim = l.victim(k.lane(c), places)
	case q.waiting.fits(c, q.rules.Places):
		return true
	case c == Normal:
		victim = q.lines[Background].heaviest().waiters.last()
	default:
		victim = l.victim(k.lane(c), places)
	}
	if victim != nil {
		q.Dismiss(victim, q.noPlace(victim.lane.key), now)
	}
	return victim != nil
}

// noPlace returns the refusal for a call that has no place in the queue.
func (q *Queue) noPlace(k *Key) Refusal {
	if q.capped(k) {
		return KeyFull // the pool may be nearly idle
	}
	return QueueFull
}

// refused gives a key that got no slot a claim on the next ones, unless it has all that it may.
func (q *Queue) refused(c Class, k *Key, now clock.Time) {
	if q.rules.PerKey > 0 && c != Deferred && !q.capped(k) {
		q.rooms[max(c, Normal)-Normal].refused(k, q.forecast.usualCall(q.keys.named(k)), &q.keys, now)
	}
}

func (q *Queue) capped(k *Key) bool {
	return q.rules.PerKey > 0 && k.held >= q.rules.PerKey && q.keys.named(k) != nil
}

func (q *Queue) hold(k *Key, now clock.Time) {
	if q.lastMove = now; q.keys.named(k) != nil {
		q.update(k, k.held+1, now)
	}
	for i := range q.rooms {
		q.rooms[i].admitted(k, &q.keys)
	}
}

// measure catches up with the calls that came and went without the lock. Of the
// slots without a key, one is let off: its call may be about to take a key.
func (q *Queue) measure(free int, now clock.Time) {
	if q.rules.PerKey == 0 {
		return
	}
	q.keys.setUsualCall(q.forecast.usualCall(nil))
	if held := max(q.rules.Limit-free-q.keys.held()-1, 0); held != q.keys.unkeyed.held {
		q.update(&q.keys.unkeyed, held, now)
	}
}

// update notes that k holds the given slots, and puts its waiters where they now belong.
func (q *Queue) update(k *Key, held int, now clock.Time) {
	q.keys.update(k, held, now)
	q.place(k)
}

func (q *Queue) place(k *Key) {
	for c := range numClasses {
		if k.waiting(c) > 0 {
			q.lines[c].place(k.lane(c), q.capped(k))
		}
	}
}
