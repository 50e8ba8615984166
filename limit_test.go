package bulkhead_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead"
)

func TestShrinkReturnsAtOnceAndAdmitsNoneUntilBelow(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 20})
	permits := hold(t, b, 20)
	require.NoError(t, b.SetLimit(10))
	for i, p := range permits[:11] {
		assert.Equal(t, 20-i, b.Stats().InFlight)
		rejection(t, b.Do(t.Context(), mustNotRun(t)))
		p.Release(nil)
	}
	require.NoError(t, b.Do(t.Context(), succeed))
	release(permits)
	requireAllFree(t, b)
}

// A release that has not yet noticed a shrink puts its token in the channel,
// where a call could find it.
func TestNoCallSlipsInAfterAShrink(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 8, Timeout: bulkhead.NoTimeout})
	hold(t, b, 1)
	var shrunk atomic.Int64 // odd while the limit is 1, and so all taken
	var stop atomic.Bool
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for i := 0; !stop.Load(); i++ {
				before := shrunk.Load()
				if p, err := b.Acquire(context.Background()); err == nil {
					assert.False(t, before%2 == 1 && shrunk.Load() == before, "admitted above the limit")
					p.Release(nil)
				}
				if i%16 == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	for range 3000 {
		require.NoError(t, b.SetLimit(1))
		shrunk.Add(1)
		runtime.Gosched()
		shrunk.Add(1)
		require.NoError(t, b.SetLimit(8))
		runtime.Gosched()
	}
	stop.Store(true)
	callers.Wait()
	assert.Equal(t, 1, b.Stats().InFlight)
}

func TestAdaptiveLimit(t *testing.T) {
	const ms = time.Millisecond
	adaptive := func(t *testing.T, cfg bulkhead.Config) *bulkhead.Bulkhead {
		cfg.Limit, cfg.Adaptive = 64, cmp.Or(cfg.Adaptive, &bulkhead.AdaptiveConfig{})
		return newBulkhead(t, cfg)
	}
	overload := func(context.Context) error { return fmt.Errorf("slow down: %w", bulkhead.ErrOverloaded) }
	limitAfter := func(b *bulkhead.Bulkhead, fn func(context.Context) error) int {
		for range 200 {
			_ = b.Do(context.Background(), fn)
		}
		return b.Stats().Limit
	}
	// thrash offers 200 calls a second to a server that serves 160 at its best, with 8 at once.
	thrash := func(b *bulkhead.Bulkhead, patience time.Duration) int64 {
		var server peakCounter
		return newFlow(1).send(200, 20*time.Second, func() func() error {
			return func() error {
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				defer cancel()
				return b.Do(ctx, func(ctx context.Context) error {
					defer server.enter()()
					return taking(time.Duration(float64(50*ms) * math.Pow(max(float64(server.running())/8, 1), 3)))(ctx)
				})
			}
		}).wait().served.Load()
	}

	inBubble(t, "stays between the floor and the last limit set", func(t *testing.T) {
		b := adaptive(t, bulkhead.Config{Adaptive: &bulkhead.AdaptiveConfig{Floor: 5}})
		assert.Equal(t, 64, limitAfter(b, fail), "a plain failure says nothing about load")
		require.NoError(t, b.SetLimit(40))
		assert.Equal(t, []int{5, 40}, []int{limitAfter(b, overload), b.Stats().ConfiguredLimit})
		assert.Equal(t, 40, limitAfter(b, succeed))
		require.NoError(t, b.SetLimit(3))
		assert.Equal(t, 3, limitAfter(b, overload))
	})
	inBubble(t, "does not move unless asked for, nor for calls that outlive it", func(t *testing.T) {
		b := adaptive(t, bulkhead.Config{})
		permits := hold(t, b, 60)
		require.NoError(t, b.Update(func(c *bulkhead.Config) { c.Adaptive = nil }))
		for _, p := range permits {
			p.Release(bulkhead.ErrOverloaded)
		}
		assert.Equal(t, 64, limitAfter(b, overload))
	})
	inBubble(t, "logs each change of direction", func(t *testing.T) {
		var log logRecorder
		b := adaptive(t, bulkhead.Config{Logger: log.logger()})
		log.hook = func() { assert.Zero(t, b.Stats().InFlight, "the log holds no slot") }
		limitAfter(b, overload)
		limitAfter(b, succeed)
		records := log.all()
		require.Len(t, records, 2)
		assert.Equal(t, []string{"bulkhead: adaptive limit falling", "bulkhead: adaptive limit rising"}, []string{records[0].msg, records[1].msg})
		assert.Equal(t, map[string]string{"bulkhead": "dep", "from": "64", "to": "48", "cause": "the first call met overload"}, records[0].attrs)
	})
	for name, tt := range map[string]struct{ timeout, patience time.Duration }{
		"Timeout": {time.Second, time.Hour}, "the callers' deadline": {time.Hour, time.Second},
	} {
		inBubble(t, "rescues a server that thrashes past "+name, func(t *testing.T) {
			b := adaptive(t, bulkhead.Config{Timeout: tt.timeout})
			assert.Less(t, thrash(newBulkhead(t, bulkhead.Config{Limit: 64, Timeout: tt.timeout}), tt.patience), int64(200))
			assert.Greater(t, thrash(b, tt.patience), int64(1600))
			newFlow(2).steady(b, 100, 50*ms, 20*time.Second).wait()
			assert.Equal(t, 64, b.Stats().Limit, "after it has recovered")
		})
	}
	inBubble(t, "falls when every call outlasts its caller's deadline", func(t *testing.T) {
		b := adaptive(t, bulkhead.Config{})
		limitAfter(b, taking(10*ms))
		for range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), 100*ms)
			_ = b.Do(ctx, taking(time.Second))
			cancel()
		}
		assert.Equal(t, 1, b.Stats().Limit)
	})
	inBubble(t, "climbs back from under a call's fan-out", func(t *testing.T) {
		b := adaptive(t, bulkhead.Config{})
		require.Equal(t, 1, limitAfter(b, overload))
		f := newFlow(1).send(20, 40*time.Second, func() func() error {
			return func() error {
				return b.Do(context.Background(), func(ctx context.Context) error {
					legs, ctx := errgroup.WithContext(ctx)
					for range 6 {
						legs.Go(func() error { return b.Do(ctx, taking(10*ms)) })
					}
					return legs.Wait()
				})
			}
		}).wait()
		assert.Greater(t, f.share(&f.served), 0.7)
	})
	inBubble(t, "does not take a nested call's wait for the dependency's latency", func(t *testing.T) {
		b := adaptive(t, bulkhead.Config{MaxWait: time.Hour, Timeout: time.Hour})
		limitAfter(b, taking(10*ms))
		for range 5 {
			spare, outers := hold(t, b, 1), hold(t, b, 63)
			var borrowers []*bulkhead.Permit
			for _, outer := range outers {
				borrowers = append(borrowers, holdWith(outer.Context(), t, b, 1)...)
				start(outer.Context(), b, taking(10*ms))
			}
			release(spare) // the 63 siblings take turns in this slot
			time.Sleep(time.Second)
			release(append(borrowers, outers...))
			require.Equal(t, 64, b.Stats().Limit)
		}
	})
	inBubble(t, "does not take a stream's length for its latency", func(t *testing.T) {
		var log logRecorder
		b := adaptive(t, bulkhead.Config{Timeout: 8 * time.Second, Logger: log.logger()})
		for _, messages := range []int{1, 10, 1000} { // the last run into Timeout
			newFlow(1).send(float64(min(20*messages, 100)), 20*time.Second, func() func() error {
				return func() error {
					p, err := b.Acquire(context.Background())
					if err != nil {
						return err
					}
					for i := 0; i < messages && err == nil; i++ {
						err = p.Await(func() error { return taking(300 * ms)(p.Context()) })
					}
					p.Release(err)
					return err
				}
			}).wait()
		}
		require.Positive(t, b.Stats().TimedOut)
		for _, r := range log.all() {
			assert.NotContains(t, r.msg, "adaptive")
		}
	})
	inBubble(t, "is not lowered by one key's overload", func(t *testing.T) {
		b := adaptive(t, bulkhead.Config{PerKey: bulkhead.MaxLimit})
		for range 20 {
			require.NoError(t, b.Do(b.WithKey(t.Context(), "good"), succeed))
			for range 100 {
				time.Sleep(100 * ms)
				_ = b.Do(b.WithKey(t.Context(), "bad"), overload)
				require.Equal(t, 64, b.Stats().Limit)
			}
		}
	})
}

func quotaOn(t *testing.T, cfg bulkhead.Config, slots int) (*bulkhead.Bulkhead, *bulkhead.Quota) {
	t.Helper()
	b := newBulkhead(t, cfg)
	q, err := b.NewQuota(slots)
	require.NoError(t, err)
	return b, q
}

// quotaRoom counts the calls that a fail-fast bulkhead admits now. Unlike Stats,
// it shows what admission itself sees.
func quotaRoom(b *bulkhead.Bulkhead) int {
	var permits []*bulkhead.Permit
	for {
		p, err := b.Acquire(context.Background())
		if err != nil {
			release(permits)
			return len(permits)
		}
		permits = append(permits, p)
	}
}

func TestLowerOfQuotaAndLimitIsInForce(t *testing.T) {
	b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 3)
	assert.Equal(t, 3, quotaRoom(b))
	require.NoError(t, b.SetLimit(8))
	assert.Equal(t, 3, quotaRoom(b))
	q.Set(20, time.Now().Add(time.Hour), 0)
	assert.Equal(t, 8, quotaRoom(b))
	q.Set(-1, time.Now().Add(time.Hour), 0)
	assert.Zero(t, quotaRoom(b))
	assert.Equal(t, 8, b.Stats().ConfiguredLimit)
}

func TestQuotaLapsesWithoutItsOwner(t *testing.T) {
	for name, tt := range map[string]struct{ after, want int }{"to nothing": {0, 0}, "to a floor": {2, 2}, "negative": {-1, 0}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 0)
				q.Set(4, time.Now().Add(time.Second), tt.after)
				time.Sleep(time.Second - 1)
				assert.Equal(t, 4, quotaRoom(b))
				time.Sleep(time.Nanosecond)
				assert.Equal(t, tt.want, quotaRoom(b))
				q.Set(3, time.Now().Add(time.Second), tt.after)
				assert.Equal(t, 3, quotaRoom(b))
			})
		})
	}
}

func TestQuotaOfZeroLetsCallsWaitForItToRise(t *testing.T) {
	for name, tt := range map[string]struct {
		lasts time.Duration
		want  error
	}{"in time": {time.Second, nil}, "lapsed already": {0, bulkhead.ErrRejected}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, q := quotaOn(t, bulkhead.Config{MaxWait: time.Second}, 0)
				go func() {
					<-q.Demand()
					q.Set(1, time.Now().Add(tt.lasts), 0)
				}()
				assert.ErrorIs(t, b.Do(t.Context(), succeed), tt.want)
			})
		})
	}
}

func TestLapsedQuotaPassesNoSlotToAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, q := quotaOn(t, bulkhead.Config{MaxWait: 3 * time.Second}, 0)
		q.Set(1, time.Now().Add(time.Second), 0)
		held := hold(t, b, 1)
		time.AfterFunc(2*time.Second, func() { release(held) })
		assert.Equal(t, bulkhead.ReasonWaitTimeout, rejection(t, b.Do(t.Context(), succeed)).Reason)
	})
}

func TestCallFromBeforeAQuotaPassesNoSlotOnOnceThatHasLapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		held := hold(t, b, 1)
		q, err := b.NewQuota(0)
		require.NoError(t, err)
		q.Set(1, time.Now().Add(time.Millisecond), 0)
		time.AfterFunc(2*time.Millisecond, func() { release(held) })
		rejection(t, b.Do(b.WithPriority(t.Context(), bulkhead.Urgent), mustNotRun(t)))
	})
}

func TestLowerQuotaLetsRunningCallsFinish(t *testing.T) {
	b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 3)
	held := hold(t, b, 3)
	q.Set(2, time.Now().Add(time.Hour), 0)
	assert.Equal(t, 3, b.Stats().InFlight)
	require.NoError(t, held[0].Context().Err())
	release(held[:1])
	assert.Zero(t, quotaRoom(b))
	release(held[:2])
	assert.Equal(t, 1, quotaRoom(b))
}

func TestQuotaDemandHoldsOneSignalForAnyNumberOfCalls(t *testing.T) {
	b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 2)
	hold(t, b, 1)
	assert.Empty(t, q.Demand())
	hold(t, b, 1)
	for range 3 {
		rejection(t, b.Do(t.Context(), succeed))
	}
	require.Len(t, q.Demand(), 1)

	<-q.Demand()
	rejection(t, b.Do(t.Context(), succeed))
	assert.Len(t, q.Demand(), 1, "a rejection is demand too")
}

func TestBulkheadHasOneQuotaAtATime(t *testing.T) {
	b, first := quotaOn(t, bulkhead.Config{Limit: 5}, 1)
	_, err := b.NewQuota(2)
	require.EqualError(t, err, "bulkhead dep: already under a quota")
	assert.Equal(t, 1, quotaRoom(b))

	first.Remove()
	assert.Equal(t, 5, quotaRoom(b))
	_, err = b.NewQuota(2)
	require.NoError(t, err)
	first.Set(4, time.Now().Add(time.Hour), 4)
	first.Remove()
	assert.Equal(t, 2, quotaRoom(b), "a removed quota must not touch its successor")
}

func ExampleQuota() {
	b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: time.Second})
	quota, err := b.NewQuota(0)
	if err != nil {
		panic(err)
	}
	quota.Set(4, time.Now().Add(time.Minute), 1) // 4 slots for a minute, then 1
	fmt.Println(b.Stats().Limit)
	quota.Remove()
	fmt.Println(b.Stats().Limit)
	// Output:
	// 4
	// 10
}

func TestFirstOverloadCutsTheLimitUntilACallSucceeds(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 64, Adaptive: &bulkhead.AdaptiveConfig{}})
	var limits []int
	for _, err := range []error{bulkhead.ErrOverloaded, bulkhead.ErrOverloaded, nil, bulkhead.ErrOverloaded} {
		_ = b.Do(t.Context(), func(context.Context) error { return err })
		limits = append(limits, b.Stats().Limit)
	}
	assert.Equal(t, []int{48, 48, 64, 64}, limits)
}

func TestDryRunStillWaitsForAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, MaxWait: time.Second, DryRun: true})
		q, err := b.NewQuota(0)
		require.NoError(t, err)
		time.AfterFunc(time.Millisecond, func() { q.Set(3, time.Now().Add(time.Hour), 0) })
		for range 3 { // the first waits for the quota, and the third passes the limit
			p, err := b.Acquire(t.Context())
			require.NoError(t, err)
			defer p.Release(nil)
		}
		assert.EqualValues(t, 1, b.Stats().Wait.Count)
	})
}
