package circuit

import (
	"sync"
	"sync/atomic"
)

const (
	// maxPending bounds the changes that wait for a listener that is stuck.
	maxPending = 4 * MaxKeys
	// maxBatch bounds how long one caller is kept busy with the changes of others.
	maxBatch = 100
)

// changeQueue holds changes of state, which are made under locks, until a caller
// can pass them on outside any. The zero value is ready.
type changeQueue struct {
	nonEmpty atomic.Bool // written under mu

	mu         sync.Mutex
	pending    []Change
	delivering bool
}

func (q *changeQueue) add(c Change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) == maxPending {
		q.pending[maxPending-1].Dropped++
		return
	}
	q.pending = append(q.pending, c)
	q.nonEmpty.Store(true)
}

func (q *changeQueue) hasAny() bool { return q.nonEmpty.Load() }

func (q *changeQueue) deliver(listener func(Change)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.delivering {
		return
	}
	q.delivering = true
	defer func() { q.delivering = false }()
	for n := 0; n < maxBatch && len(q.pending) > 0; n++ {
		next := q.pending[0]
		q.pending = q.pending[1:]
		func() {
			q.mu.Unlock()
			defer q.mu.Lock()
			listener(next)
		}()
	}
	if len(q.pending) == 0 {
		q.pending = nil
		q.nonEmpty.Store(false)
	}
}
