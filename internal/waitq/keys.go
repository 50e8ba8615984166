package waitq

// Key is what a queue knows about one key. It exists only while the key has
// calls running or waiting. A call without a key has a nil Key.
type Key struct {
	name     string
	held     int
	waiting  classCounts
	estimate latencyEstimate
	// parked holds the waiters that reached the front while the key was full.
	// Out of the way here, they block nobody, and no release has to skip them.
	parked list
}

// keyTable finds keys by name.
type keyTable struct {
	byName map[string]*Key
	spare  *Key // the last one forgotten, which saves most calls an allocation
}

func (t *keyTable) find(name string) *Key {
	if name == "" {
		return nil
	}
	return t.byName[name]
}

func (t *keyTable) findOrAdd(name string) *Key {
	k := t.find(name)
	if k != nil || name == "" {
		return k
	}
	if k, t.spare = t.spare, nil; k == nil {
		k = new(Key)
	}
	if t.byName == nil {
		t.byName = make(map[string]*Key)
	}
	k.name, t.byName[name] = name, k
	return k
}

func (t *keyTable) forgetIfUnused(k *Key) {
	if k.held == 0 && k.waiting.total() == 0 {
		delete(t.byName, k.name)
		*k, t.spare = Key{}, k
	}
}
