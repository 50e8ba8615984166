package bulkheadredis_test

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
)

func ExampleStart() {
	rdb := unreachableRedis()
	defer func() { _ = rdb.Close() }()

	kyc := bulkhead.MustNew(bulkhead.Config{
		Name:    "kyc",
		Limit:   50, // the most that this replica may take
		Timeout: 10 * time.Second,
		MaxWait: 50 * time.Millisecond, // time to fetch a larger share
	})
	member, err := bulkheadredis.Start(rdb, kyc, bulkheadredis.Config{Name: "kyc-provider", Total: 50})
	if err != nil {
		log.Fatal(err)
	}
	defer func() {
		// A new context: by shutdown, the one that served requests has ended.
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		if err := member.Leave(ctx); err != nil {
			log.Print(err)
		}
	}()

	// Redis has granted nothing, so nothing runs.
	err = kyc.Do(context.Background(), func(context.Context) error { return nil })
	fmt.Println(errors.Is(err, bulkhead.ErrRejected))
	// Output: true
}

// Any metrics library can read the lease's health through a callback, as
// Prometheus does with a GaugeFunc.
func ExampleMember_Status() {
	rdb := unreachableRedis()
	defer func() { _ = rdb.Close() }()
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 50, Timeout: 10 * time.Second})
	member, err := bulkheadredis.Start(rdb, kyc, bulkheadredis.Config{Name: "kyc-provider", Total: 50})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = member.Leave(context.Background()) }()

	metrics := new(expvar.Map)
	metrics.Set("kyc_lease_healthy", expvar.Func(func() any {
		status := member.Status()
		return status.Ready && status.Err == nil
	}))
	metrics.Set("kyc_standing_share", expvar.Func(func() any { return member.Status().Standing }))

	fmt.Println(metrics)
	// Output: {"kyc_lease_healthy": false, "kyc_standing_share": 0}
}

func ExampleHook() {
	cache := bulkhead.MustNew(bulkhead.Config{Name: "cache", Limit: 20, Timeout: 100 * time.Millisecond})
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379", ContextTimeoutEnabled: true})
	rdb.AddHook(bulkheadredis.Hook(cache))
	defer func() { _ = rdb.Close() }()

	cache.ForceCircuitOpen() // so the command is never sent
	fmt.Println(rdb.Get(context.Background(), "greeting").Err())
	// Output: bulkhead cache: circuit open
}

// unreachableRedis lets the examples run without a server.
func unreachableRedis() *redis.Client {
	return redis.NewClient(&redis.Options{
		MaxRetries: -1,
		Dialer:     func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no route to Redis") },
	})
}

// The floors of all replicas are set aside from the total, so they must fit in it.
func ExampleConfig_floor() {
	rdb := new(redis.Client) // never used: the Config is checked first
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 50, Timeout: 10 * time.Second})

	_, err := bulkheadredis.Join(context.Background(), rdb, kyc, bulkheadredis.Config{
		Name: "kyc-provider", Total: 50, Floor: 4, MaxReplicas: 15,
	})
	fmt.Println(err)
	// Output: bulkheadredis: join fleet "kyc-provider": Config.Floor is 4: the floors of 15 replicas must not exceed Total (50)
}
