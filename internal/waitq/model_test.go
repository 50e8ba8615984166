package waitq

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// model drives a Queue as its owner would, and keeps its own books.
type model struct {
	t       *testing.T
	q       Queue
	rules   Rules
	now     clock.Time
	running []modelCall
	waiting []modelCall // in order of arrival
	seen    map[Refusal]int
}

type modelCall struct {
	Claim
	key    *Key
	waiter *Waiter
}

func TestQueueKeepsItsRulesUnderRandomUse(t *testing.T) {
	seen := map[Refusal]int{}
	for seed := range uint64(20) {
		r, m := rand.New(rand.NewPCG(seed, 0)), &model{t: t, seen: seen}
		for step := range 2000 {
			m.now = m.now.Add(time.Duration(r.ExpFloat64() * float64(20*time.Millisecond)))
			switch n := r.IntN(10); {
			case step%500 == 0:
				m.rules = Rules{Limit: 1 + r.IntN(20), Places: 1 + r.IntN(20), Reserved: r.IntN(3), PerKey: r.IntN(4) * r.IntN(10)}
				m.q.SetRules(m.rules)
			case n < 5:
				m.arrive(r)
			case n < 9 && len(m.running) > 0:
				m.release(r.IntN(len(m.running)))
			case len(m.waiting) > 0:
				m.q.Dismiss(m.waiting[r.IntN(len(m.waiting))].waiter, GaveUp, m.now)
			}
			m.serve()
		}
		for len(m.running) > 0 {
			m.release(0)
			m.serve()
		}
		require.Zero(t, m.q.Len(), "calls wait beside an idle pool")
		require.Zero(t, m.q.keys.heldFrom)
		require.Len(t, m.q.keys.byID, m.q.keys.idle.len)
	}
	for refusal := None; refusal <= GaveUp; refusal++ {
		require.Positive(t, seen[refusal], "refusal %d never occurred", refusal)
	}
}

func (m *model) free() int { return max(m.rules.Limit-len(m.running), 0) }

func (m *model) arrive(r *rand.Rand) {
	c := modelCall{Claim: Claim{Class: Class(r.IntN(int(numClasses))), MaxWait: time.Duration(r.IntN(2))}}
	if n := r.IntN(1 + r.IntN(1+r.IntN(100))); m.rules.PerKey > 0 && r.IntN(10) > 0 {
		c.Key = strconv.Itoa(n / 20 * n) // mostly "0"
	}
	refusal := m.q.Check(&c.Claim, m.free(), m.now)
	switch {
	case refusal == None:
		c.key = m.q.Hold(c.Key, m.now)
		m.start(c)
	case c.MaxWait > 0:
		if c.waiter, refusal = m.q.Join(&c.Claim, m.now.Add(time.Duration(r.IntN(3000))*time.Millisecond), m.now); refusal == None {
			m.waiting = append(m.waiting, c)
		}
	}
	m.seen[refusal]++
}

func (m *model) start(c modelCall) {
	sameKey := 0
	for _, other := range m.running {
		if other.Key == c.Key {
			sameKey++
		}
	}
	require.Positive(m.t, m.free())
	require.True(m.t, c.Key == "" || m.rules.PerKey == 0 || sameKey < m.rules.PerKey, "above PerKey")
	for _, earlier := range m.waiting {
		if earlier.waiter == c.waiter {
			break
		}
		require.False(m.t, earlier.waiter.link.listed() && earlier.Key == c.Key && earlier.Class == c.Class, "passed its own key's waiter")
	}
	m.running = append(m.running, c)
}

func (m *model) release(i int) {
	c := m.running[i]
	m.running = slices.Delete(m.running, i, i+1)
	m.q.Observe(c.Class, c.key, Patience(i%numPatiences), 300*time.Millisecond, false, m.now)
	m.q.Release(c.key, m.now)
}

func (m *model) serve() {
	for w := m.q.Next(m.free(), m.now); w != nil; w = m.q.Next(m.free(), m.now) {
		m.q.Grant(w, m.now)
		c := m.waiting[slices.IndexFunc(m.waiting, func(c modelCall) bool { return c.waiter == w })]
		c.key, _ = w.Result()
		m.start(c)
	}
	m.waiting = slices.DeleteFunc(m.waiting, func(c modelCall) bool {
		select {
		case <-c.waiter.Done():
			_, refusal := c.waiter.Result()
			m.seen[refusal]++
			return true
		default:
			return false
		}
	})
	require.Len(m.t, m.waiting, m.q.Len())
}
