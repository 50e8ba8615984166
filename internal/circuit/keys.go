package circuit

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// MaxKeys is how many keys can have a circuit at once.
	MaxKeys = 10_000
	// forgetAfter is how long the circuit of a key outlives the key's last call.
	// It is longer than any Retry-After that a circuit honours.
	forgetAfter = 10 * time.Minute
)

// keyTable holds the circuits of the keys that are failing. It is safe for
// concurrent use, and takes no lock while it is empty.
type keyTable struct {
	size atomic.Int32 // written under mu

	mu    sync.Mutex
	byKey map[string]*keyEntry
	// The entries, least recently used first. Closed ones are dropped first, so
	// that a flood of keys which fail once does not push out those known to be dead.
	closed, tripped list.List
}

type keyEntry struct {
	key     string
	breaker *breaker
	used    clock.Time
	list    *list.List
	element *list.Element
}

// with calls fn with the circuit of a key. If there is none it uses create, or
// if that is nil, does nothing. It drops the circuit if fn returns false.
func (t *keyTable) with(key string, now clock.Time, create func() *breaker, fn func(*breaker) (keep bool)) {
	if create == nil && t.size.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.byKey[key]
	if e == nil {
		if create == nil {
			return
		}
		e = t.addLocked(key, create())
	}
	e.used = now
	if !fn(e.breaker) {
		t.dropLocked(e)
		return
	}
	to := &t.closed
	if e.breaker.isTripped() {
		to = &t.tripped
	}
	if e.list == to {
		to.MoveToBack(e.element)
		return
	}
	e.list.Remove(e.element)
	e.list, e.element = to, to.PushBack(e)
}

func (t *keyTable) addLocked(key string, b *breaker) *keyEntry {
	if len(t.byKey) == MaxKeys {
		oldest := t.closed.Front()
		if t.closed.Len() < MaxKeys/10 { // new keys must keep room to show that they fail
			oldest = t.tripped.Front()
		}
		t.dropLocked(oldest.Value.(*keyEntry))
	}
	if t.byKey == nil {
		t.byKey = map[string]*keyEntry{}
	}
	e := &keyEntry{key: key, breaker: b, list: &t.closed}
	e.element, t.byKey[key] = t.closed.PushBack(e), e
	t.size.Add(1)
	return e
}

func (t *keyTable) dropLocked(e *keyEntry) {
	if e.breaker.isTripped() {
		e.breaker.set(Closed, "the key was forgotten")
	}
	e.list.Remove(e.element)
	delete(t.byKey, e.key)
	if t.size.Add(-1) == 0 {
		t.byKey = nil // a map never shrinks
	}
}

// forgetUnused drops the circuits of keys that have had no call for a long time.
func (t *keyTable) forgetUnused(now clock.Time) {
	if t.size.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range [...]*list.List{&t.closed, &t.tripped} {
		for l.Len() > 0 && now.Sub(l.Front().Value.(*keyEntry).used).Abs() > forgetAfter {
			t.dropLocked(l.Front().Value.(*keyEntry))
		}
	}
}

// each calls fn for every circuit, and drops those for which it returns false.
func (t *keyTable) each(fn func(*breaker) (keep bool)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.byKey {
		if !fn(e.breaker) {
			t.dropLocked(e)
		}
	}
}

func (t *keyTable) countTripped() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tripped.Len()
}
