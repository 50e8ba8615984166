package bulkheadredis_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) {
	redis.SetLogger(quiet{})
	if spec := os.Getenv(processEnv); spec != "" {
		processMain(spec)
		return
	}
	testenv.Main(m)
}

type quiet struct{}

func (quiet) Printf(context.Context, string, ...any) {}

const (
	fleetName = "provider"
	fleetKey  = "bulkhead:fleet:provider"

	// In virtual time.
	lease   = 5 * time.Second // the default
	grace   = time.Minute     // the default
	timeout = 10 * time.Second
	renewal = lease / 20 // of a replica that holds slots, in a small fleet
)

var (
	silent = slog.New(slog.DiscardHandler)
	errCut = errors.New("connection cut")
)

func newBulkhead(cfg bulkhead.Config) *bulkhead.Bulkhead {
	cfg.Name, cfg.Logger = "dep", silent
	cfg.Limit, cfg.Timeout = cmp.Or(cfg.Limit, 50), cmp.Or(cfg.Timeout, timeout)
	return bulkhead.MustNew(cfg)
}

// meter counts concurrent calls, as a provider would.
type meter struct {
	mu              sync.Mutex
	now, peak, done int
}

func (m *meter) serve(d time.Duration) {
	m.add(1, 0)
	time.Sleep(d)
	m.add(-1, 1)
}

func (m *meter) add(running, done int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now, m.done = m.now+running, m.done+done
	m.peak = max(m.peak, m.now)
}

func (m *meter) read() (now, peak, done int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now, m.peak, m.done
}

// replica is a member of a fleet in virtual time.
type replica struct {
	*bulkhead.Bulkhead
	*bulkheadredis.Member
	t        *testing.T
	released bool        // it runs the script of the first release
	cut      atomic.Bool // from Redis
	requests atomic.Int64
}

func newReplica(t *testing.T, cfg bulkhead.Config) *replica {
	return &replica{Bulkhead: newBulkhead(cfg), t: t}
}

// established runs test in virtual time, on a fleet whose first start is long past.
func established(t *testing.T, test func(*testing.T, *redistest.Virtual)) {
	t.Helper()
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		require.NoError(t, join(t, v, bulkheadredis.Config{Total: 1}).Leave(t.Context()))
		time.Sleep(grace + timeout)
		test(t, v)
	})
}

func (r *replica) client(v *redistest.Virtual, network redistest.Network) redis.UniversalClient {
	connect := v.Client
	if r.released {
		connect = v.ReleasedClient
	}
	return connect(func(deliver func() (any, error)) (any, error) {
		if r.requests.Add(1); r.cut.Load() {
			return nil, errCut
		}
		return network(deliver)
	})
}

func (r *replica) became(m *bulkheadredis.Member, err error) error {
	if r.Member = m; err == nil {
		r.t.Cleanup(func() { _ = m.Leave(context.Background()) }) // fails if it is cut off
	}
	return err
}

func named(cfg bulkheadredis.Config) bulkheadredis.Config {
	cfg.Name, cfg.Logger = fleetName, cmp.Or(cfg.Logger, silent)
	return cfg
}

func (r *replica) tryJoin(ctx context.Context, v *redistest.Virtual, network redistest.Network, cfg bulkheadredis.Config) error {
	return r.became(bulkheadredis.Join(ctx, r.client(v, network), r.Bulkhead, named(cfg)))
}

func (r *replica) start(v *redistest.Virtual, network redistest.Network, cfg bulkheadredis.Config) *replica {
	require.NoError(r.t, r.became(bulkheadredis.Start(r.client(v, network), r.Bulkhead, named(cfg))))
	return r
}

// join adds a fail-fast replica on a perfect network.
func join(t *testing.T, v *redistest.Virtual, cfg bulkheadredis.Config) *replica {
	t.Helper()
	r := newReplica(t, bulkhead.Config{})
	require.NoError(t, r.tryJoin(t.Context(), v, redistest.Perfect, cfg))
	return r
}

// greedy adds a replica that always wants more than the total. Its callers wait
// for slots, so its demand never dips.
func greedy(t *testing.T, v *redistest.Virtual, cfg bulkheadredis.Config) *replica {
	t.Helper()
	r := newReplica(t, bulkhead.Config{MaxWait: time.Hour, Limit: 100})
	require.NoError(t, r.tryJoin(t.Context(), v, redistest.Perfect, cfg))
	r.press(2*cfg.Total, briefly)
	return r
}

func (r *replica) share() int { return r.Stats().Limit }

// press keeps n callers at work until stop is called or the test ends.
func (r *replica) press(n int, call func()) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var callers sync.WaitGroup
	for range n {
		callers.Go(func() {
			for ctx.Err() == nil {
				if r.Do(ctx, func(context.Context) error { call(); return nil }) != nil {
					time.Sleep(200 * time.Millisecond)
				}
			}
		})
	}
	r.t.Cleanup(callers.Wait)
	return cancel
}

func briefly() { time.Sleep(100 * time.Millisecond) }

// hold takes n slots as the fleet grants them, and keeps them until release is
// called or the test ends.
func (r *replica) hold(n int) (release func()) {
	r.t.Helper()
	var permits []*bulkhead.Permit
	release = func() {
		for _, p := range permits {
			p.Release(nil)
		}
	}
	r.t.Cleanup(release)
	await(r.t, time.Minute, func() bool {
		for len(permits) < n {
			p, err := r.Acquire(context.Background())
			if err != nil {
				return false
			}
			permits = append(permits, p)
		}
		return true
	})
	return release
}

// await returns how much virtual time it took for ok to hold.
func await(t *testing.T, patience time.Duration, ok func() bool) time.Duration {
	t.Helper()
	start := time.Now()
	for !ok() {
		require.Less(t, time.Since(start), patience, "the condition was not met in time")
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(start)
}
