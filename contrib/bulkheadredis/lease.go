package bulkheadredis

import (
	"sync"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
)

// lease puts grants in force on a quota: the share, then the standing share, then
// the floor. The quota falls to the floor by itself, so a timer that is late
// costs calls but never the ceiling.
type lease struct {
	quota         *bulkhead.Quota
	length, grace time.Duration // as the replica honours them

	mu       sync.Mutex
	grant    ledger.Grant
	sent     time.Time // when the request for it was
	standing bool      // the share has given way to the standing share
	timer    *time.Timer
}

// newLease leaves a tenth of each span as a margin, for pauses and for clocks
// that run at different rates.
func newLease(quota *bulkhead.Quota, cfg Config) *lease {
	return &lease{quota: quota, length: cfg.Lease - cfg.Lease/10, grace: cfg.Grace - cfg.Grace/10}
}

// adopt counts from before the request was sent, so however late the reply, the
// grant lapses here before it does in Redis.
func (l *lease) adopt(g ledger.Grant, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
	}
	l.grant, l.sent, l.standing = g, sent, false
	l.quota.Set(g.Share, sent.Add(l.length), g.Floor)
	if g.Standing > 0 {
		// A little before the share lapses, so that no call meets the floor in between.
		l.timer = time.AfterFunc(time.Until(sent.Add(l.length-l.length/20)), l.fallBack)
	}
}

// fallBack reads the grant in force, so it is safe even if it raced with adopt.
func (l *lease) fallBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.grant; g.Standing > 0 {
		l.standing = true
		l.quota.Set(g.Floor+g.Standing, l.sent.Add(l.grace), g.Floor)
	}
}

// slots returns the share now, and how much of it would outlast the lease.
func (l *lease) slots() (share, standing int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g, age := l.grant, time.Since(l.sent)
	standing = g.Floor
	if age < l.grace {
		standing += g.Standing
	}
	if age < l.length && !l.standing {
		return g.Share, standing
	}
	return standing, standing
}
