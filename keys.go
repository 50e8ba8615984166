package bulkhead

// keyTable enforces Config.PerKey, under the semaphore's lock. It knows a key
// only while that has calls running or waiting. A call without a key has a nil
// entry, which every method lets through.
type keyTable struct {
	limit   int
	entries map[string]*keyEntry
	spare   *keyEntry // the last one forgotten, which saves most calls an allocation
}

type keyEntry struct {
	name     string
	held     int
	waiting  census
	forecast forecast
	// parked holds the waiters that reached the front while the key was full.
	// Out of the way here, they block nobody, and no release has to skip them.
	parked queue
}

func (t *keyTable) find(name string) *keyEntry {
	if name == "" {
		return nil
	}
	return t.entries[name]
}

// enter returns e, the result of find, or makes the entry if there was none.
func (t *keyTable) enter(e *keyEntry, name string) *keyEntry {
	if e != nil || name == "" {
		return e
	}
	if e, t.spare = t.spare, nil; e == nil {
		e = new(keyEntry)
	}
	if t.entries == nil {
		t.entries = make(map[string]*keyEntry)
	}
	e.name, t.entries[name] = name, e
	return e
}

func (t *keyTable) full(e *keyEntry) bool { return e != nil && e.held >= t.limit }

// hasPlace gives a key the same share of the queue as it has of the slots.
func (t *keyTable) hasPlace(e *keyEntry, c class, places, slots int) bool {
	if e == nil || t.limit >= slots {
		return true
	}
	return e.waiting.fits(c, max(int(float64(places)*float64(t.limit)/float64(slots)), 1))
}

func (t *keyTable) hold(e *keyEntry) *keyEntry {
	if e != nil {
		e.held++
	}
	return e
}

func (t *keyTable) release(e *keyEntry, ready *queue) {
	if e != nil {
		e.held--
		t.tidy(e, ready)
	}
}

func (t *keyTable) join(name string, c class) *keyEntry {
	e := t.enter(t.find(name), name)
	if e != nil {
		e.waiting[c]++
	}
	return e
}

func (t *keyTable) leave(e *keyEntry, c class, ready *queue) {
	if e != nil {
		e.waiting[c]--
		t.tidy(e, ready)
	}
}

// tidy sends a parked waiter back in line if there is room for it, and forgets
// an unused key. It follows a departure too, because the one who left may have
// been sent back for room that is now unclaimed.
func (t *keyTable) tidy(e *keyEntry, ready *queue) {
	if w := e.parked.first(); w != nil && !t.full(e) {
		w.moveTo(ready)
	}
	if e.held == 0 && e.waiting.total() == 0 {
		delete(t.entries, e.name)
		*e, t.spare = keyEntry{}, e
	}
}

// unparkAll sends every parked waiter back in line to be refused. Their order
// no longer matters, and making each the newest keeps insert from searching.
func (t *keyTable) unparkAll(ready *queue) {
	for _, e := range t.entries {
		for w := e.parked.first(); w != nil; w = e.parked.first() {
			w.arrival = 1<<64 - 1
			w.moveTo(ready)
		}
	}
}
