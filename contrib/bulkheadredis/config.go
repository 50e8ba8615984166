package bulkheadredis

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"
	"time"

	"github.com/bulkhead/bulkhead"
)

// NoGrace is the [Config.Grace] that turns standing shares off for the whole fleet.
const NoGrace time.Duration = math.MinInt64

const (
	defaultLease  = 5 * time.Second
	minLease      = 100 * time.Millisecond
	leasesOfGrace = 12  // a minute, which outlasts a Sentinel failover with default detection
	maxReplicaLen = 255 // the longest host name; each survey of the fleet reads every name
)

// Config describes a fleet to [Start] or [Join]. Name and Total are required.
// Give every replica the same values, Replica aside.
type Config struct {
	// Name identifies the ceiling. Its Redis key is "bulkhead:fleet:" + Name.
	Name string
	// Total is how many calls all replicas together may run at once. If they
	// disagree, the lowest value among them wins.
	Total int
	// Floor is how many slots a replica keeps however long it cannot reach Redis.
	// It needs MaxReplicas. Zero means none.
	Floor int
	// MaxReplicas is the most replicas that ever run at once, deploys included.
	// Floor × MaxReplicas slots are set aside from Total. Redis gives an extra
	// replica no floor, but it cannot count those that it has not heard from.
	MaxReplicas int
	// Lease is how long a share lasts unless renewed, at least 100 ms. A shorter
	// one moves slots sooner, and takes more requests. Zero means 5 s.
	Lease time.Duration
	// Grace is how long a replica keeps its standing share without Redis, at least
	// a lease. Standing shares are up to half of the slots above the floors. They
	// follow demand, and a replica earns one after being up for half of Grace.
	// A longer one rides out longer outages, but a dead replica's standing share
	// lies unused for that long. Zero means 12 leases, and [NoGrace] means none.
	Grace time.Duration
	// Replica is the name that the ledger shows for this replica, up to 255 bytes.
	// It need not be unique. Empty means the host name.
	Replica string
	// Logger is told when renewals start to fail and when they recover, and when
	// Redis has lost its state. Nil means [slog.Default], looked up for each record.
	Logger *slog.Logger
}

func (c Config) withDefaults() Config {
	host, _ := os.Hostname() // only a label, so it may stay empty
	c.Replica = cmp.Or(c.Replica, host)
	c.Lease = cmp.Or(c.Lease, defaultLease)
	c.Grace = cmp.Or(c.Grace, leasesOfGrace*max(c.Lease, 0))
	return c
}

// validate names every broken rule at once.
func (c Config) validate(b *bulkhead.Stats) error {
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
	check(c.Grace >= c.Lease || c.Grace == NoGrace, "Config.Grace is %v: must be at least Lease (%v), or NoGrace", c.Grace, c.Lease)
	check(len(c.Replica) <= maxReplicaLen, "Config.Replica has %d bytes: must not exceed %d", len(c.Replica), maxReplicaLen)
	if b != nil {
		check(b.Timeout != bulkhead.NoTimeout, "bulkhead %s has NoTimeout: the slots of a lost replica could never be granted again", b.Name)
	}
	if broken == nil {
		return nil
	}
	return errors.New(strings.Join(broken, "; "))
}
