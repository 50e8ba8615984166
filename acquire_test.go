package bulkhead_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/stats"
)

func TestFullBulkheadRejectsWithoutRunning(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Name: "kyc", Limit: 10})
	permits := hold(t, b, 10)

	err := b.Do(t.Context(), mustNotRun(t))
	require.EqualError(t, err, "bulkhead kyc: at capacity (10/10)")
	assert.Equal(t, bulkhead.RejectedError{Name: "kyc", Reason: bulkhead.ReasonFull, Limit: 10}, rejection(t, err))
	rejection(t, b.Go(t.Context(), mustNotRun(t)))

	require.NoError(t, b.SetLimit(9))
	require.EqualError(t, b.Do(t.Context(), succeed), "bulkhead kyc: at capacity (9/9)")
	release(permits[:2])
	assert.Same(t, errBoom, b.Do(t.Context(), fail))
}

func TestOpenCircuitIsTheReasonEvenIfThePoolIsFull(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	hold(t, b, 1)
	b.ForceCircuitOpen()
	assert.Equal(t, bulkhead.ReasonCircuitOpen, rejection(t, b.Do(t.Context(), mustNotRun(t))).Reason)
}

func TestEndedContextNeverRuns(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		require.Same(t, context.Canceled, b.Do(ctx, mustNotRun(t)))
	}
	s := b.Stats()
	assert.Equal(t, []uint64{100, 0, 0}, []uint64{s.Canceled, s.Admitted, s.Rejected})
}

func TestDryRun(t *testing.T) {
	inBubble(t, "admits all, and counts what enforcement rejects", func(t *testing.T) {
		dry := newBulkhead(t, bulkhead.Config{Limit: 10, DryRun: true})
		tried := newFlow(1).steady(dry, 100, 150*time.Millisecond, 20*time.Second).wait()
		enforced := newFlow(1).steady(newBulkhead(t, bulkhead.Config{Limit: 10}), 100, 150*time.Millisecond, 20*time.Second).wait()
		assert.Equal(t, tried.sent.Load(), tried.served.Load())
		assert.Positive(t, enforced.rejected.Load())
		assert.EqualValues(t, enforced.rejected.Load(), dry.Stats().WouldReject)
		assert.Zero(t, dry.Stats().Rejected)
	})
	inBubble(t, "never waits, and passes a tripped circuit", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{DryRun: true, MaxWait: time.Minute, Breaker: &bulkhead.BreakerConfig{}})
		begun := time.Now()
		tripByFailures(t, b)
		hold(t, b, 3)
		assert.Zero(t, time.Since(begun))
		assert.Equal(t, 3, b.Stats().InFlight)
		assert.EqualValues(t, 3, b.Stats().WouldReject)
	})
	inBubble(t, "still obeys the operator", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{DryRun: true})
		start(t.Context(), b, taking(time.Second))
		start(t.Context(), b, taking(2*time.Second))
		b.ForceCircuitOpen()
		assert.Equal(t, bulkhead.ReasonCircuitOpen, rejection(t, b.Do(t.Context(), succeed)).Reason)
		b.ResetCircuit()
		require.NoError(t, b.SetLimit(0))
		assert.Equal(t, bulkhead.ReasonDisabled, rejection(t, b.Do(t.Context(), succeed)).Reason)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.EqualValues(t, 2, b.Stats().Succeeded)
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, b.Do(t.Context(), succeed)).Reason)
	})
}

func TestRejectionLog(t *testing.T) {
	reject := func(ctx context.Context, t *testing.T, b *bulkhead.Bulkhead, n int) {
		for range n {
			rejection(t, b.Do(ctx, succeed))
		}
	}
	inBubble(t, "the first, then one a second with the suppressed count", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Logger: logs.logger()})
		hold(t, b, 1)
		reject(t.Context(), t, b, 50)
		time.Sleep(999 * time.Millisecond)
		reject(t.Context(), t, b, 50)
		require.Len(t, logs.all(), 1)
		time.Sleep(time.Millisecond)
		reject(t.Context(), t, b, 1)
		require.Len(t, logs.all(), 2)
		assert.Equal(t, slog.LevelWarn, logs.all()[0].level)
		assert.Equal(t, map[string]string{"bulkhead": "dep", "reason": "full", "limit": "1"}, logs.all()[0].attrs)
		assert.Equal(t, "99", logs.all()[1].attrs["suppressed"])
	})
	inBubble(t, "each one when critical, with the caller's context", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Critical: true, Logger: logs.logger()})
		hold(t, b, 1)
		reject(context.WithValue(t.Context(), requestIDKey{}, "r1"), t, b, 50)
		require.Len(t, logs.all(), 50)
		assert.Equal(t, slog.LevelError, logs.all()[49].level)
		assert.Equal(t, "r1", logs.all()[49].ctx.Value(requestIDKey{}))
	})
	t.Run("the default logger is looked up each time", func(t *testing.T) {
		b := bulkhead.MustNew(bulkhead.Config{Name: "dep", Limit: 1, Timeout: time.Minute})
		var logs logRecorder
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(logs.logger())
		hold(t, b, 1)
		reject(t.Context(), t, b, 1)
		assert.Len(t, logs.all(), 1)
	})
	t.Run("a clock that goes backwards does not silence it", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Logger: logs.logger()})
		hold(t, b, 1)
		reject(t.Context(), t, b, 1)
		synctest.Test(t, func(t *testing.T) { reject(t.Context(), t, b, 1) })
		assert.Len(t, logs.all(), 2)
	})
}

func TestSlowLogDoesNotHoldUpCriticalRejections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turn := make(chan struct{}, 1) // a lock that lets virtual time pass
		logs := logRecorder{hook: func() { turn <- struct{}{}; time.Sleep(time.Millisecond); <-turn }}
		b := newBulkhead(t, bulkhead.Config{Critical: true, Logger: logs.logger()})
		hold(t, b, 1)
		begun := time.Now()
		var callers sync.WaitGroup
		for range 1000 {
			callers.Go(func() { _ = b.Do(t.Context(), succeed) })
		}
		callers.Wait()
		assert.Less(t, time.Since(begun), 50*time.Millisecond)

		rejection(t, b.Do(t.Context(), succeed))
		covered := 0
		for _, record := range logs.all() {
			suppressed, _ := strconv.Atoi(record.attrs["suppressed"])
			covered += 1 + suppressed
		}
		assert.Equal(t, 1001, covered)
	})
}

func TestDryRunKeepsAGroupInsideTheLimitThoughTheCircuitIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 4, DryRun: true, Breaker: &bulkhead.BreakerConfig{}})
		tripByFailures(t, b)
		begun := time.Now()
		group, _ := b.Group(t.Context())
		for range 8 {
			group.Go(taking(time.Second))
			require.LessOrEqual(t, b.Stats().InFlight, 4)
		}
		require.NoError(t, group.Wait())
		assert.Less(t, time.Since(begun), defaultCooldown)
	})
}

func TestRejectionsThatWereLoggedAsCriticalAreNotCalledSuppressedLater(t *testing.T) {
	var logs logRecorder
	b := newBulkhead(t, bulkhead.Config{Critical: true, Logger: logs.logger()})
	hold(t, b, 1)
	rejection(t, b.Do(t.Context(), succeed))
	update(t, b, func(c *bulkhead.Config) { c.Critical = false })
	rejection(t, b.Do(t.Context(), succeed))
	require.Len(t, logs.all(), 3)
	assert.NotContains(t, logs.all()[2].attrs, "suppressed")
}

// A call with no options takes a shorter way in and out than one that is marked
// Normal. Given the same calls, nothing may show which way they went.
func TestUnmarkedCallsFareExactlyAsMarkedOnes(t *testing.T) {
	for seed := range uint64(40) {
		var seen [2][]any
		for marked := range seen {
			synctest.Test(t, func(t *testing.T) { seen[marked] = playRandomCalls(t, seed, marked == 1) })
		}
		require.Len(t, seen[0], len(seen[1]), "seed %d", seed)
		for i := range seen[0] {
			require.Equal(t, seen[1][i], seen[0][i], "seed %d, observation %d", seed, i)
		}
	}
}

func TestCallThatFindsSlotsToSpareStillDoesWhatIsDue(t *testing.T) {
	inBubble(t, "it opens the circuit on stuck calls", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Breaker: &bulkhead.BreakerConfig{SlowCall: 6300 * time.Millisecond}})
		held := hold(t, b, 10)
		time.Sleep(6 * time.Second)
		release(held[:3])
		require.NoError(t, b.Do(t.Context(), succeed))
		time.Sleep(500 * time.Millisecond)
		assert.Equal(t, bulkhead.ReasonCircuitOpen, rejection(t, b.Do(t.Context(), mustNotRun(t))).Reason)
	})
	inBubble(t, "it logs an overdue call after the dashboard began the second", func(t *testing.T) {
		logs := new(logRecorder)
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Timeout: time.Second, Logger: logs.logger()})
		hold(t, b, 1)
		time.Sleep(2 * time.Second)
		stats.ReadPast(b, new(stats.Past))
		require.NoError(t, b.Do(t.Context(), succeed))
		assert.Len(t, logs.all(), 1)
	})
	inBubble(t, "it does so as it ends, if the dashboard began the second while it ran", func(t *testing.T) {
		logs := new(logRecorder)
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Timeout: time.Second, Logger: logs.logger()})
		hold(t, b, 1)
		time.Sleep(950 * time.Millisecond)
		p := hold(t, b, 1)[0]
		time.Sleep(200 * time.Millisecond)
		stats.ReadPast(b, new(stats.Past))
		p.Release(nil)
		assert.Len(t, logs.all(), 1)
	})
}

func TestCallThatFindsSlotsToSpareIsStillSeenByThePolicies(t *testing.T) {
	inBubble(t, "a backlog that crowded out live calls stays small while they go on", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 8})
		l := newLedger(t, b, 100, eachTaking(time.Second))
		l.fill(t, 100)
		synctest.Wait()
		held := hold(t, b, 2)
		for range 5 {
			require.ErrorIs(t, b.Do(t.Context(), mustNotRun(t)), bulkhead.ErrRejected)
		}
		release(held)
		for range 45 {
			require.NoError(t, b.Do(t.Context(), taking(100*time.Millisecond)))
		}
		assert.Equal(t, 1, b.Stats().InFlight)
		l.drain(t)
	})
	inBubble(t, "with PerKey, the queue learns how long calls take from those with no key too", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, PerKey: 1})
		for range 30 {
			require.NoError(t, b.Do(t.Context(), taking(20*time.Millisecond)))
		}
		require.NoError(t, b.Update(func(c *bulkhead.Config) { c.MaxWait = time.Minute }))
		defer release(hold(t, b, 2))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.Equal(t, bulkhead.ReasonDeadline, rejection(t, b.Do(ctx, mustNotRun(t))).Reason)
	})
}

func TestTimeAfterAFailedWaitIsNotLearnedAsLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10})
		p := hold(t, b, 1)[0]
		require.Error(t, p.Await(func() error { return errBoom }))
		time.Sleep(500 * time.Millisecond)
		p.Release(nil)

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		require.Error(t, b.Do(ctx, taking(time.Second)))
		assert.EqualValues(t, 1, b.Stats().Failed, "it outlasted the normal latency")
	})
}

// playRandomCalls returns all that could be seen of a bulkhead during some calls and changes.
func playRandomCalls(t *testing.T, seed uint64, marked bool) (seen []any) {
	rng, logs, begun := rand.New(rand.NewPCG(seed, 0)), new(logRecorder), time.Now()
	one := func(choices ...time.Duration) time.Duration { return choices[rng.IntN(len(choices))] }
	b := newBulkhead(t, bulkhead.Config{Limit: 6, Logger: logs.logger(), Breaker: &bulkhead.BreakerConfig{
		Window: 3 * time.Second, MinCalls: 4, Cooldown: time.Second,
		OnChange: func(c bulkhead.CircuitChange) { seen = append(seen, c, time.Since(begun)) },
	}})
	ctx := t.Context()
	if marked {
		ctx = b.WithPriority(ctx, bulkhead.Normal)
	}
	var running []*bulkhead.Permit
	for range 600 {
		time.Sleep(one(time.Millisecond, 7*time.Millisecond, 31*time.Millisecond, 413*time.Millisecond))
		synctest.Wait()
		switch step := rng.IntN(100); {
		case step < 2:
			require.NoError(t, b.Update(func(c *bulkhead.Config) {
				c.Limit, c.Timeout = 2+rng.IntN(8), one(bulkhead.NoTimeout, 700*time.Millisecond, time.Minute)
				c.DryRun = rng.IntN(4) == 0
			}))
		case step < 3:
			q, err := b.NewQuota(0)
			require.NoError(t, err)
			q.Set(10, time.Now().Add(time.Millisecond), 0)
			time.Sleep(time.Millisecond)
			seen = append(seen, b.Do(ctx, succeed))
			q.Remove()
		case step < 5:
			seen = append(seen, b.Stats(), b.Advise(), len(b.Running()))
		case step < 50 || len(running) == 0:
			ctx, cancel := context.WithTimeout(ctx, one(50*time.Millisecond, 900*time.Millisecond, time.Hour))
			t.Cleanup(cancel)
			p, err := b.Acquire(ctx)
			if seen = append(seen, err); err == nil {
				running = append(running, p)
			}
		default:
			i := rng.IntN(len(running))
			p := running[i]
			running = slices.Delete(running, i, i+1)
			switch rng.IntN(8) {
			case 0:
				seen = append(seen, b.Do(p.Context(), fail))
			case 1:
				_ = p.Await(func() error { return errBoom })
			case 2:
				p.Context().Done()
			}
			p.Release([]error{nil, nil, errBoom}[rng.IntN(3)])
			seen = append(seen, p.Context().Err())
		}
		seen = append(seen, len(logs.all()))
	}
	release(running)
	return append(seen, b.Stats())
}
