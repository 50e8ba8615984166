package bulkheadtest_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func fourSlots(cfg bulkhead.Config) *bulkhead.Bulkhead {
	cfg.Name, cfg.Limit, cfg.Logger = "dep", 4, slog.New(slog.DiscardHandler)
	cfg.Timeout = cmp.Or(cfg.Timeout, time.Minute)
	return bulkhead.MustNew(cfg)
}

func call(b *bulkhead.Bulkhead, result error) error {
	return b.Do(context.Background(), func(context.Context) error { return result })
}

func requireReason(t *testing.T, want bulkhead.Reason, err error) {
	t.Helper()
	var rejected *bulkhead.RejectedError
	require.ErrorAs(t, err, &rejected)
	require.Equal(t, want, rejected.Reason)
}

// spy is a test that records how it would have failed.
type spy struct {
	testing.TB
	failure string
}

func (s *spy) Errorf(format string, args ...any) { s.failure += fmt.Sprintf(format, args...) }
func (s *spy) Fatal(args ...any)                 { s.Fatalf("%s", fmt.Sprint(args...)) }
func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func failureOf(t *testing.T, test func(testing.TB)) string {
	s, done := &spy{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(s)
	}()
	<-done
	return s.failure
}

func TestSaturateRejectsCallsUntilUndone(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg  bulkhead.Config
		want bulkhead.Reason
	}{
		"fail fast":   {want: bulkhead.ReasonFull},
		"NoTimeout":   {cfg: bulkhead.Config{Timeout: bulkhead.NoTimeout}, want: bulkhead.ReasonFull},
		"MaxWait":     {cfg: bulkhead.Config{MaxWait: time.Second}, want: bulkhead.ReasonWaitTimeout},
		"Reserved":    {cfg: bulkhead.Config{Reserved: 2}, want: bulkhead.ReasonFull},
		"PerKey":      {cfg: bulkhead.Config{PerKey: 1}, want: bulkhead.ReasonFull},
		"fair shares": {cfg: bulkhead.Config{PerKey: bulkhead.MaxLimit}, want: bulkhead.ReasonFull},
		"IdleTimeout": {cfg: bulkhead.Config{IdleTimeout: time.Second}, want: bulkhead.ReasonFull},
		"Adaptive":    {cfg: bulkhead.Config{Adaptive: &bulkhead.AdaptiveConfig{}}, want: bulkhead.ReasonFull},
		"Breaker":     {cfg: bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}}, want: bulkhead.ReasonFull},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, start := fourSlots(tc.cfg), time.Now()
				undo := bulkheadtest.Saturate(t, b)
				assert.Zero(t, time.Since(start))
				assert.Zero(t, b.Stats().Rejected)
				requireReason(t, tc.want, call(b, nil))

				time.Sleep(time.Hour)
				require.ErrorIs(t, call(b, nil), bulkhead.ErrRejected)
				undo()
				undo()
				require.NoError(t, call(b, nil))
				s := b.Stats()
				assert.Equal(t, []int{4, 0, 4, 0}, []int{s.Limit, s.InFlight, int(s.Ignored), int(s.Failed)})
			})
		})
	}
}

func TestSaturateLeavesHeldSlotsWithTheirHolders(t *testing.T) {
	b := fourSlots(bulkhead.Config{MaxWait: time.Hour})
	p, err := b.Acquire(t.Context())
	require.NoError(t, err)
	defer p.Release(nil)
	undo := bulkheadtest.Saturate(t, b)
	bulkheadtest.Saturate(t, b)()
	assert.Equal(t, 4, b.Stats().InFlight)
	undo()
	assert.Equal(t, 1, b.Stats().InFlight)
	assert.Zero(t, b.Stats().Canceled, "it never waited")
}

func TestSaturateUnderDryRunMakesCallsCountAsWouldReject(t *testing.T) {
	b := fourSlots(bulkhead.Config{DryRun: true})
	undo := bulkheadtest.Saturate(t, b)
	slotless, err := b.Acquire(t.Context())
	require.NoError(t, err)
	defer slotless.Release(nil)
	undo()

	bulkheadtest.Saturate(t, b)
	require.NoError(t, call(b, nil))
	assert.EqualValues(t, 2, b.Stats().WouldReject)
}

func TestSaturateSaysWhyItCannot(t *testing.T) {
	b := fourSlots(bulkhead.Config{})
	require.NoError(t, b.Shutdown(t.Context()))
	assert.Equal(t, "bulkheadtest.Saturate: bulkhead dep: shut down", failureOf(t, func(t testing.TB) { bulkheadtest.Saturate(t, b) }))
}

func TestTripOutlastsCooldownAndUndo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := fourSlots(bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}})
		undo := bulkheadtest.Saturate(t, b)
		bulkheadtest.Trip(t, b)
		undo()
		time.Sleep(time.Hour)
		requireReason(t, bulkhead.ReasonCircuitOpen, call(b, nil))
	})
}

var shared = fourSlots(bulkhead.Config{Breaker: &bulkhead.BreakerConfig{MinCalls: 40}, Adaptive: &bulkhead.AdaptiveConfig{}})

func TestTheNextTestGetsACleanBulkhead(t *testing.T) {
	for name, use := range map[string]func(testing.TB, *bulkhead.Bulkhead){
		"Saturate":   func(t testing.TB, b *bulkhead.Bulkhead) { bulkheadtest.Saturate(t, b) },
		"Trip":       bulkheadtest.Trip,
		"VerifyIdle": bulkheadtest.VerifyIdle,
	} {
		test := func(t *testing.T) {
			s := shared.Stats()
			require.Equal(t, []int{4, 0, int(bulkhead.CircuitClosed)}, []int{s.Limit, s.InFlight, int(s.Circuit)})
			for range 40 {
				require.ErrorIs(t, call(shared, bulkhead.ErrOverloaded), bulkhead.ErrOverloaded)
			}
			s = shared.Stats()
			require.Equal(t, []int{1, int(bulkhead.CircuitOpen)}, []int{s.Limit, int(s.Circuit)})
			use(t, shared)
		}
		t.Run(name, func(t *testing.T) {
			t.Run("real time", test)
			synctest.Test(t, test)
			synctest.Test(t, test)
			t.Run("real time again", test)
		})
	}
}

func TestCleanUpLetsAnOverrideEnableTheBulkheadAgain(t *testing.T) {
	var registry bulkhead.Registry
	b := registry.MustNew(fourSlots(bulkhead.Config{}).Config())
	require.NoError(t, registry.Override(func(c *bulkhead.Config) { c.Limit = 0 }))
	t.Run("disabled", func(t *testing.T) { bulkheadtest.VerifyIdle(t, b) })

	require.NoError(t, registry.Override(nil))
	assert.NoError(t, call(b, nil))
}

func TestSaturatedSlotsLookStuckUntilUndone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := fourSlots(bulkhead.Config{Timeout: time.Second, Breaker: &bulkhead.BreakerConfig{Cooldown: time.Hour}})
		undo := bulkheadtest.Saturate(t, b)
		for range 60 {
			require.ErrorIs(t, call(b, nil), bulkhead.ErrRejected)
			time.Sleep(time.Second)
		}
		requireReason(t, bulkhead.ReasonCircuitOpen, call(b, nil))
		assert.Equal(t, 4, b.Stats().Overdue)

		undo()
		assert.NoError(t, call(b, nil))
	})
}

func TestVerifyIdleListsTheOldestCallsAndNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := fourSlots(bulkhead.Config{PerKey: 20})
		require.NoError(t, b.SetLimit(20))
		for range 12 {
			p, err := b.Acquire(b.WithKey(t.Context(), "secret"))
			require.NoError(t, err)
			defer p.Release(nil)
			time.Sleep(time.Second)
		}
		failure := failureOf(t, func(t testing.TB) { bulkheadtest.VerifyIdle(t, b) })
		assert.Regexp(t, `waiting\n\tfor 14s: .*Permit.*(\n.*){8}\n\tfor 5s: .*\n\tand 2 more$`, failure)
		assert.NotContains(t, failure, "secret")
	})
}

func TestVerifyIdleSaysWhatIsHeld(t *testing.T) {
	leakBody := func(t *testing.T, b *bulkhead.Bulkhead) {
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		_, err := server.Client(b).Get(server.URL)
		require.NoError(t, err)
	}
	for name, tc := range map[string]struct {
		cfg     bulkhead.Config
		arrange func(*testing.T, *bulkhead.Bulkhead)
		want    string
	}{
		"work about to end": {want: "^$", arrange: func(t *testing.T, b *bulkhead.Bulkhead) {
			require.NoError(t, b.Go(t.Context(), func(context.Context) error { time.Sleep(time.Second); return nil }))
		}},
		"slots and a waiter": {cfg: bulkhead.Config{MaxWait: time.Hour}, want: `dep is not idle: 4 of 4 slots held, 1 waiting(\n\tfor 2s: a Saturate that was not undone){4}$`,
			arrange: func(t *testing.T, b *bulkhead.Bulkhead) {
				bulkheadtest.Saturate(t, b)
				go func() { assert.NoError(t, call(b, nil)) }()
			}},
		"a body":                           {arrange: leakBody, want: `1 of 4 slots held, 0 waiting\n\tfor 2s: GET "127.0.0.1:0", .* body not closed$`},
		"a body, and a very short timeout": {cfg: bulkhead.Config{Timeout: time.Second}, arrange: leakBody, want: "1 of 4 slots held until the timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := fourSlots(tc.cfg)
				tc.arrange(t, b)
				assert.Regexp(t, tc.want, failureOf(t, func(t testing.TB) { bulkheadtest.VerifyIdle(t, b) }))
			})
		})
	}
}
