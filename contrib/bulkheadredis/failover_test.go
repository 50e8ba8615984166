package bulkheadredis_test

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

// startReal adds a replica in real time. It closes the client when the test ends.
func startReal(t *testing.T, client redis.UniversalClient, own bulkhead.Config, cfg bulkheadredis.Config) *replica {
	t.Cleanup(func() { _ = client.Close() })
	r := newReplica(t, own)
	require.NoError(t, r.became(bulkheadredis.Start(client, r.Bulkhead, named(cfg))))
	return r
}

func awaitAll(t *testing.T, replicas []*replica, what string, ok func(bulkheadredis.Status) bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		return !slices.ContainsFunc(replicas, func(r *replica) bool { return !ok(r.Status()) })
	}, 3*time.Minute, 20*time.Millisecond, what)
}

// realOutage starts servers. It returns a way to connect to them, and a fault
// that keeps them from serving for about as long as away.
type realOutage func(t *testing.T, away time.Duration) (connect func() redis.UniversalClient, fault func())

func oneServer(fault func(s *redistest.Server, away time.Duration)) realOutage {
	return func(t *testing.T, away time.Duration) (func() redis.UniversalClient, func()) {
		s := redistest.Start(t)
		return func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: s.Addr}) }, func() { fault(s, away) }
	}
}

func throughSentinel(addr string) redis.UniversalClient {
	return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.SentinelName, SentinelAddrs: []string{addr}})
}

var realOutages = map[string]realOutage{
	"freeze": oneServer(func(s *redistest.Server, away time.Duration) {
		s.Signal(syscall.SIGSTOP)
		time.Sleep(away)
		s.Signal(syscall.SIGCONT)
	}),
	"kill and restart": oneServer(func(s *redistest.Server, away time.Duration) {
		s.Kill()
		time.Sleep(away)
		s.Run()
	}),
	"Sentinel failover": func(t *testing.T, away time.Duration) (func() redis.UniversalClient, func()) {
		primary, sentinel := redistest.StartSentinel(t, away*2/3) // its default when measuring
		return func() redis.UniversalClient { return throughSentinel(sentinel.Addr) }, primary.Kill
	},
	"cluster failover": func(t *testing.T, away time.Duration) (func() redis.UniversalClient, func()) {
		nodes := redistest.StartCluster(t, max(away/3, 4*time.Second)) // likewise
		return func() redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr, nodes[1].Addr}})
		}, nodes[0].Kill
	},
}

// run puts a warmed-up fleet through the outage and the freeze that follows, and
// returns the share of calls that it rejected meanwhile.
func (o realOutage) run(t *testing.T, cfg bulkheadredis.Config, own bulkhead.Config, away time.Duration, loads []float64) float64 {
	connect, fault := o(t, away)
	var provider meter
	var offered, rejected, unleased atomic.Int64
	var replicas []*replica
	var traffic sync.WaitGroup
	defer traffic.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for i, load := range loads {
		r := startReal(t, connect(), own, cfg)
		replicas = append(replicas, r)
		traffic.Go(func() {
			arrive(ctx, *firstSeed+uint64(i), load/loadCall.Seconds(), 10*time.Minute, func() {
				offered.Add(1)
				if r.Do(t.Context(), func(context.Context) error {
					if time.Since(r.Status().Renewed) > cfg.Lease {
						unleased.Add(1)
					}
					provider.serve(loadCall)
					return nil
				}) != nil {
					rejected.Add(1)
				}
			})
		})
	}
	awaitAll(t, replicas, "no standing shares", func(s bulkheadredis.Status) bool { return s.Standing > 0 })
	time.Sleep(cfg.Lease)
	offered.Store(0)
	rejected.Store(0)
	start := time.Now()
	fault()
	hit := time.Now()
	awaitAll(t, replicas, "no renewal", func(s bulkheadredis.Status) bool { return s.Renewed.After(hit) })
	renewed := time.Since(start)
	awaitAll(t, replicas, "still frozen", func(s bulkheadredis.Status) bool { return !s.Frozen })

	_, peak, _ := provider.read()
	loss := float64(rejected.Load()) / float64(offered.Load())
	t.Logf("renewed after %.1f s; rejected %d of %d (%.2f%%), peak %d", renewed.Seconds(), rejected.Load(), offered.Load(), 100*loss, peak)
	assert.LessOrEqual(t, peak, cfg.Total)
	assert.Positive(t, unleased.Load(), "calls must be served after the lease has lapsed")
	return loss
}

// together runs subtests that mostly wait, all at once whatever -parallel says.
func together[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	var running sync.WaitGroup
	defer running.Wait()
	for name, tt := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, tt) }) })
	}
}

func TestFleetServesThroughRealOutages(t *testing.T) {
	t.Parallel()
	cfg := bulkheadredis.Config{Total: loadTotal, Lease: time.Second}
	together(t, realOutages, func(t *testing.T, o realOutage) {
		o.run(t, cfg, bulkhead.Config{Timeout: 2 * time.Second}, 6*time.Second, spread(6, 3, 0))
	})
}

func TestMeasureRealOutages(t *testing.T) {
	skipUnlessMeasuring(t)
	cfg := bulkheadredis.Config{Total: loadTotal, Lease: lease}
	together(t, realOutages, func(t *testing.T, o realOutage) {
		together(t, map[string][]float64{"3 replicas at 6": spread(6, 3, 0), "12 replicas at 20": spread(20, 12, 0)}, func(t *testing.T, loads []float64) {
			if loss := o.run(t, cfg, bulkhead.Config{MaxWait: loadMaxWait}, 45*time.Second, loads); len(loads) == 3 {
				assert.Less(t, loss, 0.02)
			}
		})
	})
}

type reloadCounter struct {
	redis.UniversalClient
	reloads atomic.Int64
}

func (c *reloadCounter) ReloadState(context.Context) { c.reloads.Add(1) }

func TestClusterClientIsToldToReloadAfterAFailure(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := newReplica(t, bulkhead.Config{})
		client := &reloadCounter{UniversalClient: r.client(v, redistest.Perfect)}
		require.NoError(t, r.became(bulkheadredis.Start(client, r.Bulkhead, named(bulkheadredis.Config{Total: 4}))))
		time.Sleep(lease)
		assert.Zero(t, client.reloads.Load())
		r.cut.Store(true)
		await(t, 2*renewal, func() bool { return client.reloads.Load() > 0 })
	})
}

// After SENTINEL FAILOVER the old primary takes writes for some ten seconds, and
// a client that cannot hear the Sentinels goes on using it.
func TestMinReplicasToWriteKeepsOutASecondPrimary(t *testing.T) {
	t.Parallel()
	_, sentinel := redistest.StartSentinel(t, 30*time.Second, "--min-replicas-to-write", "1")
	toSentinel := startProxy(t, sentinel.Addr)
	own := bulkhead.Config{Timeout: 2 * time.Second}
	cfg := bulkheadredis.Config{Total: faultTotal, Lease: 2 * time.Second, Grace: bulkheadredis.NoGrace}
	deaf, other := startReal(t, throughSentinel(toSentinel.addr), own, cfg), startReal(t, throughSentinel(sentinel.Addr), own, cfg)
	var provider meter
	for _, r := range []*replica{deaf, other} {
		r.press(faultTotal, func() { provider.serve(300 * time.Millisecond) })
	}
	awaitAll(t, []*replica{deaf, other}, "no even split", func(s bulkheadredis.Status) bool { return s.Share == faultTotal/2 })

	toSentinel.fault.Store(new(hangConnections(t.Context().Done())))
	require.NoError(t, sentinel.Client.Do(t.Context(), "SENTINEL", "FAILOVER", redistest.SentinelName).Err())
	require.Eventually(t, func() bool { return other.Stats().InFlight == faultTotal }, time.Minute, 10*time.Millisecond)
	assert.Zero(t, deaf.share())
	_, peak, _ := provider.read()
	assert.LessOrEqual(t, peak, faultTotal)
}

// manualsACL returns the rules that the manual says are enough.
func manualsACL(t *testing.T) string {
	manual, err := os.ReadFile("../../docs/fleet.md")
	require.NoError(t, err)
	rules := regexp.MustCompile(`(?m)^~bulkhead:fleet:.*`).Find(manual)
	require.NotEmpty(t, rules)
	return string(rules)
}

// userArgs makes a server know the user "fleet", whose password is "secret".
func userArgs(rules string) []string {
	return append([]string{"--user", "fleet", "on", ">secret"}, strings.Fields(rules)...)
}

func TestFleetWorksUnderAnACL(t *testing.T) {
	t.Parallel()
	together(t, map[string]string{
		"the manual's":      manualsACL(t),
		"without INFO":      strings.Replace(manualsACL(t), " +info", "", 1),
		"nothing dangerous": "~* +@all -@dangerous",
	}, func(t *testing.T, rules string) {
		server := redistest.Start(t, userArgs(rules)...)
		connect := func() redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: server.Addr, Username: "fleet", Password: "secret"})
		}
		own, cfg := bulkhead.Config{Timeout: time.Second}, bulkheadredis.Config{Total: 4, Lease: 2 * time.Second, Grace: 2 * time.Second}
		first, second := startReal(t, connect(), own, cfg), startReal(t, connect(), own, cfg)
		awaitAll(t, []*replica{first, second}, "no shares", func(s bulkheadredis.Status) bool { return s.Standing > 0 })
		require.NoError(t, first.Leave(t.Context()))
		require.Eventually(t, func() bool { return server.Client.HLen(t.Context(), fleetKey).Val() == 3 }, time.Minute, 50*time.Millisecond,
			"the record of the replica that left must be deleted")

		ledger := func() string {
			return regexp.MustCompile(`"since":\d+`).FindString(server.Client.HGet(t.Context(), fleetKey, "fleet").Val())
		}
		before := ledger()
		require.NoError(t, server.Client.Save(t.Context()).Err())
		server.Kill()
		server.Run()
		require.Eventually(t, func() bool { return ledger() != "" && ledger() != before }, time.Minute, 50*time.Millisecond,
			"the restart must be noticed")
		assert.Equal(t, strings.Contains(rules, "+info"), !strings.Contains(server.Client.HGet(t.Context(), fleetKey, "fleet").Val(), `"server":""`))
	})
}
