package bulkhead

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// SetLimit changes the limit to n, from 0 to the ceiling, and returns at once.
// Running calls finish, and none is admitted until fewer than n run. Limit 0
// rejects new and waiting calls. An adaptive limit starts again from n. After
// an error nothing has changed.
func (b *Bulkhead) SetLimit(n int) error {
	var v validation
	v.limit("SetLimit's limit", n, 0, b.cfg.Ceiling)
	if err := v.err(b.cfg.Name); err != nil {
		return err
	}
	b.advanceNow()
	b.limits.set(n)
	return nil
}

// limits gives the semaphore the lowest of three limits: the one that was set,
// the adaptive one and the quota.
type limits struct {
	sem        *semaphore
	maxQueue   int
	configured atomic.Int64          // written under mu
	quota      atomic.Pointer[Quota] // written under mu

	mu       sync.Mutex
	adaptive adaptiveLimit // stays at the top without Config.Adaptive
}

func (l *limits) init(cfg *Config, sem *semaphore) {
	l.sem, l.maxQueue = sem, cfg.MaxQueue
	if cfg.Adaptive != nil {
		l.adaptive.floor = max(cfg.Adaptive.Floor, 1)
	}
	l.set(cfg.Limit)
}

func (l *limits) set(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.configured.Store(int64(n))
	l.adaptive.reset(n)
	l.applyLocked()
}

func (l *limits) adapt(epoch uint32, v verdict) {
	if l.adaptive.excuses(v) || !l.adaptive.heeds(epoch, v) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.adaptive.heeds(epoch, v) && l.adaptive.observe(v) {
		l.applyLocked()
	}
}

func (l *limits) applyLocked() {
	configured, limit := int(l.configured.Load()), l.adaptive.limit
	if q := l.quota.Load(); q != nil {
		limit = min(limit, q.slots)
	}
	l.sem.resize(limit, cmp.Or(l.maxQueue, configured), configured == 0)
}
