package bulkheadredis_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

func hooked(t *testing.T, opts redis.Options, cfg bulkhead.Config) (*redis.Client, *bulkhead.Bulkhead) {
	client, b := redis.NewClient(&opts), newBulkhead(cfg)
	t.Cleanup(func() { _ = client.Close() })
	client.AddHook(bulkheadredis.Hook(b))
	return client, b
}

func TestHookCountsAnswersAsSuccesses(t *testing.T) {
	ctx := t.Context()
	client, b := hooked(t, redis.Options{Addr: redistest.Start(t).Addr}, bulkhead.Config{IsFailure: func(error) bool { return true }})
	require.NoError(t, client.Set(ctx, "k", "v", 0).Err())
	assert.Equal(t, "v", client.Get(ctx, "k").Val())
	assert.Equal(t, redis.Nil, client.Get(ctx, "missing").Err(), "callers compare it with ==")
	require.ErrorContains(t, client.LPop(ctx, "k").Err(), "WRONGTYPE")
	for _, pipe := range []redis.Pipeliner{client.Pipeline(), client.TxPipeline()} {
		pipe.Get(ctx, "missing")
		hit := pipe.Get(ctx, "k")
		_, err := pipe.Exec(ctx)
		assert.Equal(t, redis.Nil, err)
		assert.Equal(t, "v", hit.Val())
	}
	require.ErrorContains(t, client.Set(ctx, "k", struct{}{}, 0).Err(), "marshal")
	require.NoError(t, client.Close())
	require.ErrorIs(t, client.Get(ctx, "k").Err(), redis.ErrClosed)

	stats := b.Stats()
	assert.Equal(t, []uint64{8, 6, 2}, []uint64{stats.Admitted, stats.Succeeded, stats.Ignored})
}

func TestHookSendsNoRejectedCommand(t *testing.T) {
	ctx, server := t.Context(), redistest.Start(t)
	client, b := hooked(t, redis.Options{Addr: server.Addr}, bulkhead.Config{Limit: 1})
	held, err := b.Acquire(ctx)
	require.NoError(t, err)
	defer held.Release(nil)

	require.ErrorIs(t, client.Incr(ctx, "n").Err(), bulkhead.ErrRejected)
	for _, pipe := range []redis.Pipeliner{client.Pipeline(), client.TxPipeline()} {
		first, second := pipe.Incr(ctx, "n"), pipe.Incr(ctx, "n")
		_, err := pipe.Exec(ctx)
		for _, err := range []error{err, first.Err(), second.Err()} {
			require.ErrorIs(t, err, bulkhead.ErrRejected)
		}
	}
	assert.EqualValues(t, 3, b.Stats().Rejected)
	assert.EqualValues(t, 1, client.Incr(held.Context(), "n").Val(), "a nested command borrows the slot")
}

func TestHookLetsConnectionsBeSetUpAndCleaned(t *testing.T) {
	ctx, server := t.Context(), redistest.Start(t, "--user", "app", "on", ">secret", "~*", "&*", "+@all")
	client, b := hooked(t, redis.Options{Addr: server.Addr, Username: "app", Password: "secret", DB: 3, ClientName: "app", PoolSize: 1}, bulkhead.Config{})
	require.NoError(t, client.Watch(ctx, func(*redis.Tx) error { return b.SetLimit(0) }, "watched"))

	subscription := client.Subscribe(ctx, "news")
	defer func() { _ = subscription.Close() }()
	_, err := subscription.Receive(ctx)
	require.NoError(t, err)
	assert.EqualValues(t, 1, b.Stats().Admitted)
	assert.Zero(t, b.Stats().Rejected)
	assert.ErrorIs(t, client.ClientList(ctx).Err(), bulkhead.ErrRejected)
}

func TestHookLetsAFleetRenewOnTheSameClient(t *testing.T) {
	t.Parallel()
	client, b := hooked(t, redis.Options{Addr: redistest.Start(t).Addr}, bulkhead.Config{Timeout: time.Second})
	m, err := bulkheadredis.Start(client, b, named(bulkheadredis.Config{Total: 4, Lease: 2 * time.Second}))
	require.NoError(t, err)
	defer func() { _ = m.Leave(context.Background()) }()
	require.Eventually(t, func() bool { return client.Ping(t.Context()).Err() == nil }, time.Minute, 50*time.Millisecond)
	assert.EqualValues(t, 1, b.Stats().Admitted)
}

func TestHookTimeoutHoldsWithContextTimeoutEnabled(t *testing.T) {
	toRedis := startProxy(t, redistest.Start(t).Addr)
	toRedis.fault.Store(new(hangConnections(t.Context().Done())))
	client, b := hooked(t, redis.Options{Addr: toRedis.addr, ContextTimeoutEnabled: true, ReadTimeout: time.Hour}, bulkhead.Config{Timeout: 50 * time.Millisecond})
	require.Error(t, client.Get(t.Context(), "k").Err())
	assert.EqualValues(t, 1, b.Stats().TimedOut)
	assert.Zero(t, b.Stats().InFlight)
}

// reply is an error that Redis sent.
type reply string

func (r reply) Error() string { return string(r) }
func (reply) RedisError()     {}

func TestHookCountsOnlyWhatStopsEveryCommandAsFailure(t *testing.T) {
	for err, failures := range map[error]uint64{
		io.EOF: 1,
		reply("LOADING Redis is loading the dataset in memory"): 1,
		reply("BUSY Redis is busy running a script"):            1,
		reply("CLUSTERDOWN The cluster is down"):                1,
		reply("MASTERDOWN Link with MASTER is down"):            1,
		reply("ERR max number of clients reached"):              1,
		reply("BUSYGROUP Consumer Group name already exists"):   0,
		reply("NOSCRIPT No matching script"):                    0,
		reply("OOM command not allowed"):                        0,
		redis.TxFailedErr:                                       0,
	} {
		b := newBulkhead(bulkhead.Config{})
		get := func() redis.Cmder { return redis.NewCmd(t.Context(), "get", "k") }
		hook := bulkheadredis.Hook(b)
		require.Equal(t, err, hook.ProcessHook(func(context.Context, redis.Cmder) error { return err })(t.Context(), get()))
		require.Equal(t, redis.Nil, hook.ProcessPipelineHook(func(_ context.Context, cmds []redis.Cmder) error {
			cmds[0].SetErr(redis.Nil)
			cmds[1].SetErr(err)
			return redis.Nil
		})(t.Context(), []redis.Cmder{get(), get(), get()}))
		assert.Equal(t, 2*failures, b.Stats().Failed, err)
	}
}

func TestHookReturnsTheSlotAfterAPanic(t *testing.T) {
	b := newBulkhead(bulkhead.Config{})
	process := bulkheadredis.Hook(b).ProcessHook(func(context.Context, redis.Cmder) error { panic("a later hook") })
	assert.Panics(t, func() { _ = process(t.Context(), redis.NewCmd(t.Context(), "get", "k")) })
	assert.Zero(t, b.Stats().InFlight)
}

func TestBlockingCommandIsNotASlowCall(t *testing.T) {
	for _, tt := range []struct {
		args   []any
		blocks bool
	}{
		{[]any{"BLPOP", "k", 0}, true},
		{[]any{"xread", "count", 1, "BLOCK", 0, "streams", "s", "$"}, true},
		{[]any{"xreadgroup", "group", "streams", "c", "block", 0, "streams", "s", ">"}, true},
		{[]any{"xreadgroup", "group", "g", "block", "streams", "s", ">"}, false},
		{[]any{"xread", "streams", "block", "0"}, false},
		{[]any{"TS.READ", "k", 0, "BLOCK", 0, 1}, true},
		{[]any{"TS.READ", "k", 0}, false},
		{[]any{"get", "block"}, false},
	} {
		for _, takes := range []time.Duration{timeout * 9 / 10, 2 * timeout} {
			synctest.Test(t, func(t *testing.T) {
				b := newBulkhead(bulkhead.Config{Limit: 10, IdleTimeout: time.Second, Breaker: &bulkhead.BreakerConfig{SlowCall: time.Second}})
				process := bulkheadredis.Hook(b).ProcessHook(func(ctx context.Context, _ redis.Cmder) error {
					select {
					case <-time.After(takes):
						return redis.Nil
					case <-ctx.Done():
						assert.Greater(t, takes, timeout, "only Timeout may end it")
						return ctx.Err()
					}
				})
				for range 20 {
					for range 10 {
						go func() { _ = process(t.Context(), redis.NewCmd(t.Context(), tt.args...)) }()
					}
					time.Sleep(timeout + time.Millisecond)
				}
				assert.Equal(t, tt.blocks, b.Stats().Rejected == 0, "%v for %v", tt.args, takes)
			})
		}
	}
}
