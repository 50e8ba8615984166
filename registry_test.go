package bulkhead_test

import (
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func declaration(name string) bulkhead.Config {
	return bulkhead.Config{Name: name, Limit: 10, Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)}
}

func namesIn(r *bulkhead.Registry) (names []string) {
	for b := range r.All() {
		names = append(names, b.Name())
	}
	return names
}

func TestARegistryHoldsOneBulkheadForEachName(t *testing.T) {
	var r bulkhead.Registry
	assert.Nil(t, r.Get("kyc"))
	kyc := r.MustNew(declaration("kyc"))
	assert.Same(t, kyc, r.Get("kyc"))

	_, err := r.New(declaration("kyc"))
	assert.EqualError(t, err, "bulkhead kyc: the registry already has a bulkhead of this name")
	assert.Panics(t, func() { r.MustNew(declaration("kyc")) })
	_, err = r.GetOrNew(bulkhead.Config{Name: "bad"})
	assert.ErrorContains(t, err, "Config.Limit is 0")
	assert.Equal(t, []string{"kyc"}, namesIn(&r))

	r.Remove("kyc")
	r.Remove("kyc")
	assert.Empty(t, namesIn(&r))
	assert.NotSame(t, kyc, r.MustNew(declaration("kyc")))
}

func TestConcurrentCallsOfGetOrNewAgree(t *testing.T) {
	var r bulkhead.Registry
	var wg sync.WaitGroup
	got := make([]*bulkhead.Bulkhead, 16)
	for i := range got {
		wg.Go(func() { got[i], _ = r.GetOrNew(declaration("kyc")) })
	}
	wg.Wait()
	require.NotNil(t, got[0])
	assert.Equal(t, []*bulkhead.Bulkhead{r.Get("kyc")}, slices.Compact(got))
}

func TestAllGoesByNameAndItsLoopMayChangeTheRegistry(t *testing.T) {
	var r bulkhead.Registry
	all := r.All()
	for _, name := range []string{"payment", "email", "kyc"} {
		r.MustNew(declaration(name))
	}
	assert.Equal(t, []string{"email", "kyc", "payment"}, namesIn(&r))
	for b := range all {
		r.Remove(b.Name())
		r.MustNew(declaration("new " + b.Name()))
	}
	assert.Equal(t, []string{"new email", "new kyc", "new payment"}, namesIn(&r))
}

func setLimitTo(n int) func(*bulkhead.Config) { return func(c *bulkhead.Config) { c.Limit = n } }

func TestAnOverrideReplacesTheLastAndCoversLaterBulkheads(t *testing.T) {
	var r bulkhead.Registry
	kyc, removed := r.MustNew(declaration("kyc")), r.MustNew(declaration("removed"))
	r.Remove("removed")
	double := func(c *bulkhead.Config) { c.Limit, c.DryRun = 2*c.Limit, true }
	require.NoError(t, r.Override(double))
	require.NoError(t, r.Override(double))
	for _, b := range []*bulkhead.Bulkhead{kyc, r.MustNew(declaration("later"))} {
		assert.Equal(t, 20, b.Stats().Limit)
		assert.True(t, b.Stats().DryRun)
	}
	assert.Equal(t, declaration("removed"), removed.Config())

	require.NoError(t, r.Override(setLimitTo(0)))
	assert.ErrorContains(t, r.MustNew(declaration("disabled")).Do(t.Context(), nil), "disabled (limit 0)")
	require.NoError(t, r.Override(nil))
	for b := range r.All() {
		assert.Equal(t, declaration(b.Name()), b.Config())
	}
}

func TestAnOverrideIsAllOrNothing(t *testing.T) {
	var r bulkhead.Registry
	capped := declaration("payment")
	capped.Ceiling = 20
	kyc, payment := r.MustNew(declaration("kyc")), r.MustNew(capped)
	_, err := payment.NewQuota(5)
	require.NoError(t, err)
	require.NoError(t, r.Override(setLimitTo(15)))

	for want, change := range map[string]func(*bulkhead.Config){
		"bulkhead payment: Config.Limit is 21: must not exceed Ceiling": setLimitTo(21),
		"bulkhead payment: Config.Timeout is 1m0s: under a quota":       func(c *bulkhead.Config) { c.Timeout = time.Minute },
		"bulkhead kyc: Config.Reserved is 10":                           func(c *bulkhead.Config) { c.Reserved = 10 },
		"cannot be changed":                                             func(c *bulkhead.Config) { c.Name = "other" },
	} {
		assert.ErrorContains(t, r.Override(change), want)
		assert.Equal(t, 15, kyc.Config().Limit)
		assert.Equal(t, 15, r.MustNew(declaration("~"+want)).Config().Limit, "the last good override stands")
	}
	require.NoError(t, r.Override(nil))
	assert.Equal(t, declaration("kyc"), kyc.Config())
}

func TestALaterBulkheadThatTheOverrideDoesNotFitStartsAsDeclared(t *testing.T) {
	var r bulkhead.Registry
	var log strings.Builder
	require.NoError(t, r.Override(func(c *bulkhead.Config) { c.Limit, c.DryRun = 30, true }))
	cfg := declaration("kyc")
	cfg.Ceiling, cfg.Logger = 20, slog.New(slog.NewTextHandler(&log, nil))
	kyc := r.MustNew(cfg)
	assert.Equal(t, cfg, kyc.Config())
	assert.Regexp(t, `level=ERROR .*Config.Limit is 30: must not exceed Ceiling`, log.String())

	require.NoError(t, r.Override(func(c *bulkhead.Config) { c.DryRun = true }))
	assert.Contains(t, log.String(), "setting=DryRun old=false new=true")
}

func TestAnOverrideLeavesAloneTheFieldsThatItDoesNotChange(t *testing.T) {
	is := func(target error) func(error) bool { return func(err error) bool { return err == target } } //nolint:errorlint // nothing is wrapped
	var isErr []func(error) bool
	for _, err := range []error{io.EOF, io.ErrClosedPipe, io.ErrNoProgress} { // closures of one literal
		isErr = append(isErr, is(err))
	}
	var r bulkhead.Registry
	cfg := declaration("kyc")
	cfg.Breaker, cfg.IsFailure = &bulkhead.BreakerConfig{}, isErr[0]
	kyc := r.MustNew(cfg)
	cfg.Breaker.MinCalls = 99 // too late to count as declared
	require.NoError(t, r.Override(setLimitTo(30)))
	require.NoError(t, kyc.Update(func(c *bulkhead.Config) { c.Limit, c.Breaker.Window, c.IsFailure = 5, time.Minute, isErr[1] }))

	require.NoError(t, r.Override(func(c *bulkhead.Config) { c.Limit, c.Breaker.Cooldown = 30, time.Hour }))
	assert.Equal(t, 5, kyc.Config().Limit)
	assert.Equal(t, &bulkhead.BreakerConfig{Window: time.Minute, Cooldown: time.Hour}, kyc.Config().Breaker)
	assert.True(t, kyc.Config().IsFailure(io.ErrClosedPipe))

	require.NoError(t, r.Override(func(c *bulkhead.Config) { c.Limit, c.IsFailure = 31, isErr[2] }))
	assert.Equal(t, 31, kyc.Config().Limit)
	assert.True(t, kyc.Config().IsFailure(io.ErrNoProgress))
}

func TestAnOverrideNeverLiftsAZeroSetByHand(t *testing.T) {
	for _, before := range []int{10, 0} {
		var r bulkhead.Registry
		kyc := r.MustNew(declaration("kyc"))
		require.NoError(t, r.Override(setLimitTo(before)))
		require.NoError(t, kyc.SetLimit(0))
		for _, limit := range []int{30, 0, 40} {
			require.NoError(t, r.Override(func(c *bulkhead.Config) { c.Limit, c.MaxQueue, c.MaxWait = limit, limit, time.Second }))
			assert.Zero(t, kyc.Stats().Limit)
			assert.Equal(t, limit, kyc.Config().MaxQueue)
		}
		require.NoError(t, kyc.SetLimit(1))
		require.NoError(t, r.Override(nil))
		assert.Equal(t, 10, kyc.Stats().Limit)
	}
}

func TestWhetherAnOverrideFitsDoesNotDependOnTheLastOne(t *testing.T) {
	var r bulkhead.Registry
	cfg := declaration("kyc")
	cfg.Reserved = 5
	kyc := r.MustNew(cfg)
	set := func(limit, reserved int) error {
		return r.Override(func(c *bulkhead.Config) { c.Limit, c.Reserved = limit, reserved })
	}
	require.NoError(t, set(30, 15))
	assert.ErrorContains(t, set(10, 15), "must be under Limit", "as it would after a restart")
	require.NoError(t, set(3, 0))
	require.NoError(t, r.Override(setLimitTo(3)), "the declared Reserved is cut to fit")
	require.NoError(t, r.Override(nil))
	assert.Equal(t, cfg, kyc.Config())
}

func TestAnOverrideReachesBulkheadsThatAreAddedWhileItRuns(t *testing.T) {
	var r bulkhead.Registry
	r.MustNew(declaration("first"))
	require.NoError(t, r.Override(func(c *bulkhead.Config) {
		if c.Limit = 30; c.Name == "first" {
			r.MustNew(declaration("meanwhile"))
		}
	}))
	assert.Equal(t, 30, r.Get("meanwhile").Config().Limit)
}

func TestABulkheadGetsAnOverrideThatComesWhileItIsMade(t *testing.T) {
	var r bulkhead.Registry
	require.NoError(t, r.Override(func(c *bulkhead.Config) {
		c.Limit = 20
		require.NoError(t, r.Override(setLimitTo(30)))
	}))
	assert.Equal(t, 30, r.MustNew(declaration("kyc")).Config().Limit)
}

func TestConcurrentOverridesLeaveEveryBulkheadWithTheSameOne(t *testing.T) {
	for range 20 {
		var r bulkhead.Registry
		var wg sync.WaitGroup
		for i := range 4 {
			wg.Go(func() {
				for j := range 10 {
					assert.NoError(t, r.Override(func(c *bulkhead.Config) { runtime.Gosched(); c.Limit = 100*i + j + 1 }))
				}
			})
			wg.Go(func() {
				for j := range 10 {
					b := r.MustNew(declaration(fmt.Sprint(i, "/", j)))
					assert.NoError(t, b.Update(func(c *bulkhead.Config) { c.Critical = true }))
				}
			})
		}
		wg.Wait()
		want := r.MustNew(declaration("last")).Config().Limit
		for b := range r.All() {
			require.Equal(t, want, b.Config().Limit)
			require.Equal(t, b.Name() != "last", b.Config().Critical)
		}
	}
}

func ExampleRegistry_Override() {
	var registry bulkhead.Registry
	kyc := registry.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: time.Second})

	err := registry.Override(func(c *bulkhead.Config) { c.DryRun = true })
	email := registry.MustNew(bulkhead.Config{Name: "email", Limit: 30, Timeout: time.Second})
	fmt.Println(kyc.Config().DryRun, email.Config().DryRun, err)

	err = registry.Override(nil)
	fmt.Println(kyc.Config().DryRun, email.Config().DryRun, err)
	// Output:
	// true true <nil>
	// false false <nil>
}

func ExampleRegistry() {
	var registry bulkhead.Registry
	registry.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: time.Second})
	registry.MustNew(bulkhead.Config{Name: "email", Limit: 30, Timeout: time.Second})

	kyc := registry.Get("kyc")
	err := kyc.Update(func(c *bulkhead.Config) { c.Timeout, c.MaxWait = 5*time.Second, 50*time.Millisecond })
	if err != nil {
		panic(err)
	}
	for b := range registry.All() {
		fmt.Println(b.Name(), b.Config().Timeout)
	}
	// Output:
	// email 1s
	// kyc 5s
}
