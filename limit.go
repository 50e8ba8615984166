package bulkhead

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/bulkhead/bulkhead/internal/adaptive"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/waitq"
)

// AdaptiveConfig makes the limit follow the dependency, between Floor and the
// last limit set. It falls when over a fifth of the calls time out, get HTTP 429
// or 503, or return [ErrOverloaded], and climbs back as calls succeed.
//
// Latency alone never lowers it. A dependency that is slow for reasons of its
// own needs more slots to serve the same calls, and is no faster for fewer.
type AdaptiveConfig struct {
	// Floor is the lowest that the limit may fall. Zero means 1.
	Floor int
}

// SetLimit changes the limit to n, from 0 to the ceiling, and returns at once.
// Running calls finish, and none is admitted until fewer than n run. Limit 0
// rejects new and waiting calls. An adaptive limit starts again from n. After
// an error nothing has changed.
func (b *Bulkhead) SetLimit(n int) error {
	b.advance(clock.Now())
	for {
		old := b.settings.Load()
		var v validation
		v.limit("SetLimit's limit", n, 0, old.Ceiling)
		if err := v.err(old.Name); err != nil {
			return err
		}
		next := *old
		next.Limit = n
		if b.limits.replace(old, &next, true) {
			return nil
		}
	}
}

// limits puts a bulkhead's settings in force. It gives the semaphore the lowest
// of three limits: the one that was set, the adaptive one and the quota.
type limits struct {
	settings *atomic.Pointer[settings] // written under mu
	sem      *semaphore

	mu       sync.Mutex
	adaptive adaptive.Controller // stays at the top without Config.Adaptive
}

func (l *limits) init(current *atomic.Pointer[settings], sem *semaphore, first *settings) {
	l.settings, l.sem = current, sem
	l.replace(nil, first, true)
}

// replace puts next in force, unless old has been replaced meanwhile. With
// restart, the adaptive limit starts again from the top.
func (l *limits) replace(old, next *settings, restart bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.settings.CompareAndSwap(old, next) {
		return false
	}
	if restart {
		l.adaptive.Reset(cmp.Or(next.Adaptive, &AdaptiveConfig{}).Floor, next.Limit)
	}
	l.applyLocked()
	return true
}

// refresh applies the limits again, after a quota has changed.
func (l *limits) refresh() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyLocked()
}

func (l *limits) epoch() uint32 { return l.adaptive.Epoch() }

func (l *limits) adapt(epoch uint32, o outcome) {
	sample := adaptive.Sample{Epoch: epoch, Overloaded: o.overload()}
	if o != succeeded && !sample.Overloaded || !l.adaptive.Matters(sample) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.adaptive.Observe(sample) {
		l.applyLocked()
	}
}

func (l *limits) applyLocked() {
	s := l.settings.Load()
	rules := waitq.Rules{Limit: l.adaptive.Limit(), Places: cmp.Or(s.MaxQueue, s.Limit), Reserved: s.Reserved, PerKey: s.PerKey}
	if s.quota != nil {
		rules.Limit = min(rules.Limit, s.quota.allowed())
	}
	l.sem.configure(rules, s.Limit == 0)
}
