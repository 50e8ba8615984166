package waitq

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Claim is what a call asks for.
type Claim struct {
	Class   Class
	Key     string        // empty if the call has no key
	MaxWait time.Duration // zero means that it does not wait
	Nested  bool          // it brings its key to a slot that was taken without one
}

// Waiter is a call that waits for a slot.
type Waiter struct {
	class    Class
	key      *Key // nil if the call has none
	lane     *lane
	link     link[Waiter] // in no list once the wait has ended
	arrival  uint64
	arrived  clock.Time
	deadline clock.Time
	harm     float64 // what crowding counts if it runs out of time
	// done is made for each wait, because a channel that was made in one
	// synctest bubble cannot be used in another.
	done    chan struct{}
	refusal Refusal // set before done is closed
}

// Done returns a channel that is closed when the wait has ended.
func (w *Waiter) Done() <-chan struct{} { return w.done }

// Class returns the class of the call.
func (w *Waiter) Class() Class { return w.class }

// Result says how the wait ended. If the refusal is [None], the call holds a
// slot, and must pass the key to [Queue.Release].
func (w *Waiter) Result() (*Key, Refusal) { return w.key, w.refusal }

// lane holds one key's waiters of one class, in order of arrival.
type lane struct {
	key     *Key
	waiters list[Waiter]
	link    link[lane]
	rank    *rank // nil while it has no waiters
}

func (a *lane) init(k *Key) { a.key, a.link.value = k, a }

func (a *lane) len() int { return a.waiters.len }

// rank holds the lanes of keys that have used about the same. They take turns.
type rank struct {
	lanes   list[lane]
	waiters int
}

// line orders the waiters of one class: the lightest keys first.
type line struct {
	ready [numLevels]rank
	// capped has the lanes of keys that hold all that they may. Out of the way
	// here, they block nobody, and no release has to skip them.
	capped  [numLevels]rank
	longest *lane // the longest lane when a call last came, which is near enough
}

// first returns the lane whose turn it is, or nil.
func (l *line) first() *lane {
	for i := range l.ready {
		if a := l.ready[i].lanes.first(); a != nil {
			return a
		}
	}
	return nil
}

// heaviest returns a lane of the highest level, or nil if nobody waits.
func (l *line) heaviest() *lane {
	for i := numLevels - 1; i >= 0; i-- {
		if a := l.capped[i].lanes.last(); a != nil {
			return a
		}
		if a := l.ready[i].lanes.last(); a != nil {
			return a
		}
	}
	return nil
}

// readyUnder returns how many could be served now whose keys are under a level.
func (l *line) readyUnder(at level) (n int) {
	for i := range at {
		n += l.ready[i].waiters
	}
	return n
}

// ahead returns about how many would be served before a newcomer to lane a.
func (l *line) ahead(a *lane) int {
	same := &l.ready[a.key.level]
	return l.readyUnder(a.key.level) + min(same.waiters, (a.len()+1)*same.lanes.len)
}

// victim returns the waiter who should give its place in a full queue to a
// newcomer to lane a, or nil if that has no better claim.
func (l *line) victim(a *lane, places int) *Waiter {
	l.measure(a)
	heaviest, longest := l.heaviest(), l.longest
	switch {
	case heaviest == nil:
		return nil
	case longest.len() > a.len()+1 && (longest.key.level >= heaviest.key.level || longest.len() > places/2):
		return longest.waiters.last()
	case heaviest.key.level > a.key.level:
		return heaviest.waiters.last()
	default:
		return nil
	}
}

func (l *line) measure(a *lane) {
	if l.longest == nil || a.len() > l.longest.len() {
		l.longest = a
	}
}

// add puts w at the back of its lane. Call place next.
func (l *line) add(w *Waiter) {
	a := w.lane
	a.waiters.pushBack(&w.link)
	if a.rank != nil {
		a.rank.waiters++
	}
	l.measure(a)
}

// remove takes w out of its lane. If w was served, that was the lane's turn.
func (l *line) remove(w *Waiter, served bool) {
	a := w.lane
	w.link.remove()
	a.rank.waiters--
	if a.len() == 0 {
		a.link.remove()
		a.rank = nil
	} else if served {
		a.link.remove()
		a.rank.lanes.pushBack(&a.link)
	}
}

// place moves a lane with waiters to where its key now belongs. It keeps its
// turn there if it has waited for longer than the lane at the front.
func (l *line) place(a *lane, capped bool) {
	to := &l.ready[a.key.level]
	if capped {
		to = &l.capped[a.key.level]
	}
	if to == a.rank {
		return
	}
	if a.rank != nil {
		a.rank.waiters -= a.len()
		a.link.remove()
	}
	a.rank = to
	to.waiters += a.len()
	if front := to.lanes.first(); front != nil && a.waiters.first().arrival < front.waiters.first().arrival {
		to.lanes.pushFront(&a.link)
	} else {
		to.lanes.pushBack(&a.link)
	}
}

// keys returns the keys that have waiters here.
func (l *line) keys() (keys []*Key) {
	for i := range numLevels {
		for _, r := range []*rank{&l.ready[i], &l.capped[i]} {
			for n := r.lanes.head; n != nil; n = n.next {
				keys = append(keys, n.value.key)
			}
		}
	}
	return keys
}

// frontOf returns the key at the front of a level, or nil.
func (l *line) frontOf(at level) *Key {
	if a := l.ready[at].lanes.first(); a != nil {
		return a.key
	}
	return nil
}
