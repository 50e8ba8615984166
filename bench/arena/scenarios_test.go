package arena

import (
	"math"
	"strconv"
)

type scenario struct {
	name  string
	build func(*world)
}

// Scenarios for an adaptive limit. The first three overload a queueing server.
var limitScenarios = []scenario{
	{"Overload", func(w *world) { w.overload(2, 3) }},
	{"Overload, patient callers", func(w *world) {
		w.patience = 20 * w.mean
		w.overload(2, 3)
	}},
	{"Bursts from a cold start", func(w *world) {
		w.from, w.till = 0, 90
		w.arrive(inBursts(w.load(2, 3)))
	}},
	{"Capacity falls to a quarter", func(w *world) {
		w.till = leadIn + 120
		w.newServer = queueing(during(leadIn+20, leadIn+80, w.workers/4, w.workers), finishesAbandoned)
		w.overload(2, 3)
	}},
	{"Thrashing", func(w *world) {
		w.newServer = thrashing(w.workers, w.between(1.5, 2.5))
		w.overload(2, 3)
	}},
	{"Slow for its own reasons", func(w *world) { w.slowsDown(50) }},
	{"Slow, and some calls time out", func(w *world) { w.slowsDown(w.between(11, 14)) }},
	{"Healthy, heavy tail", func(w *world) {
		w.newServer, w.patience, w.sigma = unlimited, 30*w.mean, w.between(1.2, 1.6)
		w.arrive(constant(w.load(0.6, 0.9)))
	}},
	{"Healthy, bimodal, bursts", func(w *world) {
		w.newServer, w.patience, w.sigma = unlimited, 30*w.mean, 0.2
		factor, calls := during(0, w.between(0.1, 0.3), 4, 0.1), w.arrive(inBursts(w.load(0.6, 0.9)))
		for i := range calls {
			calls[i].work *= factor(w.random.Float64())
		}
	}},
	{"429 over a concurrency cap", func(w *world) {
		w.newServer, w.till = provider(w.workers, math.Inf(1)), leadIn+60
		w.overload(2, 3)
	}},
	{"429 over a quota", func(w *world) {
		w.newServer, w.till = provider(math.Inf(1), w.capacity), leadIn+60
		w.overload(2, 3)
	}},
}

// slowsDown makes calls ten times slower for a minute. The limit has room for
// that, and callers wait for the given number of ordinary calls.
func (w *world) slowsDown(patience float64) {
	w.newServer, w.limit, w.patience = unlimited, 10*w.workers, patience*w.mean
	factor, calls := during(leadIn, leadIn+60, 10, 1), w.arrive(constant(w.load(0.5, 0.7)))
	for i := range calls {
		calls[i].work *= factor(calls[i].at)
	}
}

// Scenarios for a queue. Deadlines are counted in mean calls.
var queueScenarios = []scenario{
	{"Deadline of 1.5 to 2 calls", func(w *world) { w.deadlines(constant(w.between(1.5, 2))) }},
	{"Deadline of 2.5 to 5 calls", func(w *world) { w.deadlines(constant(w.between(2.5, 5))) }},
	{"Each caller's own deadline", func(w *world) { w.deadlines(func(float64) float64 { return w.between(1.5, 5) }) }},
}

// deadlines overloads a server behind the right limit.
func (w *world) deadlines(patience curve) {
	w.newServer, w.limit, w.till = queueing(constant(w.workers), dropsAbandoned), w.workers, leadIn+45
	calls := w.overload(1.5, 3)
	for i := range calls {
		calls[i].patience = w.mean * patience(calls[i].at)
	}
}

// Scenarios for tenants that share a pool. Where there are quiet tenants, only their calls are scored.
var tenantScenarios = []scenario{
	{"One tenant floods", func(w *world) { w.tenants(20, 1, 200, 1, 30) }},
	{"One tenant is slow", func(w *world) { w.tenants(20, 1, 1, 40, 120) }},
	{"Eight tenants are slow", func(w *world) { w.tenants(20, 8, 1, 40, 120) }},
	{"One tenant alone", func(w *world) { w.tenants(0, 1, 75, 1, 30) }},
}

// tenants has a pool of which 20 quiet tenants would use about 40%. After the
// lead-in, each noisy one sends more calls than a quiet one, or slower ones.
func (w *world) tenants(quiet, noisy int, more, slower, seconds float64) {
	w.newServer, w.limit, w.sizeIsSet = unlimited, math.Round(w.between(24, 40)), true
	w.mean, w.till = w.limit/w.capacity, leadIn+seconds
	w.patience = 5 * w.mean
	rate := w.load(0.35, 0.45) / 20
	for tenant := range quiet + noisy {
		load, factor := constant(rate), constant(1)
		if tenant >= quiet {
			load, factor = during(leadIn, w.till, more*rate, rate), during(leadIn, w.till, slower, 1)
		}
		calls := w.arrive(load)
		for i := range calls {
			c := &calls[i]
			c.work, c.patience = c.work*factor(c.at), c.patience*factor(c.at)
			c.tenant, c.unscored = strconv.Itoa(tenant), tenant >= quiet && quiet > 0
		}
	}
}

// Scenarios for a circuit breaker.
var breakerScenarios = []scenario{
	{"Outage, then a cold server", func(w *world) {
		const back, warm = leadIn + 30, leadIn + 40
		w.limit, w.till = w.workers*w.between(2, 4), leadIn+60
		w.newServer = queueing(func(at float64) float64 {
			return w.workers * during(leadIn, warm, max(at-back, 0)/(warm-back), 1)(at)
		}, finishesAbandoned)
		w.arrive(constant(w.load(0.6, 0.8)))
	}},
	{"About half of the calls fail", func(w *world) {
		w.newServer, w.limit, w.till = unlimited, w.workers*w.between(2, 4), leadIn+60
		failing, calls := during(leadIn, w.till, w.between(0.4, 0.6), 0), w.arrive(constant(w.load(0.6, 0.8)))
		for i := range calls {
			calls[i].fails = w.random.Float64() < failing(calls[i].at)
		}
	}},
}
