package bulkheadconfig_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadconfig"
	"github.com/bulkhead/bulkhead/dashboard"
)

func ExampleApply() {
	var registry bulkhead.Registry
	kyc := registry.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: time.Second})

	err := bulkheadconfig.Apply(&registry, []byte("bulkheads: {kyc: {limit: 30}}"))
	fmt.Println(kyc.Config().Limit, err)

	err = bulkheadconfig.Apply(&registry, []byte("bulkheads: {kyc: {limit: 50, max_wait: 100}}"))
	fmt.Println(kyc.Config().Limit, err)
	// Output:
	// 30 <nil>
	// 30 bulkheadconfig: line 1: max_wait is "100": want a number and a unit (ms, s, m or h), such as 250ms or 10s
}

func ExampleWatch() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	var registry bulkhead.Registry
	kyc := registry.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: time.Second})
	err := bulkheadconfig.Watch(ctx, &registry, "testdata/bulkheads.yaml")

	fmt.Println(kyc.Config().Limit, kyc.Config().Timeout, err)
	// Output: 30 10s <nil>
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	mux, path := http.NewServeMux(), "testdata/bulkheads.yaml"

	var registry bulkhead.Registry
	kyc := registry.MustNew(bulkhead.Config{
		Name: "kyc", Limit: 10, Timeout: time.Second, Breaker: &bulkhead.BreakerConfig{},
	})
	mux.Handle("/debug/bulkheads", dashboard.HandlerFor(&registry))
	err := bulkheadconfig.Watch(ctx, &registry, path)

	fmt.Println(kyc.Config().Limit, err)
	// Output: 30 <nil>
}
