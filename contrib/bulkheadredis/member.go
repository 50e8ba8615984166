package bulkheadredis

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
)

// Member is a bulkhead's place in a fleet, from [Start] or [Join]. It runs a
// goroutine until [Member.Leave].
type Member struct {
	cfg   Config
	b     *bulkhead.Bulkhead
	quota *bulkhead.Quota
	lease *lease
	link  *link

	leave         sync.Once
	leaving, left chan struct{}
	leaveErr      error // set before left is closed

	mu     sync.Mutex
	status Status // but for the shares, which the lease knows
}

// Status is a member's view of its lease and of the fleet.
type Status struct {
	// Ready is true from when the fleet has taken the replica in, which is when
	// [Join] returns, until [Member.Leave]. It stays true while Redis is down, so a
	// readiness check may use it.
	Ready bool
	// Share is how many calls the fleet lets this replica run now.
	Share int
	// Standing is how much of Share it keeps when Redis is down, the floor included.
	Standing int
	// Renewed is when Redis last renewed the lease. It is zero before the first time.
	Renewed time.Time
	// Err is why the latest renewal failed. It is nil if that succeeded.
	Err error

	// The rest is what Redis said at the time of Renewed.

	// Frozen is true while nothing new is granted, after a first start or lost state.
	Frozen bool
	// Total is the ceiling in force: the lowest Total among the replicas.
	Total int
	// Held is how many slots are out on lease or set aside after lost state.
	Held int
	// Running is how many calls the replicas last reported.
	Running int
}

// Status returns the state of the lease. It does not talk to Redis.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.status
	s.Share, s.Standing = m.lease.slots()
	if m.isLeaving() {
		s.Ready, s.Share, s.Standing = false, 0, 0
	}
	return s
}

// SetTotal changes this replica's [Config.Total] from its next renewal on. The
// lowest value wins, so one replica can lower the ceiling for as long as it runs,
// and all have to raise it. Running calls finish. After an error nothing has changed.
func (m *Member) SetTotal(n int) error {
	cfg := m.cfg
	cfg.Total = n
	if err := cfg.validate(nil); err != nil {
		return fmt.Errorf("bulkheadredis: set the total of fleet %q: %w", cfg.Name, err)
	}
	if m.isLeaving() {
		return fmt.Errorf("bulkheadredis: set the total of fleet %q: this replica has left", cfg.Name)
	}
	m.link.setTotal(n)
	return nil
}

// Leave stops admitting calls, waits for the running ones, and gives their slots
// back to the fleet. If ctx ends first it returns that error, and the rest goes
// on in the background. If Redis cannot be told it returns that error, and the
// slots return as those of a dead replica do. It may be called more than once.
//
// Calls outside the fleet would break its ceiling, so Leave sets the bulkhead's
// limit to 0, and a change of settings made meanwhile does not lift that. To use
// the bulkhead again once Leave has finished, call [bulkhead.Bulkhead.SetLimit].
func (m *Member) Leave(ctx context.Context) error {
	m.leave.Do(func() {
		_ = m.b.SetLimit(0) // 0 is always valid
		close(m.leaving)
	})
	var err error
	select {
	case <-m.left:
		err = m.leaveErr
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("bulkheadredis: leave fleet %q: %w", m.cfg.Name, err)
	}
	return nil
}

func (m *Member) isLeaving() bool {
	select {
	case <-m.leaving:
		return true
	default:
		return false
	}
}

func (m *Member) run(ctx context.Context) {
	defer close(m.left)
	m.keepLease(ctx)
	m.leaveErr = m.drain(ctx)
	_ = m.b.SetLimit(0) // it may have been raised since Leave began
	m.quota.Remove()
}

// keepLease renews at the pace that the ledger sets, and sooner on demand. The
// first renewal comes at once, to report calls that began during Join.
func (m *Member) keepLease(ctx context.Context) {
	var pausedUntil time.Time // demand is not heeded before this
	for onDemand := false; !m.isLeaving(); {
		renew, pause := m.renew(ctx)
		now := time.Now()
		if onDemand {
			pausedUntil = now.Add(pause)
		}
		due := now.Add(renew)
		m.await(min(renew, pausedUntil.Sub(now)), nil)
		onDemand = m.await(time.Until(due), m.quota.Demand())
	}
}

// await waits for d, a signal or Leave, and reports whether it was the signal. It keeps
// no timer between waits: one that expires unattended in a synctest bubble can
// crash the race detector.
func (m *Member) await(d time.Duration, signal <-chan struct{}) bool {
	if d <= 0 {
		return false
	}
	select {
	case <-signal:
		return true
	case <-time.After(d):
	case <-m.leaving:
	}
	return false
}

// renew makes one attempt, and returns the pace for the next.
func (m *Member) renew(ctx context.Context) (renew, pause time.Duration) {
	sent, before := time.Now(), m.Status()
	reply, err := m.link.exchange(ctx, m.cfg.Lease/4)
	if err != nil {
		m.mu.Lock()
		m.status.Err = err
		m.mu.Unlock()
		if before.Err == nil {
			m.log(ctx, slog.LevelWarn, "cannot renew the lease", slog.String("error", err.Error()))
		}
		return m.retryAfter(), m.retryAfter()
	}
	m.adopt(reply, sent)
	if before.Err != nil {
		m.log(ctx, slog.LevelInfo, "lease renewed again")
	}
	if reply.Frozen > 0 && !before.Frozen {
		m.log(ctx, slog.LevelWarn, "the fleet is new or Redis may have lost state, so shares are frozen",
			slog.Duration("for", reply.Frozen.Duration()))
	}
	return reply.Renew.Duration(), reply.Pause.Duration()
}

func (m *Member) retryAfter() time.Duration { return m.cfg.Lease / 20 }

func (m *Member) adopt(reply ledger.Reply, sent time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lease.adopt(reply.Grant, sent)
	m.link.confirm(reply.Grant)
	m.status = Status{
		Ready: m.status.Ready || reply.Frozen == 0, Renewed: sent, Frozen: reply.Frozen > 0,
		Total: reply.Fleet.Total, Held: reply.Fleet.Held, Running: reply.Fleet.Running,
	}
}

// drain gives slots back as their calls end, and then signs off.
func (m *Member) drain(ctx context.Context) error {
	m.lease.adopt(ledger.Grant{}, time.Now())
	m.link.giveUp()
	for {
		if _, err := m.link.exchange(ctx, m.cfg.Lease/4); m.link.signedOff() {
			return err
		}
		time.Sleep(min(m.retryAfter(), 250*time.Millisecond))
	}
}

func (m *Member) log(ctx context.Context, level slog.Level, msg string, attrs ...slog.Attr) {
	attrs = append(attrs, slog.String("fleet", m.cfg.Name))
	cmp.Or(m.cfg.Logger, slog.Default()).LogAttrs(ctx, level, "bulkheadredis: "+msg, attrs...)
}
