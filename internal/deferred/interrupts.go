package deferred

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Interrupts tells calls that wait to look again, so that none has to poll. Each
// listens under a key. The zero value is ready, and safe for concurrent use.
type Interrupts[K comparable] struct {
	listening atomic.Int64 // lets Send skip the lock
	mu        sync.Mutex
	byKey     map[K][]chan struct{}
}

// Listen returns a channel that the next Send for key, or SendAll, closes. Call
// stop when the wait is over.
func (in *Interrupts[K]) Listen(key K) (_ <-chan struct{}, stop func()) {
	c := make(chan struct{})
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.byKey == nil {
		in.byKey = map[K][]chan struct{}{}
	}
	in.byKey[key] = append(in.byKey[key], c)
	in.listening.Add(1)
	return c, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.listening.Add(-1)
		in.byKey[key] = slices.DeleteFunc(in.byKey[key], func(other chan struct{}) bool { return other == c })
		if len(in.byKey[key]) == 0 {
			delete(in.byKey, key)
		}
	}
}

// Send interrupts those who listen under key.
func (in *Interrupts[K]) Send(key K) {
	if in.listening.Load() > 0 {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.sendLocked(key)
	}
}

// SendAll interrupts everyone.
func (in *Interrupts[K]) SendAll() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for key := range in.byKey {
		in.sendLocked(key)
	}
}

func (in *Interrupts[K]) sendLocked(key K) {
	for _, c := range in.byKey[key] {
		close(c)
	}
	delete(in.byKey, key)
}
