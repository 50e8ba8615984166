package bulkhead_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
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
		{bulkhead.Config{Limit: 10}, "too_small", 20},
		{bulkhead.Config{Limit: 10, DryRun: true}, "too_small", 20},
		{bulkhead.Config{Limit: 10, MaxWait: time.Second}, "too_small", 20},
		{bulkhead.Config{Limit: 20}, "too_small", 30},
		{bulkhead.Config{Limit: 20, Reserved: 5}, "too_small", 35},
		{bulkhead.Config{Limit: 200, Reserved: 80}, "generous", 137},
		{bulkhead.Config{Limit: 28}, "right", 28},
		{bulkhead.Config{Limit: 100}, "generous", 57},
		{bulkhead.Config{Limit: 10, Ceiling: 15}, "over_ceiling", 15},
	} {
		inBubble(t, fmt.Sprint(tc.verdict, " at ", tc.cfg.Limit), func(t *testing.T) {
			b := newBulkhead(t, tc.cfg)
			assert.Equal(t, bulkhead.Advice{Verdict: bulkhead.VerdictNoData, Limit: tc.cfg.Limit,
				Why: "0 calls ended in the last minute; advice needs 30, over a second or more."}, b.Advise())
			f := newFlow(1).steady(b, 100, 200*time.Millisecond, 61*time.Second)
			advice := b.Advise()
			assert.Equal(t, tc.verdict, advice.Verdict.String(), advice.Why)
			assert.InDelta(t, tc.limit, advice.Limit, 2)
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
				if f.steady(b, tc.rate, tc.slow, time.Second); second > 100 && second%20 != 0 {
					continue
				}
				advice := b.Advise()
				require.LessOrEqual(t, advice.Limit, tc.limit, "after %d s: %s", second, advice.Why)
				if second > 20 {
					require.Equal(t, bulkhead.VerdictDependencySlow, advice.Verdict, "after %d s: %s", second, advice.Why)
				}
			}
			lastSlowCall := min(tc.slow, tc.timeout.Abs())
			if lastSlowCall > tc.lasting { // the first ones still hold every slot
				lastSlowCall -= tc.lasting
			}
			for second := range 80 + int(lastSlowCall/time.Second) {
				f.steady(b, tc.rate, tc.normal, time.Second)
				advice := b.Advise()
				require.LessOrEqual(t, advice.Limit, tc.limit, "%d s after recovery: %s", second, advice.Why)
				if since := second - int(lastSlowCall/time.Second); since >= 15 && since < 30 {
					require.Equal(t, bulkhead.VerdictRight, advice.Verdict, "%d s after the last slow call: %s", since, advice.Why)
					require.Contains(t, advice.Why, "has recovered")
				}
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

// toTenWorkers makes calls of 200 ms to a server whose ten workers share their time among them.
func toTenWorkers(b *bulkhead.Bulkhead) func() func() error {
	var server peakCounter
	work := func(ctx context.Context) error {
		defer server.enter()()
		return taking(time.Duration(max(server.running(), 10)) * 20 * time.Millisecond)(ctx)
	}
	return func() func() error { return func() error { return b.Do(context.Background(), work) } }
}

func TestAdviceBesideAnAdaptiveLimit(t *testing.T) {
	inBubble(t, "does not take a trial cut for slowness", func(t *testing.T) {
		b, f, trials := newBulkhead(t, bulkhead.Config{Limit: 10, Adaptive: &bulkhead.AdaptiveConfig{}}), newFlow(1), 0
		f.steady(b, 70, 200*time.Millisecond, 20*time.Second)
		for range 400 {
			if f.steady(b, 70, 200*time.Millisecond, 500*time.Millisecond); b.Stats().Limit < 10 {
				trials++
				require.Equal(t, bulkhead.VerdictTooSmall, b.Advise().Verdict, b.Advise().Why)
			}
		}
		assert.Positive(t, trials)
		f.wait()
	})
	inBubble(t, "keeps a limit that it cut, and says when the overload is over", func(t *testing.T) {
		b, f := newBulkhead(t, bulkhead.Config{Limit: 40, Adaptive: &bulkhead.AdaptiveConfig{}}), newFlow(1)
		calls := toTenWorkers(b)
		f.send(20, 30*time.Second, calls).send(120, 2*time.Minute, calls)
		assert.Equal(t, bulkhead.VerdictDependencySlow, b.Advise().Verdict, b.Advise().Why)
		assert.Contains(t, b.Advise().Why, "the limit has adapted")
		f.steady(b, 5, 200*time.Millisecond, 15*time.Second)
		assert.Contains(t, b.Advise().Why, "has recovered")
		assert.Equal(t, 40, b.Advise().Limit, b.Advise().Why)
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
		assert.Equal(t, 30, advice.Limit)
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

// follow applies the advice after each of some minutes of traffic, and returns the limits.
func follow(t *testing.T, b *bulkhead.Bulkhead, minutes int, traffic func()) (limits []int) {
	for range minutes {
		traffic()
		limits = append(limits, b.Advise().Limit)
		require.NoError(t, b.SetLimit(limits[len(limits)-1]))
	}
	return limits
}

// burstsOf returns a minute of traffic in which n calls arrive at once every 10 s.
func burstsOf(t *testing.T, b *bulkhead.Bulkhead, n int) func() {
	return func() {
		for range 6 {
			for range n {
				_ = b.Go(t.Context(), taking(100*time.Millisecond))
			}
			time.Sleep(10 * time.Second)
		}
	}
}

func TestFollowingAdvice(t *testing.T) {
	inBubble(t, "keeps room for bursts, once it has watched them", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 500})
		limits := follow(t, b, 15, burstsOf(t, b, 40))
		assert.Equal(t, []int{500, 80}, []int{limits[8], limits[14]})
		assert.Zero(t, b.Stats().Rejected)
	})
	inBubble(t, "keeps room for the busiest hour for a day", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 500})
		burstsOf(t, b, 100)()
		time.Sleep(23 * time.Hour)
		assert.Equal(t, 200, follow(t, b, 2, burstsOf(t, b, 10))[1])
		time.Sleep(3 * time.Hour)
		assert.Equal(t, 20, follow(t, b, 2, burstsOf(t, b, 10))[1])
	})
	inBubble(t, "raises a limit that it lowered before any call is rejected", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 100})
		require.Equal(t, 20, follow(t, b, 12, burstsOf(t, b, 10))[11])
		for n := 10; n <= 100; n += n / 5 {
			follow(t, b, 1, burstsOf(t, b, n))
		}
		assert.Zero(t, b.Stats().Rejected)
		assert.Equal(t, 100, b.Stats().Limit)
	})
	inBubble(t, "climbs out of a limit at which few calls end", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 3})
		burstsOf(t, b, 40)()
		assert.Contains(t, b.Advise().Why, "222 of 240 found no slot")
		assert.Equal(t, []int{6, 12, 24, 40, 40}, follow(t, b, 5, burstsOf(t, b, 40)))
	})
	inBubble(t, "takes one step for one minute's evidence, however often it is asked", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 3})
		burstsOf(t, b, 40)()
		assert.Equal(t, []int{6, 6, 6}, follow(t, b, 3, func() {}))
	})
	for _, tc := range []struct {
		name    string
		limit   int
		timeout time.Duration
		want    []int
	}{
		{"goes back when a raise only lengthens the server's queue", 10, time.Minute, []int{20, 10, 10}},
		{"goes back when a raise makes every call time out", 10, 350 * time.Millisecond, []int{20, 10, 10}},
		{"stops at a raise that fills the server", 7, time.Minute, []int{14, 14, 14}},
	} {
		inBubble(t, tc.name, func(t *testing.T) {
			b, f := newBulkhead(t, bulkhead.Config{Limit: tc.limit, Timeout: tc.timeout}), newFlow(1)
			calls := toTenWorkers(b)
			limits := follow(t, b, 5, func() { f.send(120, time.Minute, calls) })
			assert.Equal(t, tc.want, slices.Delete(limits, 2, 4))
			f.wait()
		})
	}
}

func TestAdviceSaysWhatItAssumes(t *testing.T) {
	for _, tc := range []struct {
		name              string
		dryRun, hadRoom   bool
		atLeast, noHigher int
	}{
		{"a pool that was always full", false, false, 10, 10}, {"the same in a dry run", true, false, 10, 10},
		{"a pool that had room", false, true, 10, 10}, {"a dry run has tried the whole load", true, true, 28, 32},
	} {
		inBubble(t, tc.name, func(t *testing.T) {
			b, f := newBulkhead(t, bulkhead.Config{Limit: 5, DryRun: tc.dryRun}), newFlow(1)
			if tc.hadRoom {
				f.steady(b, 2, 200*time.Millisecond, time.Minute)
			}
			f.steady(b, 100, 200*time.Millisecond, time.Minute)
			advice := b.Advise()
			assert.Equal(t, !tc.hadRoom, strings.Contains(advice.Why, "assumes that 200ms is the normal latency"), advice.Why)
			assert.True(t, advice.Limit >= tc.atLeast && advice.Limit <= tc.noHigher, advice.Why)
			f.wait()
		})
	}
}

func TestAdviceShowsStuckCalls(t *testing.T) {
	for _, tc := range []struct {
		limit, stuck int
		rate         float64
		lasting      time.Duration
		shows        bool
	}{{4, 3, 2, time.Hour, true}, {100, 20, 100, time.Hour, true}, {100, 1, 100, time.Hour, false}, {4, 1, 2, time.Second, false}} {
		inBubble(t, fmt.Sprint(tc.stuck, " of ", tc.limit), func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{Limit: tc.limit, Timeout: time.Second})
			f := newFlow(1).steady(b, tc.rate, 200*time.Millisecond, 30*time.Second).wait()
			hold(t, b, tc.stuck)
			time.Sleep(tc.lasting)
			f.steady(b, tc.rate, 200*time.Millisecond, 20*time.Second)
			advice := b.Advise()
			assert.Equal(t, tc.shows, advice.Verdict == bulkhead.VerdictDependencySlow, advice.Why)
			assert.Equal(t, tc.shows, strings.Contains(advice.Why, "stuck for up to 1h0m20s"), advice.Why)
			f.wait()
		})
	}
}

func TestAdviceDoesNotCallASteadyTailSlow(t *testing.T) {
	for name, latency := range map[string]func(*rand.Rand) float64{
		"one call in a hundred takes 10 s": func(r *rand.Rand) float64 { return 0.02 + 10*math.Floor(r.Float64()+0.01) },
		"Pareto":                           func(r *rand.Rand) float64 { return 0.04 / math.Pow(1-r.Float64(), 1/1.5) },
	} {
		inBubble(t, name, func(t *testing.T) {
			b, f, slow := newBulkhead(t, bulkhead.Config{Limit: 4}), newFlow(1), 0
			for range 120 {
				f.send(30, 10*time.Second, func() func() error {
					work := taking(time.Duration(latency(f.random) * float64(time.Second)))
					return func() error { return b.Do(t.Context(), work) }
				})
				if advice := b.Advise(); advice.Verdict == bulkhead.VerdictDependencySlow || strings.Contains(advice.Why, "recovered") {
					t.Log(advice.Why)
					slow++
				}
			}
			assert.LessOrEqual(t, slow, 2, "of 120")
			f.wait()
		})
	}
}

func TestBatchDoesNotHideThatLiveCallsAreRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 4, DryRun: true})
		for range 3 {
			for range 20 {
				start(t.Context(), b, taking(20*time.Millisecond))
			}
			time.Sleep(5 * time.Second)
		}
		g, _ := b.Group(t.Context())
		for range 1000 {
			g.Go(taking(20 * time.Millisecond))
		}
		require.NoError(t, g.Wait())
		advice := b.Advise()
		assert.Equal(t, bulkhead.VerdictTooSmall, advice.Verdict, advice.Why)
		assert.Contains(t, advice.Why, "48 of 60")
	})
}
