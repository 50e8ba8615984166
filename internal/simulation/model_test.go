package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// model keeps its own books on a bulkhead under random use. Many things happen
// in each millisecond, in whatever order the scheduler picks. Resizes and checks
// fall between, so the limit in force at each admission is known.
type model struct {
	t   *testing.T
	b   *bulkhead.Bulkhead
	cfg bulkhead.Config

	mu                           sync.Mutex
	updated                      bool
	limit, running               int
	byKey                        map[string]int
	admitted, rejected, canceled uint64
}

func TestPromisesHoldUnderRandomUse(t *testing.T) {
	for seed := range uint64(40) {
		testenv.InBubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			cfg := bulkhead.Config{Limit: 8, Timeout: 6 * time.Millisecond, Reserved: r.IntN(3), PerKey: r.IntN(4), MaxWait: millis(r, 3) * 3}
			if seed%4 == 1 {
				cfg.Timeout = bulkhead.NoTimeout
			}
			if seed%3 == 1 {
				cfg.Breaker = &bulkhead.BreakerConfig{Window: 40 * time.Millisecond, Cooldown: 5 * time.Millisecond}
			}
			if seed%5 == 1 {
				cfg.Adaptive = &bulkhead.AdaptiveConfig{}
			}
			m := &model{t: t, b: newBulkhead(cfg), cfg: cfg, limit: cfg.Limit, byKey: map[string]int{}}
			var calls sync.WaitGroup
			for range 300 {
				for range r.IntN(6) {
					own := rand.New(rand.NewPCG(r.Uint64(), 0))
					calls.Go(func() { m.call(own) })
				}
				time.Sleep(time.Millisecond / 2)
				m.check()
				if r.IntN(15) == 0 {
					m.resize(r.IntN(12))
				}
				if seed%2 == 0 && r.IntN(10) == 0 {
					m.update(r)
				}
				time.Sleep(time.Millisecond / 2)
			}
			calls.Wait()
			time.Sleep(time.Second)
			m.check()
			assert.Positive(t, m.admitted*m.rejected*m.canceled, "every outcome occurred")
			require.NoError(t, m.b.Update(func(c *bulkhead.Config) { c.DryRun = false }))
			m.b.ResetCircuit()
			m.resize(8)
			m.checkAllFree()
		})
	}
}

func millis(r *rand.Rand, n int) time.Duration { return time.Duration(r.IntN(n)) * time.Millisecond }

func (m *model) resize(limit int) {
	m.mu.Lock()
	m.limit = limit
	m.mu.Unlock()
	require.NoError(m.t, m.b.SetLimit(limit))
}

// update changes every setting but the limit.
func (m *model) update(r *rand.Rand) {
	synctest.Wait()
	m.mu.Lock() // so that a waiter which the change lets in meets the new settings
	defer m.mu.Unlock()
	require.NoError(m.t, m.b.Update(func(c *bulkhead.Config) {
		c.Timeout, c.IdleTimeout = time.Millisecond+millis(r, 10), millis(r, 3)
		c.MaxWait, c.MaxQueue, c.Reserved, c.PerKey = 3*millis(r, 3), r.IntN(12), r.IntN(max(c.Limit/3, 1)), r.IntN(4)
		c.Critical, c.DryRun, c.Breaker, c.Adaptive = r.IntN(2) == 0, r.IntN(5) == 0, nil, nil
		if r.IntN(3) > 0 {
			c.Breaker = &bulkhead.BreakerConfig{Window: 20*time.Millisecond + millis(r, 2), Cooldown: millis(r, 6) + time.Millisecond, MinCalls: 3}
		}
		if r.IntN(3) == 0 {
			c.Adaptive = &bulkhead.AdaptiveConfig{}
		}
	}))
	m.cfg, m.updated = m.b.Config(), true
}

func (m *model) check() {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.b.Stats()
	require.Equal(m.t, []int{m.running, m.running}, []int{s.InFlight, len(m.b.Running())})
	require.Equal(m.t, []uint64{m.admitted, m.rejected, m.canceled}, []uint64{s.Admitted, s.Rejected, s.Canceled})
	require.EqualValues(m.t, s.Admitted, s.Succeeded+s.Failed+s.Ignored+uint64(s.InFlight))
	require.LessOrEqual(m.t, s.Waiting, 2*11)
	if m.cfg.Reserved == 0 && m.cfg.PerKey == 0 && !m.updated && s.Waiting > 0 {
		require.GreaterOrEqual(m.t, s.InFlight, s.Limit, "a call waits beside a free slot")
	}
}

// checkAllFree takes exactly the limit, which shows that no slot was lost or made up.
func (m *model) checkAllFree() {
	urgent, cancel := context.WithTimeout(m.b.WithPriority(context.Background(), bulkhead.Urgent), time.Millisecond)
	defer cancel()
	for range m.limit {
		p, err := m.b.Acquire(urgent)
		require.NoError(m.t, err)
		defer p.Release(nil)
	}
	_, err := m.b.Acquire(urgent)
	require.Error(m.t, err, "a call beyond the limit")
}

func (m *model) call(r *rand.Rand) {
	ctx, cancel := context.WithTimeout(context.Background(), millis(r, 30))
	defer cancel()
	defer time.AfterFunc(time.Millisecond+millis(r, 40), cancel).Stop()
	key := []string{"", "a", "b", "c"}[r.IntN(4)]
	ctx = m.b.WithKey(m.b.WithPriority(ctx, bulkhead.Priority(r.IntN(3)-1)), key)

	if cfg := m.b.Config(); cfg.PerKey == 0 || cfg.DryRun {
		key = "" // it takes no share of its key
	}

	ran := make(chan struct{}, 1)
	work := func(ctx context.Context) error {
		ran <- struct{}{}
		defer m.enter(key)()
		return m.work(ctx, r)
	}
	defer func() { _ = recover() }()
	var err error
	if r.IntN(4) == 0 {
		if err = m.b.Go(ctx, work); err == nil {
			return
		}
	} else if err = m.b.Do(ctx, work); len(ran) > 0 {
		assert.NotErrorIs(m.t, err, bulkhead.ErrRejected, "a rejected call ran")
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(err, bulkhead.ErrRejected) {
		m.rejected++
	} else if assert.Equal(m.t, ctx.Err(), err) {
		m.canceled++
	}
}

func (m *model) enter(key string) (leave func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	assert.True(m.t, m.running < m.limit || m.cfg.DryRun, "admitted at or above the limit")
	if key != "" && m.cfg.PerKey > 0 && !m.cfg.DryRun {
		assert.Less(m.t, m.byKey[key], m.cfg.PerKey, "admitted above PerKey")
	}
	m.admitted++
	m.running++
	m.byKey[key]++
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.running--
		m.byKey[key]--
	}
}

func (m *model) work(ctx context.Context, r *rand.Rand) error {
	switch r.IntN(12) {
	case 0:
		panic("oops")
	case 1:
		runtime.Goexit()
	case 2:
		time.Sleep(millis(r, 15)) // past its timeout, at times
	case 3:
		return errBoom
	case 4, 5, 6:
		return m.nest(ctx, r)
	}
	return testenv.Taking(millis(r, 9))(ctx)
}

// nest borrows, at an instant when the context cannot end between the check and the call.
func (m *model) nest(ctx context.Context, r *rand.Rand) error {
	time.Sleep(time.Nanosecond) // cancellations come on the millisecond
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil || ok && time.Until(deadline) <= 0 {
		return errBoom
	}
	return m.b.Do(ctx, func(ctx context.Context) error { return m.work(ctx, r) })
}
