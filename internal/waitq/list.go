package waitq

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Waiter is a call that waits for a slot.
type Waiter struct {
	class    Class
	key      *Key
	deadline clock.Time
	estimate *latencyEstimate // decides whether the deadline can still be met
	arrival  uint64
	// done is made for each wait, because a channel that was made in one
	// synctest bubble cannot be used in another.
	done    chan struct{}
	refusal Refusal // set before done is closed

	list       *list // nil once the wait has ended
	prev, next *Waiter
}

// Done returns a channel that is closed when the wait has ended.
func (w *Waiter) Done() <-chan struct{} { return w.done }

// Class returns the class of the call.
func (w *Waiter) Class() Class { return w.class }

// Result says how the wait ended. If the refusal is [None], the call holds a
// slot, and must pass the key to [Queue.Release].
func (w *Waiter) Result() (*Key, Refusal) { return w.key, w.refusal }

// Claim is what a call asks for.
type Claim struct {
	Class   Class
	Key     string        // empty if the call has no key
	MaxWait time.Duration // zero means that it does not wait
}

// list orders waiters by class, then by arrival.
type list struct {
	classes [numClasses]struct {
		head, tail *Waiter
		len        int
	}
}

func (l *list) first() *Waiter {
	for i := range l.classes {
		if w := l.classes[i].head; w != nil {
			return w
		}
	}
	return nil
}

func (l *list) last(c Class) *Waiter { return l.classes[c].tail }

// ahead returns how many would be served before a newcomer of class c.
func (l *list) ahead(c Class) (n int) {
	for i := range c + 1 {
		n += l.classes[i].len
	}
	return n
}

// insert puts w in its place. That is the back for a newcomer. A waiter that
// returns to a list left it from the front, so the search from there is short.
func (l *list) insert(w *Waiter) {
	c := &l.classes[w.class]
	w.list, w.prev, w.next = l, c.tail, nil
	if c.tail != nil && c.tail.arrival > w.arrival {
		w.next = c.head
		for w.next.arrival < w.arrival {
			w.next = w.next.next
		}
		w.prev = w.next.prev
	}
	if w.prev == nil {
		c.head = w
	} else {
		w.prev.next = w
	}
	if w.next == nil {
		c.tail = w
	} else {
		w.next.prev = w
	}
	c.len++
}

func (l *list) remove(w *Waiter) {
	c := &l.classes[w.class]
	if w.prev == nil {
		c.head = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		c.tail = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.list, w.prev, w.next = nil, nil, nil
	c.len--
}

// take moves w here from the list that it is in.
func (l *list) take(w *Waiter) {
	w.list.remove(w)
	l.insert(w)
}
