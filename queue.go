package bulkhead

import "github.com/bulkhead/bulkhead/internal/clock"

// waiter is a call that waits for a slot.
type waiter struct {
	claim
	entry    *keyEntry
	deadline clock.Time
	estimate *forecast // by which deadline is judged
	arrival  uint64
	// done is made for each wait, because a channel that was made in one
	// synctest bubble cannot be used in another.
	done    chan struct{}
	outcome Reason // set before done is closed

	queue      *queue // nil once it has left
	prev, next *waiter
}

// queue orders waiters by class, then by arrival.
type queue struct {
	lists [numClasses]struct {
		head, tail *waiter
		len        int
	}
}

func (q *queue) first() *waiter {
	for i := range q.lists {
		if w := q.lists[i].head; w != nil {
			return w
		}
	}
	return nil
}

// ahead returns how many would be served before a newcomer of class c.
func (q *queue) ahead(c class) (n int) {
	for i := range c + 1 {
		n += q.lists[i].len
	}
	return n
}

// insert puts w in its place. That is the back for a newcomer. A waiter that
// returns to a queue left it from the front, so the search from there is short.
func (q *queue) insert(w *waiter) {
	l := &q.lists[w.class]
	w.queue, w.prev, w.next = q, l.tail, nil
	if l.tail != nil && l.tail.arrival > w.arrival {
		w.next = l.head
		for w.next.arrival < w.arrival {
			w.next = w.next.next
		}
		w.prev = w.next.prev
	}
	if w.prev == nil {
		l.head = w
	} else {
		w.prev.next = w
	}
	if w.next == nil {
		l.tail = w
	} else {
		w.next.prev = w
	}
	l.len++
}

func (q *queue) remove(w *waiter) {
	l := &q.lists[w.class]
	if w.prev == nil {
		l.head = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		l.tail = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.queue, w.prev, w.next = nil, nil, nil
	l.len--
}

func (w *waiter) moveTo(q *queue) {
	w.queue.remove(w)
	q.insert(w)
}
