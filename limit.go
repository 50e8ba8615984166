package bulkhead

import (
	"cmp"
	"sync"

	"github.com/bulkhead/bulkhead/internal/adaptive"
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

// limits gives the semaphore the lowest of three limits: the one that was set,
// the adaptive one and the quota.
type limits struct {
	sem *semaphore

	mu       sync.Mutex
	settings *settings
	adaptive adaptive.Controller // stays at the top without Config.Adaptive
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

func (l *limits) epoch() uint32 { return l.adaptive.Epoch() }

func (l *limits) adapt(epoch uint32, e *ending) {
	sample := adaptive.Sample{Epoch: epoch, Overloaded: e.outcome.overload()}
	if e.outcome != succeeded && e.outcome != answeredNo && !sample.Overloaded || !l.adaptive.Matters(sample) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.adaptive.Observe(sample) {
		l.applyLocked()
	}
}

func (l *limits) applyLocked() {
	s := l.settings
	rules := slotRules{
		Rules:    waitq.Rules{Limit: l.adaptive.Limit(), Places: cmp.Or(s.MaxQueue, s.Limit), Reserved: s.Reserved, PerKey: s.PerKey},
		disabled: s.Limit == 0, dryRun: s.DryRun, quota: noQuota,
	}
	if s.quota != nil {
		rules.quota = s.quota.allowed()
		rules.Limit = min(rules.Limit, rules.quota)
	}
	l.sem.configure(rules)
}
