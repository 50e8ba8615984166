package bulkhead_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead"
)

// ledger is a backlog of numbers that notes how each ended.
type ledger struct {
	*bulkhead.Backlog[int]
	mu    sync.Mutex
	fates map[int][]string
}

func newLedger(t *testing.T, b *bulkhead.Bulkhead, size int, handle func(context.Context, int) error) *ledger {
	l := &ledger{fates: map[int][]string{}}
	var err error
	l.Backlog, err = bulkhead.NewBacklog(b, bulkhead.BacklogConfig[int]{
		Size: size,
		Handle: func(ctx context.Context, item int) error {
			err := handle(ctx, item)
			if err == nil {
				l.note(item, "handled")
			}
			return err
		},
		OnGiveUp: func(_ context.Context, item int, err error) { l.note(item, "given up: "+err.Error()) },
	})
	require.NoError(t, err)
	return l
}

func (l *ledger) note(item int, fate string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates[item] = append(l.fates[item], fate)
}

func (l *ledger) fill(t *testing.T, n int) {
	for i := range n {
		require.NoError(t, l.Add(t.Context(), i))
	}
}

func (l *ledger) drain(t *testing.T) {
	unfinished, err := l.Shutdown(t.Context())
	require.NoError(t, err)
	require.Empty(t, unfinished)
}

func eachTaking(d time.Duration) func(context.Context, int) error {
	return func(ctx context.Context, _ int) error { return taking(d)(ctx) }
}

func TestBadBacklogConfigIsRefusedByField(t *testing.T) {
	_, err := bulkhead.NewBacklog(newBulkhead(t, bulkhead.Config{}), bulkhead.BacklogConfig[int]{Attempts: -1})
	for _, want := range []string{"Size is 0", "Handle is nil", "OnGiveUp is nil", "Attempts is -1"} {
		assert.ErrorContains(t, err, "BacklogConfig."+want)
	}
}

func TestBacklog(t *testing.T) {
	inBubble(t, "waits for a slot without polling, and keeps values but not cancellation", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Timeout: bulkhead.NoTimeout})
		held := hold(t, b, 1)
		l := newLedger(t, b, 5, func(ctx context.Context, _ int) error {
			assert.Equal(t, "r1", ctx.Value(requestIDKey{}))
			return ctx.Err()
		})
		ctx, cancel := context.WithCancel(context.WithValue(held[0].Context(), requestIDKey{}, "r1"))
		require.NoError(t, l.Add(ctx, 7))
		cancel()
		time.Sleep(time.Hour)
		assert.Equal(t, 1, l.Len(), "it does not borrow")
		assert.Zero(t, b.Stats().Rejected)
		release(held)
		synctest.Wait()
		assert.Equal(t, map[int][]string{7: {"handled"}}, l.fates)
	}) // which would hang if an empty backlog kept a goroutine
	inBubble(t, "refuses what it could not check", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		l, other := newLedger(t, b, 2, eachTaking(time.Second)), newLedger(t, b, 2, eachTaking(0))
		l.fill(t, 2)
		assert.Equal(t, bulkhead.ReasonBacklogFull, rejection(t, l.Add(t.Context(), 2)).Reason)
		l.drain(t)
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, l.Add(t.Context(), 2)).Reason)
		require.NoError(t, b.Shutdown(t.Context()))
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, other.Add(t.Context(), 2)).Reason)
		assert.Len(t, l.fates, 2)
	})
	inBubble(t, "sits out an open circuit without using up attempts", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		var order []int
		l := newLedger(t, b, 100, func(_ context.Context, item int) error { order = append(order, item); return nil })
		b.ForceCircuitOpen()
		l.fill(t, 100)
		time.Sleep(10 * time.Minute)
		assert.Zero(t, b.Stats().Rejected, "nothing was shed")
		b.ResetCircuit()
		l.drain(t)
		assert.Len(t, order, 100)
		assert.IsIncreasing(t, order)
	})
	inBubble(t, "uses the one slot that live calls leave", func(t *testing.T) {
		b, begun := newBulkhead(t, bulkhead.Config{Limit: 10}), time.Now()
		hold(t, b, 9)
		l := newLedger(t, b, 20, eachTaking(time.Second))
		l.fill(t, 20)
		l.drain(t)
		assert.Equal(t, 20*time.Second, time.Since(begun))
	})
	inBubble(t, "leaves the Reserved slots alone", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Reserved: 2})
		held, l := hold(t, b, 8), newLedger(t, b, 1, eachTaking(0))
		l.fill(t, 1)
		time.Sleep(time.Second)
		assert.Equal(t, 1, l.Len())
		release(held[:1])
		l.drain(t)
	})
	inBubble(t, "is back at full speed a second after the live calls that it crowded out", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 4})
		l := newLedger(t, b, 300, eachTaking(time.Second))
		l.fill(t, 300)
		newFlow(1).steady(b, 200, 100*time.Millisecond, 10*time.Second).wait()
		begun, left := time.Now(), l.Len()
		l.drain(t)
		assert.InDelta(t, left/3, time.Since(begun).Seconds(), 2)
	})
	inBubble(t, "waits behind a live call that came later", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second})
		held, l := hold(t, b, 1), newLedger(t, b, 1, eachTaking(0))
		l.fill(t, 1)
		synctest.Wait()
		live := start(t.Context(), b, func(context.Context) error { l.note(0, "live"); return nil })
		release(held)
		require.NoError(t, <-live)
		l.drain(t)
		assert.Equal(t, []string{"live", "handled"}, l.fates[0])
	})
	inBubble(t, "is not blocked by an item whose key is full", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 8, PerKey: 1})
		noisy := b.WithKey(t.Context(), "noisy")
		held, l := holdWith(noisy, t, b, 1), newLedger(t, b, 2, eachTaking(0))
		require.NoError(t, l.Add(noisy, 0))
		require.NoError(t, l.Add(t.Context(), 1))
		time.Sleep(time.Millisecond)
		assert.Equal(t, 1, l.Len())
		release(held)
		l.drain(t)
	})
	inBubble(t, "works off one key as fast as PerKey allows", func(t *testing.T) {
		b, begun := newBulkhead(t, bulkhead.Config{Limit: 20, PerKey: 2}), time.Now()
		l := newLedger(t, b, 200, eachTaking(10*time.Millisecond))
		for i := range 200 {
			require.NoError(t, l.Add(b.WithKey(t.Context(), "a"), i))
		}
		l.drain(t)
		assert.Equal(t, time.Second, time.Since(begun))
		assert.Zero(t, b.Stats().Rejected)
	})
	inBubble(t, "follows a raised limit", func(t *testing.T) {
		b, begun := newBulkhead(t, bulkhead.Config{}), time.Now()
		require.NoError(t, b.SetLimit(0))
		l := newLedger(t, b, 300, eachTaking(time.Second))
		l.fill(t, 300)
		synctest.Wait()
		require.NoError(t, b.SetLimit(40))
		l.drain(t)
		assert.Equal(t, 11*time.Second, time.Since(begun))
	})
	inBubble(t, "keeps an item that meets rejections further down", func(t *testing.T) {
		inner := newBulkhead(t, bulkhead.Config{})
		held := hold(t, inner, 1)
		l := newLedger(t, newBulkhead(t, bulkhead.Config{}), 1, func(ctx context.Context, _ int) error { return inner.Do(ctx, succeed) })
		l.fill(t, 1)
		time.Sleep(10 * time.Minute)
		release(held)
		l.drain(t)
		assert.Equal(t, []string{"handled"}, l.fates[0])
		assert.Less(t, inner.Stats().Rejected, uint64(30))
	})
	inBubble(t, "returns an item whose last attempt Shutdown cut short", func(t *testing.T) {
		q, err := bulkhead.NewBacklog(newBulkhead(t, bulkhead.Config{}), bulkhead.BacklogConfig[int]{
			Size: 1, Attempts: 1, Handle: eachTaking(time.Hour), OnGiveUp: func(context.Context, int, error) { t.Error("given up") },
		})
		require.NoError(t, errors.Join(err, q.Add(t.Context(), 7)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		unfinished, _ := q.Shutdown(ctx)
		assert.Equal(t, []int{7}, unfinished)
	})
	inBubble(t, "is bounded in goroutines when OnGiveUp is slow, and survives its panic", func(t *testing.T) {
		var hooks peakCounter
		q, err := bulkhead.NewBacklog(newBulkhead(t, bulkhead.Config{Limit: 4}), bulkhead.BacklogConfig[int]{
			Size: 100, Attempts: 1, Handle: func(context.Context, int) error { return errBoom },
			OnGiveUp: func(context.Context, int, error) {
				defer hooks.enter()()
				time.Sleep(time.Second)
				panic("oops")
			},
		})
		require.NoError(t, err)
		l := &ledger{Backlog: q}
		l.fill(t, 100)
		l.drain(t)
		assert.Equal(t, 8, hooks.peak)
	})
	inBubble(t, "returns what a deadline leaves, once", func(t *testing.T) {
		l := newLedger(t, newBulkhead(t, bulkhead.Config{}), 5, eachTaking(2*time.Second))
		l.fill(t, 5)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		begun := time.Now()
		unfinished, err := l.Shutdown(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, []int{1, 2, 3, 4}, unfinished)
		assert.Equal(t, 3*time.Second, time.Since(begun))
		l.drain(t)
	})
	inBubble(t, "reports the deadline when no item ever had a slot", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		hold(t, b, 1)
		for range 20 { // the item's cancellation races with the deadline
			l := newLedger(t, b, 1, eachTaking(0))
			l.fill(t, 1)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err := l.Shutdown(ctx)
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
	})
	inBubble(t, "keeps its items when the bulkhead shuts down first", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		l := newLedger(t, b, 3, eachTaking(time.Second))
		l.fill(t, 3)
		synctest.Wait()
		require.NoError(t, b.Shutdown(t.Context()))
		unfinished, err := l.Shutdown(t.Context())
		assert.Equal(t, bulkhead.ReasonShutdown, rejection(t, err).Reason)
		assert.Equal(t, []int{1, 2}, unfinished)
	})
}

// attempts is a backlog that notes when items are tried and given up.
type attempts struct {
	ledger
	tries   map[int][]time.Time
	givenUp map[int]time.Duration // since the backlog was made
}

func newAttempts(t *testing.T, b *bulkhead.Bulkhead, exactly int, handle func(context.Context, int) error) *attempts {
	a, begun := &attempts{tries: map[int][]time.Time{}, givenUp: map[int]time.Duration{}}, time.Now()
	var err error
	a.Backlog, err = bulkhead.NewBacklog(b, bulkhead.BacklogConfig[int]{
		Size: 1000, Attempts: exactly,
		Handle: func(ctx context.Context, item int) error {
			a.mu.Lock()
			a.tries[item] = append(a.tries[item], time.Now())
			a.mu.Unlock()
			return handle(ctx, item)
		},
		OnGiveUp: func(_ context.Context, item int, err error) {
			assert.ErrorIs(t, err, errBoom)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.givenUp[item] = time.Since(begun)
		},
	})
	require.NoError(t, err)
	return a
}

// downFor returns a dependency that fails every call for d, and then works.
func downFor(d time.Duration) func(context.Context, int) error {
	back := time.Now().Add(d)
	return func(context.Context, int) error {
		if time.Sleep(20 * time.Millisecond); time.Now().Before(back) {
			return errBoom
		}
		return nil
	}
}

const forever = 1000 * time.Hour

func TestBacklogAttempts(t *testing.T) {
	inBubble(t, "bad items get five tries with backoff while live calls succeed", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 50})
		a := newAttempts(t, b, 0, downFor(forever))
		a.fill(t, 30)
		newFlow(1).steady(b, 10, time.Millisecond, time.Minute).wait()
		a.drain(t)
		require.Len(t, a.givenUp, 30)
		tries := a.tries[7]
		require.Len(t, tries, 5)
		for i := range 4 {
			assert.InEpsilon(t, 1125*time.Millisecond<<i, tries[i+1].Sub(tries[i]), 0.14)
		}
	})
	inBubble(t, "a bad item gets five tries while other items succeed", func(t *testing.T) {
		a := newAttempts(t, newBulkhead(t, bulkhead.Config{Limit: 4}), 0, func(_ context.Context, item int) error { return map[int]error{0: errBoom}[item] })
		for item := range 300 {
			require.NoError(t, a.Add(t.Context(), item))
			time.Sleep(100 * time.Millisecond)
		}
		a.drain(t)
		assert.Len(t, a.tries[0], 5)
	})
	for _, breaker := range []*bulkhead.BreakerConfig{nil, {}} {
		name := fmt.Sprint(" with breaker ", breaker != nil)
		inBubble(t, "no item is given up in an outage of 59 minutes"+name, func(t *testing.T) {
			a := newAttempts(t, newBulkhead(t, bulkhead.Config{Limit: 20, Breaker: breaker}), 0, downFor(59*time.Minute))
			a.fill(t, 30)
			a.drain(t)
			assert.Empty(t, a.givenUp)
		})
		inBubble(t, "an item is given up an hour after its first failure"+name, func(t *testing.T) {
			a, begun := newAttempts(t, newBulkhead(t, bulkhead.Config{Limit: 20, Breaker: breaker}), 0, downFor(forever)), time.Now()
			a.fill(t, 30)
			a.drain(t)
			require.Len(t, a.givenUp, 30)
			for item, at := range a.givenUp {
				assert.InDelta(t, 3600, (at - a.tries[item][0].Sub(begun)).Seconds(), 1)
			}
		})
	}
	inBubble(t, "no item is given up while most calls fail and a few succeed", func(t *testing.T) {
		b, down, calls := newBulkhead(t, bulkhead.Config{Limit: 20}), downFor(2*time.Minute), 0
		a := newAttempts(t, b, 0, down)
		a.fill(t, 30)
		newFlow(1).send(20, 2*time.Minute, func() func() error {
			work := fail
			if calls++; calls%5 == 0 {
				work = succeed
			}
			return func() error { return b.Do(t.Context(), work) }
		}).wait()
		a.drain(t)
		assert.Empty(t, a.givenUp)
	})
	inBubble(t, "no item is given up in its own key's outage", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 20, PerKey: 5})
		a := newAttempts(t, b, 0, downFor(2*time.Minute))
		require.NoError(t, a.Add(b.WithKey(t.Context(), "down"), 0))
		newFlow(1).steady(b, 10, time.Millisecond, 2*time.Minute).wait()
		a.drain(t)
		assert.Empty(t, a.givenUp)
	})
	inBubble(t, "an item that queued past its hour behind healthy ones has a last try", func(t *testing.T) {
		a := newAttempts(t, newBulkhead(t, bulkhead.Config{}), 0, func(ctx context.Context, item int) error {
			if item == 0 {
				return errBoom
			}
			return taking(30 * time.Second)(ctx)
		})
		a.fill(t, 200)
		a.drain(t)
		assert.Len(t, a.tries[0], 2)
		assert.Len(t, a.givenUp, 1)
	})
	inBubble(t, "an item that fails alone does not hold up Shutdown", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		require.Error(t, b.Do(t.Context(), fail), "a failure before the item came says nothing")
		a := newAttempts(t, b, 0, downFor(forever))
		a.fill(t, 1)
		a.drain(t)
		assert.Len(t, a.tries[0], 5)
		assert.Len(t, a.givenUp, 1)
	})
	inBubble(t, "Shutdown waits out an outage that one other call has met", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2})
		a := newAttempts(t, b, 0, downFor(10*time.Minute))
		a.fill(t, 1)
		require.Error(t, b.Do(t.Context(), fail))
		a.drain(t)
		assert.Empty(t, a.givenUp)
	})
	inBubble(t, "a failure of an earlier item does not make Shutdown wait for a bad one", func(t *testing.T) {
		blip := downFor(time.Second / 2)
		a := newAttempts(t, newBulkhead(t, bulkhead.Config{}), 0, func(ctx context.Context, item int) error {
			return cmp.Or(map[int]error{1: errBoom}[item], blip(ctx, item))
		})
		a.fill(t, 1)
		time.Sleep(time.Second / 2)
		require.NoError(t, a.Add(t.Context(), 1))
		a.drain(t)
		assert.Len(t, a.tries[1], 5)
	})
	inBubble(t, "Shutdown waits out an outage that opened the circuit before the item came", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}})
		for range 100 {
			require.Error(t, b.Do(t.Context(), fail))
		}
		a := newAttempts(t, b, 0, downFor(10*time.Minute))
		a.fill(t, 1)
		a.drain(t)
		assert.Empty(t, a.givenUp)
	})
	for _, items := range []int{1, 50} {
		inBubble(t, fmt.Sprint("Shutdown waits out an outage that ", items, " items mark as ignored"), func(t *testing.T) {
			b, down := newBulkhead(t, bulkhead.Config{Limit: 10}), downFor(10*time.Minute)
			a := newAttempts(t, b, 0, func(ctx context.Context, item int) error {
				return map[error]error{errBoom: bulkhead.ErrIgnored}[down(ctx, item)]
			})
			a.fill(t, items)
			require.Error(t, b.Do(t.Context(), fail))
			a.drain(t)
			assert.Empty(t, a.givenUp)
		})
	}
	inBubble(t, "an item that fails alone is kept until Shutdown", func(t *testing.T) {
		a := newAttempts(t, newBulkhead(t, bulkhead.Config{}), 0, downFor(10*time.Minute))
		a.fill(t, 1)
		time.Sleep(11 * time.Minute)
		a.drain(t)
		assert.Empty(t, a.givenUp)
	})
	for _, exactly := range []int{1, 3, 200} {
		inBubble(t, fmt.Sprint("Attempts is exactly ", exactly, " even in an outage"), func(t *testing.T) {
			a := newAttempts(t, newBulkhead(t, bulkhead.Config{}), exactly, downFor(forever))
			a.fill(t, 1)
			a.drain(t)
			assert.Len(t, a.tries[0], exactly)
			assert.Len(t, a.givenUp, 1)
		})
	}
}

func TestOverloadedItemsSlowTheBacklogAndLeaveLiveCallsTheirSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 20, Timeout: time.Second, Adaptive: &bulkhead.AdaptiveConfig{}})
		l := newLedger(t, b, 100, eachTaking(time.Hour))
		l.fill(t, 100)
		for range 3 {
			time.Sleep(10*time.Minute + time.Second/2)
			assert.Equal(t, 1, b.Stats().InFlight)
			release(hold(t, b, 19))
		}
		l.drain(t)
	})
}

func TestFailingItemsThatFanOutCostLiveCallsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 40, Breaker: &bulkhead.BreakerConfig{}, Adaptive: &bulkhead.AdaptiveConfig{}})
		l := newLedger(t, b, 5, func(ctx context.Context, _ int) error {
			var legs errgroup.Group
			for range 4 {
				legs.Go(func() error {
					return b.Do(ctx, func(context.Context) error { time.Sleep(time.Second); return bulkhead.ErrOverloaded })
				})
			}
			return legs.Wait()
		})
		l.fill(t, 5)
		for range 30 {
			time.Sleep(20 * time.Second)
			release(hold(t, b, 10))
		}
		l.drain(t)
	})
}

func TestDeadKeysLeaveOthersRoomInTheBacklog(t *testing.T) {
	const size, dead, healthy = 100, 0, 1
	handle := func(_ context.Context, item int) error {
		if time.Sleep(10 * time.Millisecond); item == dead {
			return errBoom
		}
		return nil
	}
	// flood adds items until one is refused, and lets them be tried.
	flood := func(b *bulkhead.Bulkhead, l *ledger, key string, item int) (accepted int) {
		for l.Add(b.WithKey(context.Background(), key), item) == nil {
			accepted++
		}
		time.Sleep(2 * time.Second)
		return accepted
	}
	inBubble(t, "whose items fail", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 8, PerKey: 2})
		l := newLedger(t, b, size, handle)
		assert.Equal(t, size, flood(b, l, "good", healthy), "a key that is alone")
		assert.Equal(t, size, flood(b, l, "dead", dead))
		assert.Zero(t, flood(b, l, "dead", dead))
		assert.Equal(t, size/2, flood(b, l, "good", healthy))
		assert.Equal(t, size/2, flood(b, l, "dead too", dead))
		assert.Equal(t, size/4, flood(b, l, "good", healthy))
		for i := range 20 {
			flood(b, l, fmt.Sprint(i), dead)
		}
		assert.Equal(t, 2*size, l.Len())
		assert.Empty(t, l.fates[dead], "none is given up to make room")
		l.drain(t)
	})
	inBubble(t, "whose circuit is open, until they recover", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 8, PerKey: 2, Breaker: &bulkhead.BreakerConfig{MinCalls: 1, Cooldown: time.Minute}})
		l := newLedger(t, b, size, eachTaking(time.Second))
		for range 10 {
			_ = b.Do(b.WithKey(t.Context(), "down"), fail)
		}
		assert.Equal(t, size, flood(b, l, "down", healthy))
		assert.Equal(t, size/2, flood(b, l, "good", healthy))
		time.Sleep(70*time.Second + time.Second/2) // between the ends of two items
		room := size - l.Len()
		assert.Equal(t, room, flood(b, l, "good", healthy), "Size holds while no key fails")
		l.drain(t)
	})
}
