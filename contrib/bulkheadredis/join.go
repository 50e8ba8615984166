// Package bulkheadredis keeps the replicas of a service under one ceiling on
// concurrent calls, with Redis as the ledger.
//
// After [Join], a bulkhead leases a share of the ceiling and enforces it with
// its own semaphore, so a call that has a local slot never waits on Redis.
// Shares follow demand in the background. A replica that cannot renew its lease
// stops admitting calls, and its callers see ordinary rejections.
//
// The ceiling holds as long as calls end at their timeout, pauses are bounded,
// and Redis has one primary at a time. docs/fleet.md has the details.
package bulkheadredis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
)

const (
	keyPrefix    = "bulkhead:fleet:"
	defaultLease = 5 * time.Second
	minLease     = 100 * time.Millisecond
)

// Config describes a fleet to [Join]. Name and Total are required.
type Config struct {
	// Name identifies the ceiling. Its Redis key is "bulkhead:fleet:" + Name.
	Name string
	// Total is how many calls all replicas together may run at once. If they
	// disagree, the lowest value among them wins.
	Total int
	// Floor is how many slots a replica keeps when it cannot reach Redis. It needs
	// MaxReplicas. 0: none.
	Floor int
	// MaxReplicas is the most replicas that ever run at once, deploys included.
	// Floor × MaxReplicas slots are set aside from Total. It needs Floor.
	MaxReplicas int
	// Lease is how long a share lasts unless renewed, at least 100 ms. A longer one
	// rides out longer outages; a shorter one moves slots sooner. 0: 5 s.
	Lease time.Duration
	// Logger is told when renewals start to fail and when they recover, and when
	// Redis has lost its state. nil: [slog.Default], looked up for each record.
	Logger *slog.Logger
}

// Join puts b under the fleet's ceiling until [Member.Leave]. The bulkhead's own
// limit becomes the most that this replica may take. Give it a short MaxWait, so
// that a call which finds no slot can wait while a larger share is fetched.
//
// Join takes one round trip, except that it waits while the fleet grants
// nothing: for a lease at the fleet's very first start, and for a lease plus the
// timeout after Redis has started or lost its state. ctx bounds Join alone.
// After an error, b is as it was.
func Join(ctx context.Context, client redis.UniversalClient, b *bulkhead.Bulkhead, cfg Config) (*Member, error) {
	m, err := join(ctx, client, b, cfg)
	if err != nil {
		return nil, fmt.Errorf("bulkheadredis: join fleet %q: %w", cfg.Name, err)
	}
	return m, nil
}

func join(ctx context.Context, client redis.UniversalClient, b *bulkhead.Bulkhead, cfg Config) (*Member, error) {
	if client == nil || b == nil {
		return nil, errors.New("the Redis client and the bulkhead must not be nil")
	}
	cfg.Lease = cmp.Or(cfg.Lease, defaultLease)
	stats := b.Stats()
	if err := cfg.validate(&stats); err != nil {
		return nil, err
	}
	quota, err := b.NewQuota(bulkhead.MaxLimit) // binds nothing until Redis has answered
	if err != nil {
		return nil, err
	}
	m := &Member{
		cfg: cfg, client: client, b: b, quota: quota,
		leaving: make(chan struct{}), left: make(chan struct{}),
		demand: newDemand(&stats, cfg.Lease),
		req: ledger.Request{Terms: ledger.Terms{
			ID: rand.Text(), Total: cfg.Total, Reserve: cfg.Floor * cfg.MaxReplicas, WantFloor: cfg.Floor,
			Lease: ledger.Ceil(cfg.Lease), Timeout: ledger.Ceil(stats.Timeout),
		}},
	}
	if err := m.awaitFirstLease(ctx); err != nil {
		quota.Remove()
		return nil, err
	}
	go m.run(context.WithoutCancel(ctx))
	return m, nil
}

func (m *Member) awaitFirstLease(ctx context.Context) error {
	var frozen time.Duration
	for {
		sent := time.Now()
		reply, err := m.exchange(ctx, m.cfg.Lease)
		switch {
		case err != nil && frozen > 0:
			return fmt.Errorf("the fleet is new or recovering, and grants nothing for about %v more: %w", frozen, err)
		case err != nil:
			return err
		case reply.Frozen == 0:
			m.adopt(reply.Grant, sent)
			return nil
		}
		frozen = reply.Frozen.Duration()
		select {
		case <-time.After(min(frozen, reply.Renew.Duration())):
		case <-ctx.Done():
		}
	}
}

// validate names every broken rule at once.
func (c *Config) validate(b *bulkhead.Stats) error {
	var broken []string
	check := func(ok bool, format string, args ...any) {
		if !ok {
			broken = append(broken, fmt.Sprintf(format, args...))
		}
	}
	check(strings.TrimSpace(c.Name) != "", "Config.Name is %q: must not be empty", c.Name)
	check(c.Total >= 1, "Config.Total is %d: must be at least 1", c.Total)
	check(c.Total <= bulkhead.MaxLimit, "Config.Total is %d: must not exceed MaxLimit (%d)", c.Total, bulkhead.MaxLimit)
	check(c.Floor >= 0, "Config.Floor is %d: must not be negative", c.Floor)
	check(c.Floor <= 0 || c.MaxReplicas >= 1, "Config.MaxReplicas is %d: must be at least 1 with a Floor", c.MaxReplicas)
	check(c.Floor != 0 || c.MaxReplicas == 0, "Config.MaxReplicas is %d: needs a Floor above 0", c.MaxReplicas)
	check(c.Floor <= 0 || c.MaxReplicas <= c.Total/c.Floor,
		"Config.Floor is %d: the floors of %d replicas must not exceed Total (%d)", c.Floor, c.MaxReplicas, c.Total)
	check(c.Lease >= minLease, "Config.Lease is %v: must be at least %v", c.Lease, minLease)
	check(b.Timeout != bulkhead.NoTimeout, "bulkhead %s has NoTimeout: the slots of a lost replica could never be granted again", b.Name)
	check(!b.DryRun, "bulkhead %s has DryRun: it would not keep to its share", b.Name)
	if broken == nil {
		return nil
	}
	return errors.New(strings.Join(broken, "; "))
}
