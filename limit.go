package bulkhead

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/adaptive"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/outcome"
	"github.com/bulkhead/bulkhead/internal/waitq"
)

// AdaptiveConfig makes the limit follow the dependency, between Floor and the
// last limit set. When calls grow slow or meet overload (a timeout, HTTP 429 or
// 503, or [ErrOverloaded]), it cuts the limit as a trial, and keeps the cut only
// if calls do better for it. So a dependency that is slow or failing for reasons
// of its own keeps its slots. The limit climbs back while calls are as quick as
// usual, and each change of direction is logged.
//
// It judges a second or more of calls at a time, and at least 24. A stream's
// latency is its longest wait in [Permit.Await], not its length. With PerKey,
// trouble that one key has alone is left out. Cuts made while only a [Backlog] or
// [Group] runs bind that work alone, and do not show in [Stats].
type AdaptiveConfig struct {
	// Floor is the lowest that the limit may fall. Zero means 1.
	Floor int
}

// limits gives the semaphore the lowest of three limits: the one that was set,
// the adaptive one and the quota.
type limits struct {
	sem *semaphore

	mu       sync.Mutex
	settings *settings
	adaptive adaptive.Limits // stay at the top without Config.Adaptive
}

// apply puts new settings in force.
func (l *limits) apply(s *settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings == nil || l.settings.restarts != s.restarts {
		l.adaptive.Reset(s.adaptiveFloor(), s.Limit)
	}
	l.settings = s
	l.applyLocked()
}

// refresh applies the limits again, after a quota has changed.
func (l *limits) refresh() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyLocked()
}

// begin tells the adaptive limit of an admitted call.
func (l *limits) begin(now clock.Time, deferred bool) adaptive.Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.applyIfMovedLocked(l.adaptive.Live(), l.adaptive.Deferred())
	return l.adaptive.Begin(now, l.sem.isFull(), deferred)
}

// end tells the adaptive limit how a call ended, and applies what follows.
func (l *limits) end(c adaptive.Call, e *outcome.Ending) adaptive.Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.applyIfMovedLocked(l.adaptive.Live(), l.adaptive.Deferred())
	return l.adaptive.End(c, adaptive.Sample{Outcome: e.ForAdaptive(), Start: e.Start, Latency: e.Latency, Key: e.Key}, e.Deferred, e.End)
}

// applyIfMovedLocked applies the adaptive limits if they are no longer live and deferred.
func (l *limits) applyIfMovedLocked(live, deferred int) {
	if live != l.adaptive.Live() || deferred != l.adaptive.Deferred() {
		l.applyLocked()
	}
}

func logTurn(ctx context.Context, s *settings, c adaptive.Change) {
	msg := "adaptive limit rising"
	if c.To < c.From {
		msg = "adaptive limit falling"
	}
	s.log.Write(ctx, slog.LevelInfo, msg, slog.Int("from", c.From), slog.Int("to", c.To), slog.String("cause", c.Cause))
}

func (l *limits) applyLocked() {
	s := l.settings
	rules := slotRules{
		Rules:    waitq.Rules{Limit: l.adaptive.Live(), Places: cmp.Or(s.MaxQueue, s.Limit), Reserved: s.Reserved, PerKey: s.PerKey},
		disabled: s.Limit == 0, dryRun: s.DryRun, quota: noQuota, deferred: l.adaptive.Deferred(),
	}
	if s.quota != nil {
		rules.quota = s.quota.allowed()
		rules.Limit = min(rules.Limit, rules.quota)
	}
	l.sem.configure(rules)
}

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

func (q *Quota) expired(now clock.Time) bool { return int64(now) >= q.expires.Load() }

func (q *Quota) expire(now clock.Time) {
	if q.expired(now) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.applyLocked(now)
	}
}

func (q *Quota) applyLocked(now clock.Time) {
	if q.expired(now) {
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
