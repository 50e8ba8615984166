package bulkhead

import (
	"fmt"
	"sync"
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
	timeout time.Duration // the bulkhead's, when the quota began

	mu      sync.Mutex
	slots   atomic.Int64 // written under mu
	expires atomic.Int64 // a clock.Time; written under mu
	after   int          // the slots once it has expired
}

// NewQuota puts the bulkhead under a quota of slots. It can have one at a time.
func (b *Bulkhead) NewQuota(slots int) (*Quota, error) {
	b.catchUp()
	q := &Quota{b: b, demand: make(chan struct{}, 1)}
	q.slots.Store(int64(max(slots, 0)))
	q.expires.Store(int64(clock.Never))
	if !b.updater.swapQuota(nil, func(s *settings) *Quota { q.timeout = s.Timeout; return q }) {
		return nil, fmt.Errorf("bulkhead %s: already under a quota", b.Name())
	}
	return q, nil
}

// Set allows slots calls until the given time, and after calls from then on.
// Each admission checks the time itself, so the quota lapses even if its owner
// never runs again. Like SetLimit, it returns at once and running calls finish.
func (q *Quota) Set(slots int, until time.Time, after int) {
	q.b.advance(clock.Now())
	q.mu.Lock()
	defer q.mu.Unlock()
	now, expires := clock.Now(), clock.Of(until)
	if q.after = max(after, 0); now >= expires {
		slots = after
	}
	q.slots.Store(int64(max(slots, 0)))
	q.expires.Store(int64(expires))
	q.applyLocked(now)
}

// Demand returns a channel that has a value ready after a call took the last
// free slot or found none.
func (q *Quota) Demand() <-chan struct{} { return q.demand }

// Remove lifts the quota. Set has no effect afterwards.
func (q *Quota) Remove() {
	q.b.catchUp()
	q.b.updater.swapQuota(q, func(*settings) *Quota { return nil })
}

func (q *Quota) longestTimeout() time.Duration { return q.timeout }

func (q *Quota) allowed() int { return int(q.slots.Load()) }

func (q *Quota) signalDemand() { notify(q.demand) }

func (q *Quota) expire(now clock.Time) {
	if int64(now) >= q.expires.Load() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.applyLocked(now)
	}
}

func (q *Quota) applyLocked(now clock.Time) {
	if int64(now) >= q.expires.Load() {
		q.slots.Store(int64(q.after))
		// The semaphore shrinks first. Until it has, other calls must go on seeing
		// the time as past, and wait for the lock.
		defer q.expires.Store(int64(clock.Never))
	}
	q.b.limits.refresh()
}

// notify leaves a value in a channel of capacity 1, unless one is there.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
