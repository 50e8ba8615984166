package waitq

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/clock"
)

func join(t *testing.T, q *Queue, class Class, key string) *Waiter {
	t.Helper()
	w, refusal := q.Join(&Claim{Class: class, Key: key, MaxWait: time.Second}, clock.Never, 0)
	require.Equal(t, None, refusal)
	return w
}

func grantNext(t *testing.T, q *Queue, want *Waiter) {
	t.Helper()
	require.Same(t, want, q.Next(10, 0))
	q.Grant(want, 0)
}

func TestWaitersAreServedByClassThenArrival(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, Places: 10})
	background, first, second, urgent := join(t, &q, Background, ""), join(t, &q, Normal, ""), join(t, &q, Normal, ""), join(t, &q, Urgent, "")
	assert.Nil(t, q.Next(0, 0))
	for _, w := range []*Waiter{urgent, first, second, background} {
		grantNext(t, &q, w)
	}
	assert.Zero(t, q.Len())
}

func TestWaiterOfAFullKeyKeepsItsTurnAndBlocksNobody(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, Places: 100, PerKey: 1})
	held := q.Hold("a", 0)
	a, b, c := join(t, &q, Normal, "a"), join(t, &q, Normal, "b"), join(t, &q, Normal, "c")
	grantNext(t, &q, b)
	q.Release(held, 0)
	grantNext(t, &q, a)
	grantNext(t, &q, c)
}

func TestRaisingPerKeyServesTheParkedWaiters(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, Places: 100, PerKey: 1})
	q.Hold("a", 0)
	first, second := join(t, &q, Normal, "a"), join(t, &q, Normal, "a")
	require.Nil(t, q.Next(9, 0))
	q.SetRules(Rules{Limit: 10, Places: 100, PerKey: 3})
	grantNext(t, &q, first)
	grantNext(t, &q, second)
}

func TestGivingUpAfterAGrantKeepsTheSlot(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, Places: 1})
	w := join(t, &q, Normal, "")
	grantNext(t, &q, w)
	q.Dismiss(w, GaveUp, 0)
	_, refusal := w.Result()
	assert.Equal(t, None, refusal)
}

func TestKeysThatUseTheSameTakeTurns(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, Places: 10, PerKey: 10})
	a1, a2, b1, b2 := join(t, &q, Normal, "a"), join(t, &q, Normal, "a"), join(t, &q, Normal, "b"), join(t, &q, Normal, "b")
	for _, w := range []*Waiter{a1, b1, a2, b2} {
		grantNext(t, &q, w)
	}
}

func TestKeyThatWasHeavyDoesNotStayLastForGood(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 1, Places: 10, PerKey: 10})
	now := visit(&q, "heavy", time.Minute, 0)
	heavy, _ := q.Join(&Claim{Class: Normal, Key: "heavy"}, clock.Never, now)
	for i := range 2000 {
		q.Join(&Claim{Class: Normal, Key: strconv.Itoa(i)}, clock.Never, now)
		w := q.Next(1, now)
		if w == heavy {
			assert.Positive(t, i)
			return
		}
		q.Grant(w, now)
		now = now.Add(time.Second)
		q.Release(w.key, now)
	}
	t.Error("it was never served")
}

func TestNewcomerDoesNotPassItsOwnKeysWaiters(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, Places: 10, PerKey: 10})
	join(t, &q, Normal, "a")
	assert.Equal(t, Full, q.Check(&Claim{Class: Normal, Key: "a"}, 1, 0))
	assert.Equal(t, None, q.Check(&Claim{Class: Normal, Key: "a", Nested: true}, 1, 0), "it has a slot already")
}

func TestWaiterWithLittleTimeHasTheSlotOnlyIfNobodyElseWantsIt(t *testing.T) {
	for rivals, want := range []Refusal{None, TooLate, TooLate} {
		var q Queue
		q.SetRules(Rules{Limit: 100, Places: 10})
		for i := range 20 { // 50 or 150 ms
			q.Observe(Normal, nil, 0, time.Duration(50+i%2*100)*time.Millisecond, false, 0)
		}
		w, refusal := q.Join(&Claim{Class: Normal}, clock.Time(80*time.Millisecond), 0)
		require.Equal(t, None, refusal)
		for range rivals {
			join(t, &q, Normal, "")
		}
		q.Grant(q.Next(1, 0), 0)
		_, refusal = w.Result()
		assert.Equal(t, want, refusal, "with %d rivals", rivals)
	}
}

func TestCallsWithoutAKeyWaitBehindLighterKeys(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, Places: 10, PerKey: 10})
	q.Next(0, 0) // they hold every slot
	join(t, &q, Normal, "")
	light := join(t, &q, Normal, "light")
	assert.Same(t, light, q.Next(1, 0))
}

func TestNewcomerExpectsToWaitOneTurnOfEachKey(t *testing.T) {
	p := newPool(1, 100)
	p.SetRules(Rules{Limit: 1, Places: 100, PerKey: 1})
	for range 50 {
		join(t, &p.Queue, Normal, "many")
	}
	_, refusal := p.Join(&Claim{Class: Normal, Key: "one"}, p.now.Add(5*usualCall), p.now)
	assert.Equal(t, None, refusal)
}

func TestExpectedWaitShrinksAsTheRunningCallAges(t *testing.T) {
	for ran, want := range map[time.Duration]Refusal{0: TooLate, usualCall * 9 / 10: None} {
		p := newPool(1, 1)
		p.take("0", 1)
		now := p.now.Add(ran)
		_, refusal := p.Join(&Claim{Class: Normal, Key: "0"}, now.Add(usualCall*12/10), now)
		assert.Equal(t, want, refusal, "after %v", ran)
	}
}
