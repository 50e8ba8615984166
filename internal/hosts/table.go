// Package hosts keeps a route for each of a bounded number of hosts, and replaces
// those that have gone unused.
package hosts

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// Places is how many hosts a table holds, pinned ones aside. Each costs a
	// connection pool and a set of metric series.
	Places = 100
	// MinIdle is how long a host must go unused to lose its place. It limits how
	// fast a stream of new names can make new series.
	MinIdle = 10 * time.Minute
	// searchEvery spares each request of a host with no place from repeating a
	// search that has just failed.
	searchEvery = time.Second
)

// Table maps hosts to values. The zero value is empty and ready, and it is safe
// for concurrent use.
type Table[V comparable] struct {
	searched atomic.Int64 // the clock.Time at which Evict last found nothing

	mu      sync.RWMutex
	entries map[string]*entry[V]
	tidied  clock.Time // when unused pinned entries were last forgotten
	taken   int        // places, by the entries that are not pinned
}

type entry[V comparable] struct {
	host   string
	value  V
	pinned bool
	used   atomic.Int64 // a clock.Time; written under the read lock
}

func (e *entry[V]) idle(now clock.Time) time.Duration { return now.Sub(clock.Time(e.used.Load())) }

// Use returns the value of host, if it has one, and notes that it is in use.
func (t *Table[V]) Use(host string) (value V, ok bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	e := t.entries[host]
	if e == nil {
		return value, false
	}
	e.used.Store(int64(clock.Now()))
	return e.value, true
}

// Add gives host a value unless it has one, and returns the one that it then has.
// It reports false if no place is free. A pinned host needs no place. It is
// never evicted, but may be forgotten once it has gone unused for MinIdle.
func (t *Table[V]) Add(host string, value V, pinned bool) (_ V, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[host]
	if e == nil {
		switch {
		case pinned:
			t.forgetUnusedLocked()
		case t.taken == Places:
			return value, false
		default:
			t.taken++
		}
		if t.entries == nil {
			t.entries = make(map[string]*entry[V])
		}
		e = &entry[V]{host: host, value: value, pinned: pinned}
		t.entries[host] = e
	}
	e.used.Store(int64(clock.Now()))
	return e.value, true
}

// forgetUnusedLocked keeps pinned hosts that come and go from piling up.
func (t *Table[V]) forgetUnusedLocked() {
	if now := clock.Now(); now.Sub(t.tidied).Abs() >= MinIdle {
		t.tidied = now
		maps.DeleteFunc(t.entries, func(_ string, e *entry[V]) bool { return e.pinned && e.idle(now) >= MinIdle })
	}
}

// Delete forgets host, if it still has the given value.
func (t *Table[V]) Delete(host string, value V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[host]; e != nil && e.value == value {
		t.deleteLocked(e)
	}
}

// Evict frees the place of the host that has gone unused for longest, of those
// that have for MinIdle and that canGo accepts. canGo runs outside the table's
// lock. evicted runs under it, and so before the host can be added again.
func (t *Table[V]) Evict(canGo func(value V, idle time.Duration) bool, evicted func(V)) (value V, ok bool) {
	now := clock.Now()
	if since := now.Sub(clock.Time(t.searched.Load())); since >= 0 && since < searchEvery {
		return value, false
	}
	for _, e := range t.unused(now) {
		if canGo(e.value, e.idle(now)) && t.evict(e, now, evicted) {
			return e.value, true
		}
	}
	t.searched.Store(int64(now))
	return value, false
}

func (t *Table[V]) unused(now clock.Time) (list []*entry[V]) {
	t.mu.Lock() // which holds the times still for sorting
	defer t.mu.Unlock()
	for _, e := range t.entries {
		if !e.pinned && e.idle(now) >= MinIdle {
			list = append(list, e)
		}
	}
	slices.SortFunc(list, func(a, b *entry[V]) int { return cmp.Compare(a.used.Load(), b.used.Load()) })
	return list
}

func (t *Table[V]) evict(e *entry[V], now clock.Time, evicted func(V)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries[e.host] != e || e.idle(now) < MinIdle { // taken or used since it was listed
		return false
	}
	t.deleteLocked(e)
	evicted(e.value)
	return true
}

// Values returns the values of all hosts, in no order.
func (t *Table[V]) Values() (values []V) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, e := range t.entries {
		values = append(values, e.value)
	}
	return values
}

func (t *Table[V]) deleteLocked(e *entry[V]) {
	delete(t.entries, e.host)
	if !e.pinned {
		t.taken--
	}
}
