package arena

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	failsafebulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/priority"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"github.com/platinummonkey/go-concurrency-limits/strategy/matchers"
	"github.com/sony/gobreaker/v2"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/bulkhead/bulkhead"
)

var errRejected = errors.New("rejected")

type work = func(context.Context) error

// guard runs a tenant's call, or returns an error without running it.
type guard func(ctx context.Context, tenant string, call work) error

// brief is all that a contestant is told about a world.
type brief struct {
	limit   int
	timeout time.Duration // the longest deadline of any caller
	tenants []string
}

// contestant is a library with one configuration, which it keeps for all of an event's scenarios.
type contestant struct {
	name  string
	ours  bool
	start func(*testing.T, brief) guard
}

var (
	adaptiveLimits = []contestant{
		ours("bulkhead", func(c *bulkhead.Config) { c.Adaptive = &bulkhead.AdaptiveConfig{} }),
		{name: "failsafe-go", start: failsafeAdaptive},
		{name: "Vegas", start: vegas},
		{name: "Gradient2", start: gradient2},
		{name: "AIMD", start: aimd},
	}
	queues = []contestant{
		ours("bulkhead, long wait", func(c *bulkhead.Config) { c.MaxWait = c.Timeout }),
		ours("bulkhead, short wait", func(c *bulkhead.Config) { c.MaxWait = shortWait(c.Timeout) }),
		{name: "failsafe-go", start: failsafeQueue},
		{name: "LIFO", start: lastInFirstOut},
	}
	tenantSharers = []contestant{
		ours("bulkhead", func(c *bulkhead.Config) { c.MaxWait, c.PerKey = c.Timeout, bulkhead.MaxLimit }),
		{name: "failsafe-go", start: failsafeUsage},
		{name: "partitions", start: partitions},
	}
	breakers = []contestant{
		ours("bulkhead", func(c *bulkhead.Config) { c.Breaker = &bulkhead.BreakerConfig{} }),
		{name: "failsafe-go", start: failsafeBreaker},
		{name: "gobreaker", start: sonyBreaker},
	}
)

// shortWait is what the peers' queues get. With a wait as long as the deadline,
// failsafe-go's calls run out of time in their slots.
func shortWait(deadline time.Duration) time.Duration { return deadline / 10 }

// firstLimit is where the adaptive peers start: the default of failsafe-go, Vegas
// and Gradient2. It is near the best limit for these servers, which helps them
// under overload. bulkhead starts at the user's limit.
func (b brief) firstLimit() int { return min(20, b.limit) }

// The peers' breakers open when half of at least ten calls fail, as ours does.
const (
	breakerCalls    = 10
	breakerWindow   = 10 * time.Second
	breakerCooldown = 5 * time.Second
)

func ours(name string, configure func(*bulkhead.Config)) contestant {
	return contestant{name, true, func(t *testing.T, b brief) guard {
		cfg := bulkhead.Config{Name: "arena", Limit: b.limit, Timeout: b.timeout, Logger: slog.New(slog.DiscardHandler)}
		configure(&cfg)
		pool, err := bulkhead.New(cfg)
		require.NoError(t, err)
		return func(ctx context.Context, tenant string, call work) error {
			return pool.Do(pool.WithKey(ctx, tenant), call)
		}
	}}
}

// plainLimit rejects the calls that find no slot.
func plainLimit(_ *testing.T, b brief) guard {
	slots := semaphore.NewWeighted(int64(b.limit))
	return func(ctx context.Context, _ string, call work) error {
		if !slots.TryAcquire(1) {
			return errRejected
		}
		defer slots.Release(1)
		return call(ctx)
	}
}

func failsafeAdaptive(_ *testing.T, b brief) guard {
	l := adaptivelimiter.NewBuilder[any]().WithLimits(1, uint(b.limit), uint(b.firstLimit())).Build()
	return func(ctx context.Context, _ string, call work) error {
		permit, ok := l.TryAcquirePermit()
		if !ok {
			return errRejected
		}
		err := call(ctx)
		if errors.Is(err, errTooMany) {
			permit.Drop() // or it would learn that a refusal's latency is the normal one
		} else {
			permit.Record()
		}
		return err
	}
}

func failsafeQueue(_ *testing.T, b brief) guard {
	pool := failsafebulkhead.New[any](uint(b.limit))
	return func(ctx context.Context, _ string, call work) error {
		if err := pool.AcquirePermitWithMaxWait(ctx, shortWait(b.timeout)); err != nil {
			return err
		}
		defer pool.ReleasePermit()
		return call(ctx)
	}
}

// failsafeUsage has a fixed limit, and sheds first the tenants that have used most in the last minute.
func failsafeUsage(t *testing.T, b brief) guard {
	prioritizer := adaptivelimiter.NewPrioritizerBuilder().WithUsageTracker(priority.NewUsageTracker(time.Minute, 100)).Build()
	slots := uint(b.limit)
	l := adaptivelimiter.NewBuilder[any]().WithLimits(slots, slots, slots).WithQueueing(1, 2).BuildPrioritized(prioritizer)
	prioritizer.ScheduleCalibrations(t.Context(), 100*time.Millisecond)
	return func(ctx context.Context, tenant string, call work) error {
		permit, err := l.AcquirePermitWithPriority(priority.ContextWithUser(ctx, tenant), priority.Medium)
		if err != nil {
			return err
		}
		defer permit.Record()
		return call(ctx)
	}
}

func failsafeBreaker(t *testing.T, b brief) guard {
	breaker := circuitbreaker.NewBuilder[any]().WithFailureRateThreshold(0.5, breakerCalls, breakerWindow).WithDelay(breakerCooldown).Build()
	return behindLimit(t, b, func(ctx context.Context, call work) error {
		if !breaker.TryAcquirePermit() {
			return errRejected
		}
		err := call(ctx)
		breaker.RecordError(err)
		return err
	})
}

func sonyBreaker(t *testing.T, b brief) guard {
	breaker := gobreaker.NewCircuitBreaker[any](gobreaker.Settings{
		Interval: breakerWindow, BucketPeriod: time.Second, Timeout: breakerCooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool {
			return c.TotalFailures+c.TotalSuccesses >= breakerCalls && c.TotalFailures >= c.TotalSuccesses
		},
	})
	return behindLimit(t, b, func(ctx context.Context, call work) error {
		_, err := breaker.Execute(func() (any, error) { return nil, call(ctx) })
		return err
	})
}

// behindLimit puts the limit first, so that a breaker does not count its rejections as failures.
func behindLimit(t *testing.T, b brief, breaker func(context.Context, work) error) guard {
	limited := plainLimit(t, b)
	return func(ctx context.Context, tenant string, call work) error {
		return limited(ctx, tenant, func(ctx context.Context) error { return breaker(ctx, call) })
	}
}

// The rest are from go-concurrency-limits, where nil or a negative number asks for the default.

func vegas(t *testing.T, b brief) guard {
	return listening(sampling(t, limit.NewVegasLimitWithRegistry("", b.firstLimit(), nil, b.limit, -1, nil, nil, nil, nil, nil, -1, nil, nil)))
}

func gradient2(t *testing.T, b brief) guard {
	const floor, smoothing, longWindow = 1, 0.2, 600 // the last two are its defaults
	algorithm, err := limit.NewGradient2Limit("", b.firstLimit(), b.limit, floor, nil, smoothing, longWindow, nil, nil)
	require.NoError(t, err)
	return listening(sampling(t, algorithm))
}

// aimd has no maximum to set.
func aimd(t *testing.T, b brief) guard {
	const backOff, increase = 0.9, 1 // its defaults
	return listening(sampling(t, limit.NewAIMDLimit("", b.firstLimit(), backOff, increase, nil)))
}

func lastInFirstOut(t *testing.T, b brief) guard {
	return listening(limiter.NewQueueBlockingLimiterFromConfig(sampling(t, limit.NewFixedLimit("", b.limit, nil)),
		limiter.QueueLimiterConfig{Ordering: limiter.OrderingLIFO, MaxBacklogTimeout: shortWait(b.timeout), BacklogEvictDoneCtx: true}))
}

// sampling feeds an algorithm with the library's default window: a second, and 100 calls.
func sampling(t *testing.T, algorithm core.Limit) core.Limiter {
	const window, shortestCall, windowCalls = int64(time.Second), int64(100 * time.Microsecond), 100
	l, err := limiter.NewDefaultLimiter(algorithm, window, window, shortestCall, windowCalls,
		strategy.NewSimpleStrategy(algorithm.EstimatedLimit()), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	require.NoError(t, err)
	return l
}

// listening reports each error as a drop. In its scenarios, all are timeouts or 429s.
func listening(l core.Limiter) guard {
	return func(ctx context.Context, _ string, call work) error {
		listener, ok := l.Acquire(ctx)
		if !ok {
			return errRejected
		}
		err := call(ctx)
		if err != nil {
			listener.OnDropped()
		} else {
			listener.OnSuccess()
		}
		return err
	}
}

// partitions must be told the tenants beforehand, and gives each an equal share.
func partitions(t *testing.T, b brief) guard {
	const whole = 0.999 // shares that round to over 1 are refused
	shares := map[string]*strategy.LookupPartition{}
	for _, tenant := range b.tenants {
		shares[tenant] = strategy.NewLookupPartitionWithMetricRegistry(tenant, whole/float64(len(b.tenants)), 1, core.EmptyMetricRegistryInstance)
	}
	pool, err := strategy.NewLookupPartitionStrategyWithMetricRegistry(shares, nil, int32(b.limit), core.EmptyMetricRegistryInstance)
	require.NoError(t, err)
	return func(ctx context.Context, tenant string, call work) error {
		token, ok := pool.TryAcquire(context.WithValue(ctx, matchers.LookupPartitionContextKey, tenant))
		if !ok {
			return errRejected
		}
		defer token.Release()
		return call(ctx)
	}
}
