package bulkheadredis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
)

// Start puts b under the fleet's ceiling until [Member.Leave], and returns at
// once. The bulkhead admits nothing until Redis has granted it a share, so a
// service can start and serve while Redis is down.
//
// The bulkhead's own limit becomes the most that this replica may take. Give it
// a short MaxWait, so that a call which finds no slot can wait while a larger
// share is fetched.
//
// Start fails only on its arguments, and then b is as it was. Trouble with Redis
// is logged and shown by [Member.Status], and the member keeps trying.
func Start(client redis.UniversalClient, b *bulkhead.Bulkhead, cfg Config) (*Member, error) {
	m, err := newMember(client, b, cfg, 0)
	if err != nil {
		return nil, joinError(cfg, err)
	}
	go m.run(context.Background())
	return m, nil
}

// Join is like [Start], but waits until the fleet has taken the replica in, and
// fails if Redis cannot be reached or refuses. Until then it does not limit b, so
// call it before serving. Calls that are still running count against the total.
//
// Join takes one round trip, except that it waits while the fleet grants
// nothing: for a lease plus the timeout after a first start, or after Redis has
// lost its state. Meanwhile it puts up with an outage as long as the grace, or a
// lease with [NoGrace]. ctx bounds Join alone. After an error, b is as it was.
func Join(ctx context.Context, client redis.UniversalClient, b *bulkhead.Bulkhead, cfg Config) (*Member, error) {
	m, err := newMember(client, b, cfg, bulkhead.MaxLimit)
	if err != nil {
		return nil, joinError(cfg, err)
	}
	if err := m.awaitFirstLease(ctx); err != nil {
		m.quota.Remove()
		return nil, joinError(cfg, err)
	}
	go m.run(context.WithoutCancel(ctx))
	return m, nil
}

func joinError(cfg Config, err error) error {
	return fmt.Errorf("bulkheadredis: join fleet %q: %w", cfg.Name, err)
}

// newMember puts b under a quota of slots, which holds until Redis has answered.
func newMember(client redis.UniversalClient, b *bulkhead.Bulkhead, cfg Config, slots int) (*Member, error) {
	if client == nil || b == nil {
		return nil, errors.New("the Redis client and the bulkhead must not be nil")
	}
	// Told by their methods, which also finds them inside a wrapper.
	switch client.(type) {
	case interface{ SetAddrs(map[string]string) }, interface{ ActiveDatabaseID() int }:
		return nil, fmt.Errorf("%T moves the key among independent servers, and each would grant the total: "+
			"use a client of one primary, of Sentinel or of Redis Cluster", client)
	}
	cfg, stats := cfg.withDefaults(), b.Stats()
	if err := cfg.validate(&stats); err != nil {
		return nil, err
	}
	quota, err := b.NewQuota(slots)
	if err != nil {
		return nil, err
	}
	if b.Config().Timeout != stats.Timeout { // only now does the quota keep it from growing
		quota.Remove()
		return newMember(client, b, cfg, slots)
	}
	return &Member{
		cfg: cfg, b: b, quota: quota,
		lease:   newLease(quota, cfg),
		link:    newLink(client, b, &stats, cfg),
		leaving: make(chan struct{}), left: make(chan struct{}),
	}, nil
}

func (m *Member) awaitFirstLease(ctx context.Context) error {
	var frozenUntil, answered time.Time
	for {
		sent := time.Now()
		reply, err := m.link.exchange(ctx, m.cfg.Lease)
		wait := m.retryAfter()
		switch {
		case err == nil && reply.Frozen == 0:
			m.adopt(reply, sent)
			return nil
		case err == nil:
			answered, frozenUntil = time.Now(), time.Now().Add(reply.Frozen.Duration())
			wait = min(reply.Frozen, reply.Renew).Duration()
		case answered.IsZero() || ledger.Refused(err):
			return err
		case ctx.Err() != nil || time.Since(answered) > max(m.cfg.Grace, m.cfg.Lease):
			if left := time.Until(frozenUntil).Round(time.Millisecond); left > 0 {
				return fmt.Errorf("the fleet is new or recovering, and grants nothing for about %v more: %w", left, err)
			}
			return err
		}
		m.await(wait, ctx.Done())
	}
}
