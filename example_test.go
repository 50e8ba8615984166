package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/bulkhead/bulkhead"
)

// occupy takes a slot, as a slow call would, and returns what frees it.
func occupy(ctx context.Context, b *bulkhead.Bulkhead) (free func()) {
	permit, err := b.Acquire(ctx)
	if err != nil {
		panic(err)
	}
	return func() { permit.Release(nil) }
}

func Example() {
	ctx := context.Background()
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 1, Timeout: 10 * time.Second})
	check := func(context.Context) error { return nil }

	fmt.Println(kyc.Do(ctx, check))

	defer occupy(ctx, kyc)()
	err := kyc.Do(ctx, check)
	fmt.Println(err, errors.Is(err, bulkhead.ErrRejected))
	// Output:
	// <nil>
	// bulkhead kyc: at capacity (1/1) true
}

func ExampleBulkhead_Acquire() {
	ctx := context.Background()
	db := bulkhead.MustNew(bulkhead.Config{Name: "db", Limit: 1, Timeout: time.Second})

	permit, err := db.Acquire(ctx)
	if err != nil {
		return
	}
	defer permit.Release(nil)

	// A nested call borrows the slot, so even a limit of 1 has room for it.
	fmt.Println(db.Do(permit.Context(), func(context.Context) error { return nil }), db.Stats().InFlight)
	// Output: <nil> 1
}

func ExampleBulkhead_Go() {
	ctx := context.Background()
	mail := bulkhead.MustNew(bulkhead.Config{Name: "mail", Limit: 30, Timeout: 2 * time.Second})

	err := mail.Go(ctx, func(context.Context) error {
		fmt.Println("sent")
		return nil
	})
	fmt.Println(errors.Join(err, mail.Shutdown(ctx)))
	// Output:
	// sent
	// <nil>
}

func ExampleBulkhead_SetLimit() {
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Ceiling: 50, Timeout: 10 * time.Second})
	fmt.Println(kyc.SetLimit(30))
	fmt.Println(kyc.SetLimit(60))
	fmt.Println(kyc.Stats().Limit)
	// Output:
	// <nil>
	// bulkhead kyc: SetLimit's limit is 60: must not exceed Ceiling (50)
	// 30
}

func ExampleCall() {
	ctx := context.Background()
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 1, Timeout: 10 * time.Second})
	verify := func(context.Context) (string, error) { return "verified", nil }
	fromCache := func(context.Context, error) (string, error) { return "", errors.New("not cached") }
	defer occupy(ctx, kyc)()

	status, err := bulkhead.Call(ctx, kyc, verify, fromCache, bulkhead.Value("pending"))

	fmt.Println(status, err)
	// Output: pending <nil>
}

func ExampleCall_http() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	ctx, url := context.Background(), server.URL
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 1, Timeout: 10 * time.Second})
	kycClient := bulkhead.NewClient(kyc, nil)

	status, err := bulkhead.Call(ctx, kyc, func(ctx context.Context) (string, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return "", err
		}
		resp, err := kycClient.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		return resp.Status, nil
	}, bulkhead.Value("pending"))

	fmt.Println(status, err)
	// Output: 200 OK <nil>
}

func ExampleBulkhead_DoOrSkip() {
	ctx := context.Background()
	mail := bulkhead.MustNew(bulkhead.Config{Name: "mail", Limit: 1, Timeout: 2 * time.Second})
	defer occupy(ctx, mail)()

	err := mail.DoOrSkip(ctx, func(context.Context) error { return nil })
	fmt.Println(err, mail.Stats().Skipped)
	// Output: <nil> 1
}

func ExampleBacklog() {
	ctx, order := context.Background(), "order 17"
	merchants := bulkhead.MustNew(bulkhead.Config{Name: "merchants", Limit: 1, Timeout: time.Second})
	validate := func(_ context.Context, order string) error { fmt.Println("validated", order); return nil }
	cancelOrder := func(_ context.Context, order string, err error) { fmt.Println("canceled", order, err) }
	free := occupy(ctx, merchants)

	later, err := bulkhead.NewBacklog(merchants, bulkhead.BacklogConfig[string]{
		Size: 1000, Handle: validate, OnGiveUp: cancelOrder,
	})
	if err != nil {
		panic(err)
	}

	status, err := bulkhead.Call(ctx, merchants,
		func(ctx context.Context) (string, error) { return "accepted", validate(ctx, order) },
		func(ctx context.Context, _ error) (string, error) { return "provisional", later.Add(ctx, order) },
	)

	fmt.Println(status, err)
	free()
	fmt.Println(later.Shutdown(ctx))
	// Output:
	// provisional <nil>
	// validated order 17
	// [] <nil>
}

func ExampleBreakerConfig() {
	ctx := context.Background()
	payment := bulkhead.MustNew(bulkhead.Config{
		Name: "payment", Limit: 20, Timeout: 3 * time.Second,
		Critical: true, Breaker: &bulkhead.BreakerConfig{},
	})

	charge := func(context.Context) error { return errors.New("connection refused") }
	for range 10 {
		_ = payment.Do(ctx, charge)
	}
	fmt.Println(payment.Do(ctx, charge))
	payment.ResetCircuit()
	fmt.Println(payment.Stats().Circuit)
	// Output:
	// bulkhead payment: circuit open
	// closed
}

func ExampleBulkhead_WithPriority() {
	ctx, hangUp := context.WithCancel(context.Background())
	payment := bulkhead.MustNew(bulkhead.Config{Name: "payment", Limit: 1, Timeout: time.Minute})
	refund := func(context.Context) error { fmt.Println("refunded"); return nil }
	time.AfterFunc(time.Millisecond, occupy(ctx, payment))
	hangUp()

	urgent := payment.WithPriority(context.WithoutCancel(ctx), bulkhead.Urgent)
	err := payment.Do(urgent, refund)

	fmt.Println(err)
	// Output:
	// refunded
	// <nil>
}

func ExampleBulkhead_WithPriority_background() {
	ctx := context.Background()
	db := bulkhead.MustNew(bulkhead.Config{Name: "db", Limit: 10, Reserved: 2, Timeout: 5 * time.Second})
	jobs := db.WithPriority(ctx, bulkhead.Background)

	for range 8 {
		defer occupy(jobs, db)()
	}
	query := func(context.Context) error { return nil }
	fmt.Println(db.Do(jobs, query))
	fmt.Println(db.Do(ctx, query))
	// Output:
	// bulkhead db: the free slots are reserved
	// <nil>
}

func ExampleBulkhead_WithKey() {
	ctx, tenant := context.Background(), "acme"
	search := bulkhead.MustNew(bulkhead.Config{Name: "search", Limit: 50, PerKey: 5, Timeout: time.Second})
	ctx = search.WithKey(ctx, tenant)

	for range 5 {
		defer occupy(ctx, search)()
	}
	query := func(context.Context) error { return nil }
	fmt.Println(search.Do(ctx, query))
	fmt.Println(search.Do(search.WithKey(ctx, "globex"), query))
	// Output:
	// bulkhead search: this key is at capacity
	// <nil>
}

func ExampleAdaptiveConfig() {
	search := bulkhead.MustNew(bulkhead.Config{
		Name: "search", Limit: 64, Timeout: time.Second,
		Adaptive: &bulkhead.AdaptiveConfig{Floor: 4},
	})

	for _, err := range []error{fmt.Errorf("too many queries: %w", bulkhead.ErrOverloaded), nil} {
		for range 100 {
			_ = search.Do(context.Background(), func(context.Context) error { return err })
		}
		fmt.Println(search.Stats().Limit)
	}
	// Output:
	// 4
	// 64
}

func ExampleConfig_dryRun() {
	ctx := context.Background()
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 2, Timeout: 10 * time.Second, DryRun: true})
	for range 5 {
		defer occupy(ctx, kyc)()
	}
	stats := kyc.Stats()
	fmt.Println(stats.InFlight, stats.Rejected, stats.WouldReject)
	// Output: 5 0 3
}

func ExampleSize() {
	plan, err := bulkhead.Size(bulkhead.Load{Rate: 5, P99: 4 * time.Second, TotalCeiling: 50})
	if err != nil {
		panic(err)
	}
	fmt.Printf("%d, %d, %d: %.2f%% rejected\n", plan.Minimum, plan.WithHeadroom, plan.Limit, 100*plan.Rejection)
	// Output: 20, 25, 30: 0.85% rejected
}

func ExampleBulkhead_Advise() {
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})

	advice := kyc.Advise()
	fmt.Println(advice.Verdict, advice.Limit, advice.Why)
	// Output: no_data 10 0 calls ended in the last minute; advice needs 30, over a second or more.
}
