package bulkheadredis

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
)

const keyPrefix = "bulkhead:fleet:"

// link is a bulkhead's conversation with the ledger. One goroutine drives it. It
// has a single request open at a time and heeds only the reply to that, so no old
// reply can revive a share that was given back.
type link struct {
	client redis.UniversalClient
	ledger *ledger.Ledger
	b      *bulkhead.Bulkhead
	total  atomic.Int64 // the only field that other goroutines may set

	req     ledger.Request
	demand  demand
	leaving bool
}

func newLink(client redis.UniversalClient, b *bulkhead.Bulkhead, stats *bulkhead.Stats, cfg Config) *link {
	l := &link{
		client: client, ledger: ledger.New(client, keyPrefix+cfg.Name), b: b,
		demand: newDemand(stats, cfg.Lease, cfg.Grace),
		req: ledger.Request{Terms: ledger.Terms{
			ID: rand.Text(), Name: cfg.Replica, Reserve: cfg.Floor * cfg.MaxReplicas, WantFloor: cfg.Floor,
			Lease: ledger.Ceil(cfg.Lease), Timeout: ledger.Ceil(stats.Timeout),
		}},
	}
	if cfg.Grace != NoGrace {
		l.req.Grace = ledger.Ceil(cfg.Grace)
	}
	l.setTotal(cfg.Total)
	return l
}

func (l *link) setTotal(n int) { l.total.Store(int64(n)) }

// confirm tells the ledger, from the next request on, that g is in force.
func (l *link) confirm(g ledger.Grant) { l.req.Grant = g }

// giveUp tells the ledger, from the next request on, that the replica admits
// nothing and wants nothing. The first request with no calls running signs off.
func (l *link) giveUp() {
	l.leaving = true
	l.req.Share, l.req.Standing, l.req.Floor, l.req.WantFloor = 0, 0, 0, 0
}

func (l *link) signedOff() bool { return l.req.Left }

// exchange reports the bulkhead's state to the ledger, and waits a limited time
// for the reply.
func (l *link) exchange(ctx context.Context, patience time.Duration) (ledger.Reply, error) {
	if err := ctx.Err(); err != nil {
		return ledger.Reply{}, err
	}
	stats := l.b.Stats()
	l.req.Seq++
	l.req.Total, l.req.Running = int(l.total.Load()), stats.InFlight
	if l.leaving {
		l.req.Limit, l.req.Need, l.req.Usual, l.req.Left = 0, 0, nil, stats.InFlight == 0
	} else {
		l.req.Limit, l.req.Need, l.req.Usual = stats.ConfiguredLimit, l.demand.estimate(&stats), l.demand.usual()
	}
	reply, err := l.send(ctx, patience)
	// A cluster client would go on asking the dead primary until its slot map is due for a refresh.
	if cluster, ok := l.client.(interface{ ReloadState(context.Context) }); ok && err != nil {
		cluster.ReloadState(ctx)
	}
	return reply, err
}

func (l *link) send(ctx context.Context, patience time.Duration) (ledger.Reply, error) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, renewalKey{}, true), patience)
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
		reply, err := l.ledger.Exchange(ctx, req)
		done <- result{reply, err}
	}(l.req)
	select {
	case r := <-done:
		return r.reply, r.err
	case <-ctx.Done():
		return ledger.Reply{}, fmt.Errorf("no reply from Redis: %w", ctx.Err())
	}
}
