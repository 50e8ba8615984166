package bulkheadredis_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

// simulation runs real members against the real script, in virtual time. The
// seed fixes the random numbers; the scheduler still orders simultaneous events.
type simulation struct {
	t        *testing.T
	redis    *redistest.Virtual
	cfg      bulkheadredis.Config
	replicas []*replica
	provider meter
	stormy   atomic.Bool
	packets  sync.WaitGroup // duplicates still under way

	mu     sync.Mutex
	random *rand.Rand
}

const simTimeout = 2 * time.Second

func simulate(t *testing.T, seed uint64, replicas int, cfg bulkheadredis.Config, test func(*testing.T, *simulation)) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		s := &simulation{t: t, redis: v, cfg: cfg, random: rand.New(rand.NewPCG(seed, 0))}
		t.Cleanup(s.packets.Wait)
		t.Cleanup(func() { time.Sleep(lease + simTimeout) }) // for abandoned requests
		for range replicas {
			r := newReplica(t, bulkhead.Config{Timeout: simTimeout})
			require.NoError(t, r.tryJoin(t.Context(), v, s.network, cfg))
			s.replicas = append(s.replicas, r)
		}
		test(t, s)
		for _, r := range s.replicas { // all at once, to spare the renewals meanwhile
			go func() { _ = r.Leave(context.Background()) }()
		}
		_, peak, served := s.provider.read()
		t.Logf("peak %d, served %d", peak, served)
		assert.LessOrEqual(t, peak, cfg.Total)
	})
}

func (s *simulation) intN(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(1+s.intN(int(d.Milliseconds()))) * time.Millisecond
}

func (s *simulation) network(deliver func() (any, error)) (any, error) {
	if !s.stormy.Load() {
		return deliver()
	}
	switch s.intN(20) {
	case 0: // a lost request
		return nil, errCut
	case 1, 2: // a lost reply
		_, _ = deliver()
		return nil, errCut
	case 3: // the same, which the client answers by sending the request again
		_, _ = deliver()
	case 4: // a copy of the request arrives much later
		delay := s.upTo(2 * lease)
		s.packets.Go(func() { time.Sleep(delay); _, _ = deliver() })
	case 5: // a late request
		time.Sleep(s.upTo(lease / 2))
	case 6: // a late reply
		defer time.Sleep(s.upTo(lease / 2))
	}
	return deliver()
}

// storm gives each replica spells of demand and of isolation. In one of a minute
// or more, Redis also loses its state twice.
func (s *simulation) storm(span time.Duration, callers int) {
	ctx, cancel := context.WithTimeout(s.t.Context(), span)
	defer cancel()
	s.stormy.Store(true)
	defer s.stormy.Store(false)
	var spells sync.WaitGroup
	defer spells.Wait()
	for _, r := range s.replicas {
		spells.Go(func() {
			defer r.cut.Store(false)
			for ctx.Err() == nil {
				stop := r.press(s.intN(callers+1), func() { s.provider.serve(s.upTo(simTimeout)) })
				r.cut.Store(s.intN(10) == 0)
				select {
				case <-time.After(s.upTo(2 * lease)):
				case <-ctx.Done():
				}
				stop()
			}
		})
	}
	if span < time.Minute {
		return
	}
	time.Sleep(span / 4)
	s.redis.Do("DEL", fleetKey)
	time.Sleep(span / 4)
	snapshot := s.redis.Do("DUMP", fleetKey).Val()
	time.Sleep(lease)
	s.redis.Replace(0)
	s.redis.Do("RESTORE", fleetKey, 0, snapshot, "REPLACE")
}

func TestSimulatedStormNeverBreaksTheCeiling(t *testing.T) {
	t.Parallel()
	for seed, tt := range []struct {
		replicas, callers int
		span              time.Duration
		cfg               bulkheadredis.Config
	}{
		{2, 3, 5 * time.Minute, bulkheadredis.Config{Total: 1}},
		{3, 10, 3 * time.Minute, bulkheadredis.Config{Total: 10}},
		{12, 16, time.Minute, bulkheadredis.Config{Total: 50}},
		{12, 8, time.Minute, bulkheadredis.Config{Total: 30, Floor: 1, MaxReplicas: 12}},
		{100, 2, time.Minute, bulkheadredis.Config{Total: 37}},
		{1000, 6, 15 * time.Second, bulkheadredis.Config{Total: 700}},
	} {
		t.Run(fmt.Sprintf("%d replicas, total %d", tt.replicas, tt.cfg.Total), func(t *testing.T) {
			simulate(t, uint64(seed), tt.replicas, tt.cfg, func(t *testing.T, s *simulation) {
				s.storm(tt.span, tt.callers)
				_, peak, _ := s.provider.read()
				assert.GreaterOrEqual(t, peak, tt.cfg.Total*3/4, "the storm must press on the ceiling")
			})
		})
	}
}

func TestSimulatedScarcityStarvesNobody(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ replicas, total int }{{5, 1}, {40, 7}, {1000, 400}} {
		t.Run(fmt.Sprintf("%d replicas, total %d", tt.replicas, tt.total), func(t *testing.T) {
			simulate(t, 1, tt.replicas, bulkheadredis.Config{Total: tt.total}, func(t *testing.T, s *simulation) {
				for _, r := range s.replicas {
					r.press(2, func() { s.provider.serve(s.upTo(400 * time.Millisecond)) })
				}
				turns := time.Duration((tt.replicas + tt.total - 1) / tt.total)
				unserved := s.replicas
				took := await(t, turns*lease, func() bool {
					for len(unserved) > 0 && unserved[0].Stats().Admitted > 0 {
						unserved = unserved[1:]
					}
					return len(unserved) == 0
				})
				t.Logf("all were served after %v", took)
			})
		})
	}
}

func TestSimulatedSharesSettleMaxMinFair(t *testing.T) {
	t.Parallel()
	// A third want 1 and get it. The rest want 9 and split 53 slots: 2 each, and 13 over.
	simulate(t, 1, 30, bulkheadredis.Config{Total: 63}, func(t *testing.T, s *simulation) {
		s.storm(2*lease, 5)
		for i, r := range s.replicas {
			limit := 9
			if i < 10 {
				limit = 1
			}
			require.NoError(t, r.SetLimit(limit))
			r.press(9, func() { s.provider.serve(100 * time.Millisecond) })
		}
		time.Sleep(2 * lease)
		for i, r := range s.replicas {
			if i < 10 {
				assert.Equal(t, 1, r.share())
			} else {
				assert.Contains(t, []int{2, 3}, r.share())
			}
		}
		await(t, lease, func() bool { running, _, _ := s.provider.read(); return running >= 60 })
	})
}
