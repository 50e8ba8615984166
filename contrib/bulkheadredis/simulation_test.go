package bulkheadredis_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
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
	released atomic.Bool    // new replicas are of the first release
	packets  sync.WaitGroup // duplicates still under way

	mu           sync.Mutex
	random       *rand.Rand
	ever         []*replica // also those that were replaced
	mostStanding int
}

const (
	simTimeout = 2 * time.Second
	simGrace   = 4 * lease // short, so that standing shares come and go often
)

func simulate(t *testing.T, seed uint64, replicas int, cfg bulkheadredis.Config, test func(*testing.T, *simulation)) {
	if replicas >= 1000 {
		skipUnlessMeasuring(t)
	}
	established(t, func(t *testing.T, v *redistest.Virtual) {
		s := &simulation{t: t, redis: v, cfg: cfg, random: rand.New(rand.NewPCG(seed, 0))}
		t.Cleanup(s.packets.Wait)
		t.Cleanup(func() { time.Sleep(lease + simTimeout) }) // for abandoned requests
		for range replicas {
			s.replicas = append(s.replicas, s.start())
		}
		var watching sync.WaitGroup
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		watching.Go(func() { s.watch(ctx) })
		test(t, s)
		stop()
		watching.Wait()
		for _, r := range s.all() { // all at once, to spare the renewals meanwhile
			go func() { _ = r.Leave(context.Background()) }()
		}
		_, peak, served := s.provider.read()
		t.Logf("peak %d, served %d, at most %d standing", peak, served, s.mostStanding)
		assert.LessOrEqual(t, peak, cfg.Total)
	})
}

func (s *simulation) start() *replica {
	r := newReplica(s.t, bulkhead.Config{Timeout: simTimeout})
	r.released = s.released.Load()
	r.start(s.redis, s.network, s.cfg)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ever = append(s.ever, r)
	return r
}

func (s *simulation) all() []*replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ever
}

// watch checks what the replicas could run, which finds a slot granted twice
// even if one of its holders has no call for it.
func (s *simulation) watch(ctx context.Context) {
	time.Sleep(time.Microsecond) // between events, which fall on whole milliseconds
	for ctx.Err() == nil {
		time.Sleep(max(100, time.Duration(len(s.all()))) * time.Millisecond)
		possible, standing := 0, 0
		for _, r := range s.all() {
			stats := r.Stats()
			possible, standing = possible+max(stats.Limit, stats.InFlight), standing+r.standing()
		}
		s.mostStanding = max(s.mostStanding, standing)
		reserve := s.cfg.Floor * s.cfg.MaxReplicas
		if !assert.LessOrEqual(s.t, possible, s.cfg.Total) || !assert.LessOrEqual(s.t, standing, reserve+(s.cfg.Total-reserve)/2) {
			return
		}
	}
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

// storm gives each replica spells of demand and of isolation, and now and then
// replaces it. In one of a minute or more, Redis also loses its state twice.
func (s *simulation) storm(span time.Duration, callers int) {
	ctx, cancel := context.WithTimeout(s.t.Context(), span)
	defer cancel()
	s.stormy.Store(true)
	defer s.stormy.Store(false)
	var spells sync.WaitGroup
	defer spells.Wait()
	for i, r := range s.replicas {
		spells.Go(func() {
			for ctx.Err() == nil {
				stop := r.press(s.intN(callers+1), func() { s.provider.serve(s.upTo(simTimeout)) })
				spell := s.upTo(2 * lease)
				if r.cut.Store(s.intN(10) == 0); r.cut.Load() {
					spell = s.upTo(simGrace + lease)
				}
				select {
				case <-time.After(spell):
				case <-ctx.Done():
				}
				stop()
				if r.released != s.released.Load() && s.intN(2) == 0 || s.intN(30) == 0 {
					_ = r.Leave(context.Background()) // if it is cut off, this is a crash
					r = s.start()
				}
			}
			r.cut.Store(false)
			s.replicas[i] = r
		})
	}
	if span < time.Minute {
		return
	}
	time.Sleep(span/4 + s.upTo(span/8))
	s.redis.Do("DEL", fleetKey)
	time.Sleep(span/4 + s.upTo(span/8))
	snapshot := s.redis.Do("DUMP", fleetKey).Val()
	time.Sleep(lease + time.Nanosecond) // no request comes between the next two steps
	s.redis.Restart()
	s.redis.Do("RESTORE", fleetKey, 0, snapshot, "REPLACE")
}

func TestSimulatedStormNeverBreaksTheCeiling(t *testing.T) {
	t.Parallel()
	for i, tt := range []struct {
		replicas, callers int
		span              time.Duration
		cfg               bulkheadredis.Config
		noInfo            bool
	}{
		{2, 3, 5 * time.Minute, bulkheadredis.Config{Total: 1}, false},
		{3, 10, 5 * time.Minute, bulkheadredis.Config{Total: 10}, false},
		{4, 10, 3 * time.Minute, bulkheadredis.Config{Total: 12, Grace: simGrace}, true},
		{12, 16, 90 * time.Second, bulkheadredis.Config{Total: 50, Grace: simGrace}, false},
		{12, 8, 90 * time.Second, bulkheadredis.Config{Total: 30, Floor: 1, MaxReplicas: 12, Grace: simGrace}, false},
		{100, 2, time.Minute, bulkheadredis.Config{Total: 37, Grace: simGrace}, false},
		{1000, 6, 15 * time.Second, bulkheadredis.Config{Total: 700, Grace: simGrace}, false},
	} {
		t.Run(fmt.Sprintf("%d replicas, total %d", tt.replicas, tt.cfg.Total), func(t *testing.T) {
			simulate(t, *firstSeed+uint64(i), tt.replicas, tt.cfg, func(t *testing.T, s *simulation) {
				if tt.noInfo {
					s.redis.ForbidInfo()
				}
				s.storm(tt.span, tt.callers)
				_, peak, _ := s.provider.read()
				assert.GreaterOrEqual(t, peak, tt.cfg.Total*3/4, "the storm must press on the ceiling")
			})
		})
	}
}

func TestSimulatedDeploysMixWithTheFirstRelease(t *testing.T) {
	t.Parallel()
	simulate(t, *firstSeed, 6, bulkheadredis.Config{Total: 20, Grace: simGrace}, func(t *testing.T, s *simulation) {
		for _, released := range []bool{true, false, true} {
			time.Sleep(simGrace)
			s.released.Store(released)
			s.storm(time.Minute, 8) // the deploy is part of it

			// One replica lags behind, so the releases are mixed for sure.
			require.NoError(t, s.replicas[0].Leave(t.Context()))
			s.released.Store(!released)
			s.replicas[0] = s.start()
			calm, cancel := context.WithCancel(t.Context())
			for _, r := range s.replicas {
				context.AfterFunc(calm, r.press(8, func() { s.provider.serve(100 * time.Millisecond) }))
			}
			await(t, 2*(simGrace+simTimeout), func() bool {
				return !slices.ContainsFunc(s.replicas, func(r *replica) bool { return r.share() < 3 || r.standing() > 0 })
			})
			cancel()
			require.NoError(t, s.replicas[0].Leave(t.Context()))
			s.released.Store(released)
			s.replicas[0] = s.start()
		}
	})
}

func TestSimulatedScarcityStarvesNobody(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ replicas, total int }{{5, 1}, {40, 7}, {200, 80}, {1000, 400}} {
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
