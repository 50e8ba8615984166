package bulkheadredis_test

import (
	"context"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// requireRefused requires that Join fails, and leaves the bulkhead as it was.
func requireRefused(t *testing.T, client redis.UniversalClient, b *bulkhead.Bulkhead, cfg bulkheadredis.Config, want string) {
	t.Helper()
	m, err := bulkheadredis.Join(t.Context(), client, b, cfg)
	require.ErrorContains(t, err, want)
	assert.Nil(t, m)
	assert.Equal(t, 50, b.Stats().Limit)
	_, err = b.NewQuota(1)
	assert.NoError(t, err, "it must be free to join again")
}

func TestJoinRefusesBadConfig(t *testing.T) {
	type config = bulkheadredis.Config
	server := redistest.Start(t)
	for want, tt := range map[string]struct {
		fleet config
		own   bulkhead.Config
	}{
		`Config.Name is " ": must not be empty`:               {fleet: config{Name: " ", Total: 1}},
		"Config.Total is 0: must be at least 1":               {fleet: config{Name: "f"}},
		"Config.Total is -3: must be at least 1":              {fleet: config{Name: "f", Total: -3}},
		"must not exceed MaxLimit":                            {fleet: config{Name: "f", Total: math.MaxInt}},
		"Config.Floor is -1: must not be negative":            {fleet: config{Name: "f", Total: 9, Floor: -1}},
		"Config.MaxReplicas is 0: must be at least 1":         {fleet: config{Name: "f", Total: 9, Floor: 1}},
		"Config.MaxReplicas is 2: needs a Floor":              {fleet: config{Name: "f", Total: 9, MaxReplicas: 2}},
		"the floors of 5 replicas must not exceed Total (9)":  {fleet: config{Name: "f", Total: 9, Floor: 2, MaxReplicas: 5}},
		"the floors of 4 replicas must not exceed Total (10)": {fleet: config{Name: "f", Total: 10, Floor: math.MaxInt/2 + 1, MaxReplicas: 4}},
		"Config.Lease is 5ns: must be at least 100ms":         {fleet: config{Name: "f", Total: 9, Lease: 5}},
		"Config.Grace is 60ns: must be at least Lease (5s)":   {fleet: config{Name: "f", Total: 9, Grace: 60}},
		"Config.Grace is -1ns: must be at least Lease (5s)":   {fleet: config{Name: "f", Total: 9, Grace: -1}},
		"Config.Replica has 256 bytes":                        {fleet: config{Name: "f", Total: 9, Replica: strings.Repeat("x", 256)}},
		"bulkhead dep has NoTimeout":                          {config{Name: "f", Total: 9}, bulkhead.Config{Timeout: bulkhead.NoTimeout}},
	} {
		t.Run(want, func(t *testing.T) { requireRefused(t, server.Client, newBulkhead(tt.own), tt.fleet, want) })
	}
	requireRefused(t, nil, newBulkhead(bulkhead.Config{}), config{Name: "f", Total: 1}, "must not be nil")
	assert.Zero(t, server.Client.DBSize(t.Context()).Val())
}

func TestJoinRefusesForeignKeyAndLeavesItAlone(t *testing.T) {
	client := redistest.Start(t).Client
	for want, command := range map[string][]any{
		"the key holds a string, not a fleet":                                   {"SET", fleetKey, "x"},
		"the key holds a list, not a fleet":                                     {"RPUSH", fleetKey, "x"},
		"the key holds a hash that is not a fleet":                              {"HSET", fleetKey, "x", "y"},
		`the key has layout version "2", and this release knows only version 1`: {"HSET", fleetKey, "version", "2"},
	} {
		t.Run(want, func(t *testing.T) {
			require.NoError(t, client.Del(t.Context(), fleetKey).Err())
			require.NoError(t, client.Do(t.Context(), command...).Err())
			before := client.Dump(t.Context(), fleetKey).Val()
			requireRefused(t, client, newBulkhead(bulkhead.Config{}), bulkheadredis.Config{Name: fleetName, Total: 5}, want)
			assert.Equal(t, before, client.Dump(t.Context(), fleetKey).Val())
		})
	}
}

func TestJoinRefusesUnusableRedis(t *testing.T) {
	t.Parallel()
	cfg := bulkheadredis.Config{Name: fleetName, Total: 5}
	t.Run("nothing listens", func(t *testing.T) {
		requireRefused(t, redistest.Connect(t, testenv.FreeAddr(t)), newBulkhead(bulkhead.Config{}), cfg, "connection refused")
	})
	t.Run("it never answers", func(t *testing.T) {
		mute, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer func() { _ = mute.Close() }()
		cfg := cfg
		cfg.Lease = 100 * time.Millisecond
		requireRefused(t, redistest.Connect(t, mute.Addr().String()), newBulkhead(bulkhead.Config{}), cfg, "no reply from Redis")
	})
}

func TestClientThatMovesKeysAmongServersIsRefused(t *testing.T) {
	server := redistest.Start(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": server.Addr}})
	defer func() { _ = ring.Close() }()
	type wrapped struct{ *redis.Ring }
	cfg := bulkheadredis.Config{Name: fleetName, Total: 5}
	for _, client := range []redis.UniversalClient{ring, wrapped{ring}, multiDB{server.Client}} {
		requireRefused(t, client, newBulkhead(bulkhead.Config{}), cfg, "each would grant the total")
		_, err := bulkheadredis.Start(client, newBulkhead(bulkhead.Config{}), cfg)
		assert.ErrorContains(t, err, "each would grant the total")
	}
}

// multiDB stands for redis.MultiDBClient, which the oldest supported go-redis lacks.
type multiDB struct{ *redis.Client }

func (multiDB) ActiveDatabaseID() int { return 0 }

func TestJoinRefusesFloorsThatExceedAnotherReplicasTotal(t *testing.T) {
	small, floored := bulkheadredis.Config{Total: 5}, bulkheadredis.Config{Total: 20, Floor: 2, MaxReplicas: 4}
	for name, order := range map[string][2]bulkheadredis.Config{"floors first": {floored, small}, "total first": {small, floored}} {
		t.Run(name, func(t *testing.T) {
			established(t, func(t *testing.T, v *redistest.Virtual) {
				join(t, v, order[0])
				order[1].Name = fleetName
				requireRefused(t, v.Client(redistest.Perfect), newBulkhead(bulkhead.Config{}), order[1], "floors would take 8 slots of a total of 5")
				assert.EqualValues(t, 3, v.Do("HLEN", fleetKey).Val(), "no record of the refused replica")
			})
		})
	}
}

func TestBulkheadJoinsOneFleetAtATime(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		r := join(t, v, bulkheadredis.Config{Total: 4})
		_, err := bulkheadredis.Join(t.Context(), v.Client(redistest.Perfect), r.Bulkhead, bulkheadredis.Config{Name: "other", Total: 9})
		require.ErrorContains(t, err, "already under a quota")
		assert.Equal(t, 2, r.share())
	})
}

func TestOnlyTheFirstStartWaits(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		for _, want := range []time.Duration{lease + timeout, 0} {
			start := time.Now()
			r := join(t, v, bulkheadredis.Config{Total: 4})
			assert.Equal(t, want, time.Since(start))
			assert.Positive(t, r.share())
			require.NoError(t, r.Leave(t.Context()))
			time.Sleep(time.Hour)
		}
	})
}

func TestJoinWaitsOutFailuresDuringAFreeze(t *testing.T) {
	for name, tt := range map[string]struct {
		fault, heal func(*replica, *redistest.Virtual)
		err         string
		took        time.Duration
	}{
		"a short outage": {
			fault: func(r *replica, _ *redistest.Virtual) { r.cut.Store(true) },
			heal:  func(r *replica, _ *redistest.Virtual) { r.cut.Store(false) },
			took:  lease + timeout,
		},
		"but not one beyond the grace": {
			fault: func(r *replica, _ *redistest.Virtual) { r.cut.Store(true) },
			err:   errCut.Error(), took: grace,
		},
		"nor a refusal": {
			fault: func(_ *replica, v *redistest.Virtual) { v.Do("SET", fleetKey, "x") },
			err:   "holds a string", took: time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
				r, start := newReplica(t, bulkhead.Config{}), time.Now()
				time.AfterFunc(time.Second, func() { tt.fault(r, v) })
				if tt.heal != nil {
					time.AfterFunc(2*lease, func() { tt.heal(r, v) })
				}
				if err := r.tryJoin(t.Context(), v, redistest.Perfect, bulkheadredis.Config{Total: 4}); tt.err == "" {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, tt.err)
				}
				assert.InDelta(t, tt.took, time.Since(start), float64(time.Second))
			})
		})
	}
}

func TestStartAdmitsNothingBeforeItsFirstGrant(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		var provider meter
		var down atomic.Bool
		down.Store(true)
		network := func(deliver func() (any, error)) (any, error) {
			if down.Load() {
				return nil, errCut
			}
			return deliver()
		}
		var r *replica
		for range 3 {
			r = newReplica(t, bulkhead.Config{}).start(v, network, bulkheadredis.Config{Total: 10, Floor: 1, MaxReplicas: 4})
			r.press(10, func() { provider.serve(time.Second) })
		}
		peak := func() int { _, peak, _ := provider.read(); return peak }
		time.Sleep(2 * grace)
		assert.Equal(t, bulkheadredis.Status{Err: errCut}, r.Status())

		down.Store(false)
		time.Sleep(lease + timeout - renewal)
		assert.Zero(t, peak())
		assert.False(t, r.Status().Ready)
		assert.True(t, r.Status().Frozen)

		time.Sleep(grace - lease)
		assert.True(t, r.Status().Ready)
		assert.Equal(t, 3+3, peak(), "the floors, and the half that no standing share could hold")
		time.Sleep(lease)
		assert.Equal(t, 3+6, peak())
	})
}

func TestJoinThatRunsOutOfTimeSaysWhy(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r := newReplica(t, bulkhead.Config{})
		err := r.tryJoin(ctx, v, redistest.Perfect, bulkheadredis.Config{Total: 4})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "new or recovering")
		assert.Equal(t, 50, r.share())
	})
}

func TestMembershipOutlivesTheContextOfJoin(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		ctx, cancel := context.WithCancel(t.Context())
		r := newReplica(t, bulkhead.Config{})
		require.NoError(t, r.tryJoin(ctx, v, redistest.Perfect, bulkheadredis.Config{Total: 4}))
		cancel()
		time.Sleep(2 * lease)
		assert.Positive(t, r.share())
	})
}

func TestCallsRunningAtJoinCountAgainstTheTotal(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		cfg := bulkheadredis.Config{Total: 4}
		early := newReplica(t, bulkhead.Config{})
		release := early.hold(6)
		require.NoError(t, early.tryJoin(t.Context(), v, redistest.Perfect, cfg))
		late := join(t, v, cfg)
		late.press(4, briefly)
		time.Sleep(lease)
		assert.Zero(t, late.Stats().Admitted)
		release()
		await(t, 2*renewal, func() bool { return late.share() > 0 })
	})
}

func TestCallsThatBeginDuringJoinAreReportedAtOnce(t *testing.T) {
	established(t, func(t *testing.T, v *redistest.Virtual) {
		cfg := bulkheadredis.Config{Total: 4}
		require.NoError(t, join(t, v, cfg).Leave(t.Context()))
		r := newReplica(t, bulkhead.Config{})
		var release func()
		begin := sync.OnceFunc(func() { release = r.hold(4) })
		require.NoError(t, r.tryJoin(t.Context(), v, func(deliver func() (any, error)) (any, error) {
			begin()
			return deliver()
		}, cfg))
		synctest.Wait()
		defer release()
		assert.Zero(t, join(t, v, cfg).share())
	})
}

func TestFleetWorksOnRedisClusterWithAnyName(t *testing.T) {
	t.Parallel()
	_, busPort, err := net.SplitHostPort(testenv.FreeAddr(t))
	require.NoError(t, err)
	node := redistest.Start(t, append(userArgs(manualsACL(t)+" +cluster|slots +command"),
		"--cluster-enabled", "yes", "--cluster-port", busPort, "--cluster-announce-ip", "127.0.0.1")...)
	require.NoError(t, node.Client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	require.Eventually(t, func() bool { return node.Client.Exists(t.Context(), "k").Err() == nil }, time.Minute, 50*time.Millisecond)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{node.Addr}, Username: "fleet", Password: "secret"})
	defer func() { _ = client.Close() }()

	const name = "a {b} \"c\"\r\n%s ']] é*"
	b := newBulkhead(bulkhead.Config{Timeout: time.Millisecond})
	m, err := bulkheadredis.Join(t.Context(), client, b, bulkheadredis.Config{Name: name, Total: 4, Lease: 2 * time.Second, Grace: bulkheadredis.NoGrace})
	require.NoError(t, err)
	assert.Equal(t, 2, b.Stats().Limit)
	require.NoError(t, m.Leave(t.Context()))
	assert.Equal(t, []string{"bulkhead:fleet:" + name}, node.Client.Keys(t.Context(), "*").Val())
}
