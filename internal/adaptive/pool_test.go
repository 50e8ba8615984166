package adaptive

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const ms = time.Millisecond

// server says how a call will end, given how many are running with it.
type server func(p *pool, running int) Sample

// steady takes the same time whatever the load.
func steady(mean time.Duration) server {
	return func(p *pool, _ int) Sample {
		const sigma = 0.4
		return Sample{Outcome: Succeeded, Latency: time.Duration(float64(mean) * math.Exp(sigma*p.random.NormFloat64()-sigma*sigma/2))}
	}
}

// crowded serves most with 10 calls of 100 ms at once. Past that, power 1 is a queue, and more is thrashing.
func crowded(power float64) server {
	return func(p *pool, running int) Sample {
		return steady(time.Duration(float64(100*ms)*math.Pow(max(float64(running)/10, 1), power)))(p, running)
	}
}

// except ends a share of the calls as other does.
func (s server) except(share float64, other server) server {
	return func(p *pool, running int) Sample {
		if p.random.Float64() < share {
			return other(p, running)
		}
		return s(p, running)
	}
}

func (s server) forKey(key func(*pool) string) server {
	return func(p *pool, running int) Sample {
		sample := s(p, running)
		sample.Key = key(p)
		return sample
	}
}

func always(o Outcome, latency time.Duration) server {
	return func(*pool, int) Sample { return Sample{Outcome: o, Latency: latency} }
}

// pool is a Controller in front of a server, in simulated time.
type pool struct {
	Controller
	random  *rand.Rand
	now     clock.Time
	running []runningCall // by their end

	offered, served, overloaded float64
	lowest, highest             int
}

type runningCall struct {
	Call
	Sample
	end clock.Time
}

func newPool(seed uint64, limit int) *pool {
	p := &pool{random: rand.New(rand.NewPCG(seed, 0))}
	p.Reset(1, limit)
	return p.recount()
}

func (p *pool) recount() *pool {
	p.offered, p.served, p.overloaded, p.lowest, p.highest = 0, 0, 0, p.Limit(), p.Limit()
	return p
}

// run offers random arrivals for d. The pool's counts are of those alone.
func (p *pool) run(perSecond float64, d time.Duration, s server) *pool {
	p.recount()
	for end := p.now.Add(d); p.now < end; p.offer(s) {
		p.pass(time.Duration(p.random.ExpFloat64() / perSecond * float64(time.Second)))
	}
	return p
}

func (p *pool) offer(s server) {
	if p.offered++; len(p.running) >= p.Limit() {
		return
	}
	load := len(p.running) + 1
	c := runningCall{Call: p.Begin(p.now, false), Sample: s(p, load)}
	c.Start, c.end = p.now, p.now.Add(c.Latency)
	i, _ := slices.BinarySearchFunc(p.running, c.end, func(c runningCall, t clock.Time) int { return cmp.Compare(c.end, t) })
	p.running = slices.Insert(p.running, i, c)
	switch c.Outcome {
	case Succeeded:
		p.served++
	case Overloaded:
		p.overloaded++
	}
}

func (p *pool) pass(d time.Duration) {
	for p.now = p.now.Add(d); len(p.running) > 0 && p.running[0].end <= p.now; p.running = p.running[1:] {
		c := p.running[0]
		limit := p.End(c.Call, c.Sample, c.end).To
		p.lowest, p.highest = min(p.lowest, limit), max(p.highest, limit)
	}
}
