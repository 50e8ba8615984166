package bulkheadredis_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
)

func ExampleJoin() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})

	kyc := bulkhead.MustNew(bulkhead.Config{
		Name:    "kyc",
		Limit:   50, // the most that this replica may take
		Timeout: 10 * time.Second,
		MaxWait: 50 * time.Millisecond, // time to fetch a larger share
	})
	member, err := bulkheadredis.Join(ctx, rdb, kyc, bulkheadredis.Config{Name: "kyc-provider", Total: 50})
	if err != nil {
		log.Fatal(err)
	}

	// Use kyc as usual. At shutdown:
	if err := member.Leave(ctx); err != nil {
		log.Print(err)
	}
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
