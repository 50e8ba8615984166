package adaptive

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// within makes a timeout of each call that would take longer than d.
func (s server) within(d time.Duration) server {
	return func(p *pool, running int) Sample {
		if sample := s(p, running); sample.Latency < d {
			return sample
		}
		return Sample{Outcome: Overloaded, Latency: d}
	}
}

func (s server) slower(factor float64) server {
	return func(p *pool, running int) Sample {
		sample := s(p, running)
		sample.Latency = time.Duration(float64(sample.Latency) * factor)
		return sample
	}
}

// quota refuses the calls over perSecond in each second.
func (s server) quota(perSecond int) server {
	used := map[clock.Time]int{}
	return func(p *pool, running int) Sample {
		second := p.now / clock.Time(time.Second)
		if used[second]++; used[second] > perSecond {
			return refusing(p, running)
		}
		return s(p, running)
	}
}

// bursts offers n bursts of about size calls. The pool's counts are of those alone.
func (p *pool) bursts(n, size int, gap time.Duration, s server) *pool {
	p.recount()
	for range n {
		for range 1 + int(float64(size)*p.random.ExpFloat64()) {
			p.offer(s)
			p.pass(gap / 1000)
		}
		p.pass(time.Duration(float64(gap) * p.random.ExpFloat64()))
	}
	return p
}

func (p *pool) admitted() float64 { return (p.served + p.overloaded) / p.offered }

// The statistical rules show only in the mean of many runs. Each scenario gives a
// score, and has a bar that the controller misses without one or more of them.
func TestScenarios(t *testing.T) {
	const seeds, second = 40, time.Second
	warm := func(p *pool) *pool { return p.run(50, 10*second, healthy) }
	slowWarm := func(p *pool) *pool { return p.run(4, 20*second, healthy.slower(12)) }
	for _, tt := range []struct {
		name  string
		bar   float64
		score func(*pool) float64
	}{
		{"a server that thrashes is rescued", 0.8, func(p *pool) float64 {
			return warm(p).run(250, 20*second, crowded(2).within(500*ms)).served / 2000
		}},
		{"so is one whose calls are slow and few", 0.762, func(p *pool) float64 {
			return slowWarm(p).run(20, 90*second, crowded(2).slower(12).within(5*second)).served / 750
		}},
		{"a surge is cut before it fills the pool", 0.5, func(p *pool) float64 {
			return 1 - float64(warm(p).run(130, 5*second, steady(250*ms)).lowest)/100
		}},
		{"a surge that meets a slow dependency gets its slots back", 0.42, func(p *pool) float64 {
			return p.run(8, 10*second, healthy).run(50, 15*second, steady(1500*ms)).admitted()
		}},
		{"a dependency that slows down until some calls time out keeps its slots", 0.895, func(p *pool) float64 {
			return slowWarm(p).run(6, minute, healthy.slower(120).within(14*second)).admitted()
		}},
		{"a quota is seldom exceeded", 0.865, func(p *pool) float64 {
			p.run(30, 10*second, healthy.slower(3)).run(150, minute, healthy.slower(3).quota(60))
			return 1 - p.overloaded/p.offered
		}},
		{"a quota that falls under the usual traffic is heeded", 0.85, func(p *pool) float64 {
			warm(p).run(50, minute, healthy.quota(25))
			return 1 - p.overloaded/p.offered
		}},
		{"a full pool with stray overloads keeps its slots", 0.97, func(p *pool) float64 {
			p.run(30, 3*minute, steady(5*second).except(0.3, always(Overloaded, 5*second)))
			return p.admitted() * 1.5 // it has room for two calls in three
		}},
		{"a full pool with calls that say nothing keeps its slots", 0.96, func(p *pool) float64 {
			p.run(30, 3*minute, steady(5*second).except(0.25, always(Overloaded, 5*second)).except(0.8, always(Unknown, 5*second)))
			return p.admitted() * 1.5 / 0.2 // a fifth of those say something
		}},
		{"a dependency that was slow at first has its queue cut", 0.8, func(p *pool) float64 {
			p.run(50, 10*second, healthy.slower(10)).run(50, 5*second, healthy)
			return 1 - float64(p.run(250, 10*second, crowded(1)).Limit())/100
		}},
		{"a queue from the first call on is cut away", 0.895, func(p *pool) float64 {
			return p.run(25, minute, crowded(1).slower(10).within(4*second)).served / 600
		}},
		{"refusals that load does not cause are tried, and not eased for ever", 0.98, func(p *pool) float64 {
			return warm(p).run(100, minute, healthy.except(0.27, refusing)).admitted()
		}},
		{"bursts that begin to meet stray overloads keep most slots", 0.75, func(p *pool) float64 {
			p.bursts(20, 25, 5*second, healthy.slower(10))
			return p.bursts(20, 25, 5*second, healthy.slower(10).except(0.35, always(Overloaded, second))).admitted()
		}},
		{"a trial that fails gives back the small cut before it too", 0.961, func(p *pool) float64 {
			return slowWarm(p).run(10, 2*minute, healthy.slower(12).except(0.35, refusing)).admitted()
		}},
		{"a cut that starves a fan-out is taken back", 0.8, func(p *pool) float64 {
			starving := func(p *pool, running int) Sample {
				if p.Limit() < 90 { // only calls that make one request finish, and they are quicker
					return healthy.slower(10).except(0.9, always(Unknown, 2*second))(p, running)
				}
				return healthy.slower(20)(p, running)
			}
			return p.run(20, 20*second, healthy.slower(10)).run(60, minute, starving).served / 3000
		}},
	} {
		var mean float64
		for seed := range uint64(seeds) {
			mean += tt.score(newPool(seed, 100)) / seeds
		}
		t.Logf("%.3f %s", mean, tt.name)
		assert.GreaterOrEqual(t, mean, tt.bar, tt.name)
	}
}
