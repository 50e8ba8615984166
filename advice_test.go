package bulkhead_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestAdviceOnSteadyTraffic(t *testing.T) {
	for _, tc := range []struct {
		cfg     bulkhead.Config
		verdict string
		limit   int
	}{
		{bulkhead.Config{Limit: 10}, "too_small", 30},
		{bulkhead.Config{Limit: 10, DryRun: true}, "too_small", 30},
		{bulkhead.Config{Limit: 10, MaxWait: time.Second}, "too_small", 30},
		{bulkhead.Config{Limit: 28}, "right", 28},
		{bulkhead.Config{Limit: 100}, "generous", 30},
		{bulkhead.Config{Limit: 10, Ceiling: 15}, "over_ceiling", 15},
	} {
		inBubble(t, fmt.Sprint(tc.verdict, " at ", tc.cfg.Limit), func(t *testing.T) {
			b := newBulkhead(t, tc.cfg)
			assert.Equal(t, bulkhead.Advice{Verdict: bulkhead.VerdictNoData, Limit: tc.cfg.Limit,
				Why: "0 calls ended in the last minute; advice needs 30, over a second or more."}, b.Advise())
			f := newFlow(1).steady(b, 100, 200*time.Millisecond, 90*time.Second)
			advice := b.Advise()
			assert.Equal(t, tc.verdict, advice.Verdict.String(), advice.Why)
			assert.InDelta(t, tc.limit, advice.Limit, 1)
			assert.Contains(t, advice.Why, "p99 of 200ms")
			f.wait()
			time.Sleep(61 * time.Second)
			assert.Equal(t, bulkhead.VerdictNoData, b.Advise().Verdict, "old traffic is forgotten")
		})
	}
}

func TestAdviceIsNotToGrowInABrownout(t *testing.T) {
	for _, tc := range []struct {
		name                  string
		rate                  float64
		limit                 int
		normal, slow, timeout time.Duration
		lasting               time.Duration
	}{
		{"40 times slower for an hour", 10, 7, 200 * time.Millisecond, 8 * time.Second, 10 * time.Second, time.Hour},
		{"40 times slower for 30 s", 20, 10, 200 * time.Millisecond, 8 * time.Second, 10 * time.Second, 30 * time.Second},
		{"4 times slower for an hour", 10, 7, 200 * time.Millisecond, 800 * time.Millisecond, 10 * time.Second, time.Hour},
		{"every call times out", 25, 11, 200 * time.Millisecond, time.Hour, 400 * time.Millisecond, 5 * time.Minute},
		{"every call hangs", 25, 11, 200 * time.Millisecond, 10 * time.Minute, bulkhead.NoTimeout, 5 * time.Minute},
		{"a slow dependency hangs", 5, 30, 4 * time.Second, 10 * time.Minute, bulkhead.NoTimeout, 5 * time.Minute},
	} {
		inBubble(t, tc.name, func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{Limit: tc.limit, Timeout: tc.timeout})
			f := newFlow(1).steady(b, tc.rate, tc.normal, 2*time.Minute)
			for second := range int(tc.lasting / time.Second) {
				f.steady(b, tc.rate, tc.slow, time.Second)
				advice := b.Advise()
				require.LessOrEqual(t, advice.Limit, tc.limit, "after %d s: %s", second, advice.Why)
				if second > 20 {
					require.Equal(t, bulkhead.VerdictDependencySlow, advice.Verdict, "after %d s: %s", second, advice.Why)
				}
			}
			for second := range 70 + int(min(tc.slow, tc.timeout.Abs())/time.Second) {
				f.steady(b, tc.rate, tc.normal, time.Second)
				advice := b.Advise()
				require.LessOrEqual(t, advice.Limit, tc.limit, "%d s after recovery: %s", second, advice.Why)
			}
			assert.Contains(t, []bulkhead.Verdict{bulkhead.VerdictRight, bulkhead.VerdictGenerous}, b.Advise().Verdict, b.Advise().Why)
			f.wait()
		})
	}
}

func TestAdviceNoticesASlowdownThatCreepsIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, f := newBulkhead(t, bulkhead.Config{Limit: 7}), newFlow(1)
		for minute := range 30 {
			f.steady(b, 10, time.Duration(200+20*minute)*time.Millisecond, time.Minute)
		}
		assert.Equal(t, bulkhead.VerdictDependencySlow, b.Advise().Verdict, b.Advise().Why)
		f.wait()
	})
}

func TestAdviceAcceptsALastingChangeInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		f := newFlow(1).steady(b, 1, 200*time.Millisecond, 10*time.Minute).steady(b, 1, 800*time.Millisecond, 12*time.Hour)
		assert.NotEqual(t, bulkhead.VerdictDependencySlow, b.Advise().Verdict, b.Advise().Why)
		f.wait()
	})
}

func TestAdviceDoesNotTakeScatterOrFastErrorsForSlowness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, f := newBulkhead(t, bulkhead.Config{Limit: 3}), newFlow(1)
		scattered := func() func() error {
			work := taking(time.Duration(float64(200*time.Millisecond) * math.Exp(0.8*f.random.NormFloat64())))
			return func() error { return b.Do(t.Context(), work) }
		}
		f.send(20, time.Minute, scattered)
		f.send(20, 5*time.Minute, func() func() error { return func() error { return b.Do(t.Context(), fail) } })
		f.send(20, time.Minute, scattered)
		for range 300 {
			f.send(20, time.Second, scattered)
			require.Equal(t, bulkhead.VerdictTooSmall, b.Advise().Verdict, b.Advise().Why)
		}
		f.wait()
	})
}

func TestAdviceLeavesALimitThatSomethingElseHoldsDown(t *testing.T) {
	inBubble(t, "quota", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 12})
		_, err := b.NewQuota(5)
		require.NoError(t, err)
		f := newFlow(1).steady(b, 100, 200*time.Millisecond, time.Minute)
		assert.Equal(t, bulkhead.VerdictOverCeiling, b.Advise().Verdict)
		assert.Equal(t, 12, b.Advise().Limit)
		f.wait()
	})
}

func TestAdviceOnBursts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 20})
		for range 20 { // at capacity 0.6% of the time, and a third of the calls rejected
			for range 30 {
				start(t.Context(), b, taking(30*time.Millisecond))
			}
			time.Sleep(5 * time.Second)
		}
		advice := b.Advise()
		assert.Equal(t, bulkhead.VerdictTooSmall, advice.Verdict, advice.Why)
		assert.Equal(t, 25, advice.Limit)
	})
}

func TestAdviceOnADependencyThatWasNeverWell(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, bulkhead.NoTimeout} {
		inBubble(t, timeout.String(), func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{Limit: 5, Timeout: timeout})
			f := newFlow(1).steady(b, 20, time.Hour, time.Minute)
			assert.Equal(t, bulkhead.VerdictDependencySlow, b.Advise().Verdict, b.Advise().Why)
			f.wait()
		})
	}
}

func TestAdviceKeepsTheLimitWhileFewCallsSucceed(t *testing.T) {
	for name, work := range map[string]func(context.Context) error{"fast errors": fail, "callers give up": taking(time.Hour)} {
		inBubble(t, name, func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{Limit: 30})
			f := newFlow(1).steady(b, 100, 200*time.Millisecond, 20*time.Second).send(100, 70*time.Second, func() func() error {
				return func() error {
					ctx, cancel := context.WithTimeout(t.Context(), 450*time.Millisecond)
					defer cancel()
					return b.Do(ctx, work)
				}
			})
			assert.Equal(t, 30, b.Advise().Limit, b.Advise().Why)
			f.wait()
		})
	}
}

func TestUnluckyFirstCallsDoNotFixTheNormal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 40})
		f := newFlow(1).steady(b, 10, 5*time.Millisecond, 4*time.Second)
		f.send(10, 3*time.Minute, func() func() error {
			work := taking(5 * time.Millisecond)
			if f.sent.Load()%10 == 0 {
				work = taking(500 * time.Millisecond) // a cache miss
			}
			return func() error { return b.Do(t.Context(), work) }
		})
		assert.Equal(t, bulkhead.VerdictGenerous, b.Advise().Verdict, b.Advise().Why)
		f.wait()
	})
}
