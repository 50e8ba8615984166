package bulkheadredis

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
)

// Member is a bulkhead's place in a fleet, from [Join]. It runs a goroutine until
// [Member.Leave].
type Member struct {
	cfg    Config
	client redis.UniversalClient
	b      *bulkhead.Bulkhead
	quota  *bulkhead.Quota

	leave         sync.Once
	leaving, left chan struct{}
	leaveErr      error // set before left is closed

	// The rest belongs to the one goroutine that talks to Redis. It has a single
	// request open at a time and heeds only the reply to that, so no old reply can
	// revive a share that was given back.
	req             ledger.Request
	demand          demand
	failing, frozen bool // as last logged
}

// Leave stops admitting calls, waits for the running ones, and gives their slots
// back to the fleet. If ctx ends first it returns that error, and the rest goes
// on in the background. If Redis cannot be told it returns that error, and the
// slots return as those of a dead replica do. It may be called more than once.
//
// Calls outside the fleet would break its ceiling, so Leave sets the bulkhead's
// limit to 0. To use the bulkhead again, call [bulkhead.Bulkhead.SetLimit].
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

func (m *Member) run(ctx context.Context) {
	defer close(m.left)
	defer m.quota.Remove()
	m.keepLease(ctx)
	m.leaveErr = m.drain(ctx)
}

// keepLease renews at the pace that the ledger sets, and sooner on demand. The
// first renewal comes at once, to report calls that began during Join.
func (m *Member) keepLease(ctx context.Context) {
	var pausedUntil time.Time // demand is not heeded before this
	for onDemand := false; ; {
		renew, pause := m.renew(ctx)
		now := time.Now()
		if onDemand {
			pausedUntil = now.Add(pause)
		}
		due := now.Add(renew)
		m.await(min(renew, pausedUntil.Sub(now)), nil)
		onDemand = m.await(time.Until(due), m.quota.Demand())
		select {
		case <-m.leaving:
			return
		default:
		}
	}
}

// await waits for d, demand or Leave, and reports whether it was demand. It keeps
// no timer between waits: one that expires unattended in a synctest bubble can
// crash the race detector.
func (m *Member) await(d time.Duration, demand <-chan struct{}) bool {
	if d <= 0 {
		return false
	}
	select {
	case <-demand:
		return true
	case <-time.After(d):
	case <-m.leaving:
	}
	return false
}

// renew makes one attempt, and returns the pace for the next.
func (m *Member) renew(ctx context.Context) (renew, pause time.Duration) {
	sent := time.Now()
	reply, err := m.exchange(ctx, m.cfg.Lease/4)
	m.logChanges(ctx, reply, err)
	if err != nil {
		return m.retryAfter(), m.retryAfter()
	}
	m.adopt(reply.Grant, sent)
	return reply.Renew.Duration(), reply.Pause.Duration()
}

func (m *Member) retryAfter() time.Duration { return m.cfg.Lease / 20 }

// adopt puts a grant in force. The lease counts from before the request was
// sent, so however late the reply, it lapses here before it does in Redis. A
// tenth is left as a margin for pauses and for clocks that run at different rates.
func (m *Member) adopt(g ledger.Grant, sent time.Time) {
	m.quota.Set(g.Share, sent.Add(m.cfg.Lease-m.cfg.Lease/10), g.Floor)
	m.req.Grant = g
}

// drain gives slots back as their calls end, and then signs off.
func (m *Member) drain(ctx context.Context) error {
	m.adopt(ledger.Grant{Ends: m.req.Ends, Span: m.req.Span}, time.Now())
	m.req.WantFloor = 0
	for {
		m.req.Left = m.b.Stats().InFlight == 0
		if _, err := m.exchange(ctx, m.cfg.Lease/4); m.req.Left {
			return err
		}
		time.Sleep(min(m.retryAfter(), 250*time.Millisecond))
	}
}

// exchange reports the bulkhead's state to the ledger, and waits a limited time
// for the reply.
func (m *Member) exchange(ctx context.Context, patience time.Duration) (ledger.Reply, error) {
	if err := ctx.Err(); err != nil {
		return ledger.Reply{}, err
	}
	stats := m.b.Stats()
	m.req.Seq++
	m.req.Running, m.req.Limit = stats.InFlight, stats.ConfiguredLimit
	m.req.Need = min(m.demand.estimate(&stats), stats.ConfiguredLimit)

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	type result struct {
		reply ledger.Reply
		err   error
	}
	// By default go-redis reads on past the end of a context, and one hung
	// connection would cost the lease. The client's pool bounds how many of these
	// goroutines can be stuck.
	done := make(chan result, 1)
	go func(req ledger.Request) {
		reply, err := ledger.Exchange(ctx, m.client, keyPrefix+m.cfg.Name, req)
		done <- result{reply, err}
	}(m.req)
	select {
	case r := <-done:
		return r.reply, r.err
	case <-ctx.Done():
		return ledger.Reply{}, fmt.Errorf("no reply from Redis: %w", ctx.Err())
	}
}

func (m *Member) logChanges(ctx context.Context, reply ledger.Reply, err error) {
	log := func(level slog.Level, msg string, attrs ...slog.Attr) {
		attrs = append(attrs, slog.String("fleet", m.cfg.Name))
		cmp.Or(m.cfg.Logger, slog.Default()).LogAttrs(ctx, level, "bulkheadredis: "+msg, attrs...)
	}
	switch {
	case err != nil && !m.failing:
		log(slog.LevelWarn, "cannot renew the lease", slog.String("error", err.Error()))
	case err == nil && m.failing:
		log(slog.LevelInfo, "lease renewed again")
	}
	if m.failing = err != nil; m.failing {
		return
	}
	if reply.Frozen > 0 && !m.frozen {
		log(slog.LevelWarn, "Redis may have lost state, so shares are frozen", slog.Duration("for", reply.Frozen.Duration()))
	}
	m.frozen = reply.Frozen > 0
}
