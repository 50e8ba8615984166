package bulkhead

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Quota is a second limit on a bulkhead, for a coordinator that shares one
// ceiling among processes, as bulkheadredis does. The lower of limit and quota
// is in force, so the coordinator and [Bulkhead.SetLimit] never undo each other.
// Unlike limit 0, a quota of 0 lets calls wait for it to rise.
type Quota struct {
	b       *Bulkhead
	demand  chan struct{}
	expires atomic.Int64 // a clock.Time; written under limits.mu

	slots, after int // under limits.mu
}

// NewQuota puts the bulkhead under a quota of slots. It can have one at a time.
func (b *Bulkhead) NewQuota(slots int) (*Quota, error) {
	q := &Quota{b: b, demand: make(chan struct{}, 1), slots: max(slots, 0)}
	q.expires.Store(int64(clock.Never))
	b.advanceNow()
	var ok bool
	q.update(func() { ok = b.limits.quota.CompareAndSwap(nil, q) })
	if !ok {
		return nil, fmt.Errorf("bulkhead %s: already under a quota", b.cfg.Name)
	}
	return q, nil
}

// Set allows slots calls until the given time, and after calls from then on.
// Each admission checks the time itself, so the quota lapses even if its owner
// never runs again. Like SetLimit, it returns at once and running calls finish.
func (q *Quota) Set(slots int, until time.Time, after int) {
	q.b.advanceNow()
	q.update(func() {
		q.slots, q.after = max(slots, 0), max(after, 0)
		q.expires.Store(int64(clock.Of(until)))
		q.lapseLocked(clock.Now())
	})
}

// Demand returns a channel that has a value ready after a call took the last
// free slot or found none.
func (q *Quota) Demand() <-chan struct{} { return q.demand }

// Remove lifts the quota. Set has no effect afterwards.
func (q *Quota) Remove() {
	q.b.advanceNow()
	q.update(func() { q.b.limits.quota.CompareAndSwap(q, nil) })
}

func (q *Quota) signal() {
	select {
	case q.demand <- struct{}{}:
	default:
	}
}

func (q *Quota) expire(now clock.Time) {
	if int64(now) >= q.expires.Load() {
		q.update(func() { q.lapseLocked(now) })
	}
}

func (q *Quota) lapseLocked(now clock.Time) {
	if int64(now) >= q.expires.Load() {
		// The semaphore shrinks first. Until it has, other calls must go on seeing
		// the time as past, and wait for the lock.
		q.slots = q.after
		q.b.limits.applyLocked()
		q.expires.Store(int64(clock.Never))
	}
}

func (q *Quota) update(change func()) {
	l := &q.b.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.applyLocked()
}
