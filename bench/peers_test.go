package bench

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/fallback"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sony/gobreaker/v2"

	"github.com/bulkhead/bulkhead"
)

// Each library gets a limit and a breaker that opens at half of 10 calls in 10 s.

const fallbackValue = -1

// logger is enabled, so that rejections pay for logging as they do in production.
var logger = slog.New(slog.NewTextHandler(io.Discard, nil))

func ours(cfg bulkhead.Config) *bulkhead.Bulkhead {
	cfg.Name, cfg.Logger = "dep", logger
	if cfg.Timeout == 0 {
		cfg.Timeout = bulkhead.NoTimeout
	}
	return bulkhead.MustNew(cfg)
}

func oursWithBreaker(limit int, timeLimit time.Duration) *bulkhead.Bulkhead {
	return ours(bulkhead.Config{Limit: limit, Timeout: timeLimit, Breaker: &bulkhead.BreakerConfig{}})
}

func failsafePolicies[T any](limit uint, timeLimit time.Duration) []failsafe.Policy[T] {
	policies := []failsafe.Policy[T]{
		circuitbreaker.NewBuilder[T]().WithFailureRateThreshold(0.5, 10, 10*time.Second).WithDelay(5 * time.Second).Build(),
		fsbulkhead.New[T](limit),
	}
	if timeLimit > 0 {
		policies = append(policies, timeout.New[T](timeLimit))
	}
	return policies
}

// work is the guarded function, and guarded is the same with a library around it.
type (
	work    = func(context.Context) (int, error)
	guarded = func() (int, error)
)

func viaBulkhead(ctx context.Context, timeLimit time.Duration, fn work) guarded {
	b, or := oursWithBreaker(100, timeLimit), bulkhead.Value(fallbackValue)
	return func() (int, error) { return bulkhead.Call(ctx, b, fn, or) }
}

// viaFailsafe binds the context once, which spares it the copy of the executor
// that a context for each call costs.
func viaFailsafe(ctx context.Context, timeLimit time.Duration, fn work) guarded {
	or := fallback.NewBuilderWithResult(fallbackValue).HandleErrors(fsbulkhead.ErrFull, circuitbreaker.ErrOpen).Build()
	executor := failsafe.With(append([]failsafe.Policy[int]{or}, failsafePolicies[int](100, timeLimit)...)...).WithContext(ctx)
	if timeLimit == 0 {
		plain := func() (int, error) { return fn(ctx) }
		return func() (int, error) { return executor.Get(plain) }
	}
	timed := func(e failsafe.Execution[int]) (int, error) { return fn(e.Context()) }
	return func() (int, error) { return executor.GetWithExecution(timed) }
}

var errFull = errors.New("full")

func viaGobreaker(ctx context.Context, fn work) guarded {
	slots := make(chan struct{}, 100)
	breaker := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{
		Interval: 10 * time.Second, BucketPeriod: time.Second, Timeout: 5 * time.Second,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.Requests >= 10 && c.TotalFailures*2 >= c.Requests },
	})
	inSlot := func() (int, error) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			return fn(ctx)
		default:
			return 0, errFull
		}
	}
	return func() (int, error) {
		n, err := breaker.Execute(inSlot)
		if err != nil && (errors.Is(err, errFull) || errors.Is(err, gobreaker.ErrOpenState)) {
			return fallbackValue, nil
		}
		return n, err
	}
}
