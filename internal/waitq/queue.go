// Package waitq decides who gets a slot: it orders the calls that wait, keeps
// each key within its share, and refuses calls that would wait in vain.
//
// It knows only how many slots are free, and has no lock. Its owner holds one
// around every method but [Queue.Observe].
package waitq

import (
	"cmp"
	"maps"
	"slices"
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
	KeyFull                  // its key has used its slots, or its places in the queue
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
	PerKey   int // the most slots that one key may hold; zero means no limit
}

// Queue is ready to use once it has been given its Rules.
type Queue struct {
	rules    Rules
	waiting  classCounts // all waiters, parked ones included
	ready    list        // the waiters that are not parked on a full key
	keys     keyTable
	arrivals uint64
	lastMove clock.Time // when a slot last changed hands

	estimates [numClasses]latencyEstimate
}

// SetRules changes the rules. Calls that wait or hold a slot carry on.
func (q *Queue) SetRules(r Rules) {
	recheck := r.PerKey != q.rules.PerKey
	if q.rules = r; recheck {
		q.unparkAll()
	}
}

// Len returns the number of waiters.
func (q *Queue) Len() int { return q.waiting.total() }

// Check says whether a newcomer may take one of the free slots at once. Serve
// the waiters first.
func (q *Queue) Check(c *Claim, free int) Refusal {
	switch {
	case q.keyFull(q.keys.find(c.Key)):
		return KeyFull
	case q.mayTake(c.Class, free):
		return None
	case free > 0:
		return Reserved
	default:
		return Full
	}
}

// Hold notes that a newcomer took a slot. It must pass the result to Release.
func (q *Queue) Hold(key string, now clock.Time) *Key {
	return q.hold(q.keys.findOrAdd(key), now)
}

// Release notes that a call gave its slot back.
func (q *Queue) Release(k *Key, now clock.Time) {
	if q.lastMove = now; k != nil {
		k.held--
		q.tidy(k)
	}
}

// Join puts a call in the queue, or says why it should not wait.
func (q *Queue) Join(c *Claim, deadline, now clock.Time) (*Waiter, Refusal) {
	key := q.keys.find(c.Key)
	if !q.keyHasPlace(key, c.Class) {
		return nil, KeyFull
	}
	if c.Class == Urgent {
		deadline = clock.Never // never shed on a guess
	}
	estimate, ahead, slots := &q.estimates[c.Class], q.ready.ahead(c.Class), q.rules.Limit
	if q.keyFull(key) {
		// It waits for its own key's calls, which may be nothing like the others.
		estimate, ahead, slots = &key.estimate, key.waiting[c.Class], q.rules.PerKey
	}
	if deadline != clock.Never {
		if need := estimate.finishIn(ahead, slots, now.Sub(q.lastMove), now); need > 0 && now.Add(need) > deadline {
			return nil, TooLate
		}
	}
	if !q.waiting.fits(c.Class, q.rules.Places) {
		last := q.ready.last(Background)
		if c.Class != Normal || last == nil {
			return nil, QueueFull
		}
		q.Dismiss(last, QueueFull) // Background calls must not crowd others out of the queue
	}
	q.arrivals++
	q.waiting[c.Class]++
	w := &Waiter{class: c.Class, deadline: deadline, estimate: estimate, arrival: q.arrivals, done: make(chan struct{})}
	if w.key = q.keys.findOrAdd(c.Key); w.key != nil {
		w.key.waiting[c.Class]++
	}
	q.ready.insert(w)
	return w, None
}

// Next chooses the waiter that should have one of the free slots, or nil if none
// should. The waiter stays in the queue until Grant.
func (q *Queue) Next(free int, now clock.Time) *Waiter {
	for w := q.ready.first(); w != nil; w = q.ready.first() {
		switch {
		case q.keyFull(w.key):
			w.key.parked.take(w)
		case !q.mayTake(w.class, free):
			return nil
		case w.deadline != clock.Never && now.Add(w.estimate.shortest(now)) > w.deadline:
			q.Dismiss(w, TooLate) // the slot would be wasted on it
		default:
			return w
		}
	}
	return nil
}

// Grant ends a wait with a slot.
func (q *Queue) Grant(w *Waiter, now clock.Time) {
	q.hold(w.key, now)
	q.Dismiss(w, None)
}

// Dismiss ends a wait with a refusal. It does nothing if the wait has ended.
func (q *Queue) Dismiss(w *Waiter, why Refusal) {
	if w.list == nil {
		return
	}
	w.list.remove(w)
	q.waiting[w.class]--
	if w.key != nil {
		w.key.waiting[w.class]--
		q.tidy(w.key)
	}
	w.refusal = why
	close(w.done)
}

// DismissFrom ends the waits of class c and of every class served after it.
func (q *Queue) DismissFrom(c Class, why Refusal) {
	q.unparkAll()
	for ; c < numClasses; c++ {
		for w := q.ready.last(c); w != nil; w = q.ready.last(c) {
			q.Dismiss(w, why)
		}
	}
}

// Observe learns from a call that has ended and still holds its slot. It needs no lock.
func (q *Queue) Observe(c Class, k *Key, took time.Duration, cutShort bool, now clock.Time) {
	q.estimates[c].observe(took, cutShort, now)
	if k != nil && c <= Normal {
		k.estimate.observe(took, cutShort, now)
	}
}

func (q *Queue) mayTake(c Class, free int) bool {
	return free > c.keepFree(q.rules.Reserved, q.rules.Limit)
}

func (q *Queue) keyFull(k *Key) bool {
	return k != nil && q.rules.PerKey > 0 && k.held >= q.rules.PerKey
}

// keyHasPlace gives a key the same share of the queue as it has of the slots.
func (q *Queue) keyHasPlace(k *Key, c Class) bool {
	r := &q.rules
	if k == nil || r.PerKey == 0 || r.PerKey >= r.Limit {
		return true
	}
	return k.waiting.fits(c, max(int(float64(r.Places)*float64(r.PerKey)/float64(r.Limit)), 1))
}

func (q *Queue) hold(k *Key, now clock.Time) *Key {
	if q.lastMove = now; k != nil {
		k.held++
	}
	return k
}

// tidy sends a parked waiter back in line if there is room for it, and forgets
// an unused key. It follows a departure too, because the one who left may have
// been sent back for room that is now unclaimed.
func (q *Queue) tidy(k *Key) {
	if w := k.parked.first(); w != nil && !q.keyFull(k) {
		q.ready.take(w)
	}
	q.keys.forgetIfUnused(k)
}

// unparkAll sends every parked waiter back in line. The newest goes first, so
// that each lands at the front and insert has no search to make.
func (q *Queue) unparkAll() {
	var parked []*Waiter
	for k := range maps.Values(q.keys.byName) {
		for w := k.parked.first(); w != nil; w = k.parked.first() {
			k.parked.remove(w)
			parked = append(parked, w)
		}
	}
	slices.SortFunc(parked, func(a, b *Waiter) int { return cmp.Compare(b.arrival, a.arrival) })
	for _, w := range parked {
		q.ready.insert(w)
	}
}
