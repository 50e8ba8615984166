package arena

import (
	"cmp"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// Times are seconds from the start of a run.

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// leadIn is a spell of light traffic before the trouble. Limiters can learn from it, and it is not scored.
const leadIn = 15

// call is drawn before the run.
type call struct {
	at, work, patience float64
	tenant             string
	unscored           bool
	fails              bool // whatever the load
}

// world is a scenario as drawn from one seed.
type world struct {
	random *rand.Rand

	workers     float64 // of the server
	capacity    float64 // the calls a second that they can answer
	mean, sigma float64 // of a call's lognormal work
	newServer   func() server

	limit      float64 // what the user configured
	sizeIsSet  bool    // no other limit is allowed, so there is no better one to look for
	patience   float64
	from, till float64 // the scored span
	calls      []call
}

// drawWorld starts from a queueing server behind a limit that is far too high,
// and lets the scenario change that and add the calls.
func drawWorld(s scenario, seed uint64, capacity float64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(s.name))))), from: leadIn, till: leadIn + 90}
	w.workers, w.capacity = math.Round(w.between(8, 24)), math.Round(capacity*w.between(0.83, 1.17))
	w.mean, w.sigma = w.workers/w.capacity, w.between(0.3, 0.6)
	w.limit, w.patience = w.workers*w.between(5, 10), w.mean*w.between(3, 6)
	w.newServer = queueing(constant(w.workers), finishesAbandoned)
	s.build(w)
	slices.SortFunc(w.calls, func(a, b call) int { return cmp.Compare(a.at, b.at) })
	return w
}

func (w *world) between(low, high float64) float64 { return low + (high-low)*w.random.Float64() }

func (w *world) lognormal(mean, sigma float64) float64 {
	return mean * math.Exp(sigma*w.random.NormFloat64()-sigma*sigma/2)
}

// arrive adds ordinary calls at a rate, and returns them for the scenario to change.
func (w *world) arrive(rate curve) []call {
	before := len(w.calls)
	for at := w.random.ExpFloat64() / rate(0); at < w.till; at += w.random.ExpFloat64() / rate(at) {
		w.calls = append(w.calls, call{at: at, work: w.lognormal(w.mean, w.sigma), patience: w.patience})
	}
	return w.calls[before:]
}

// load draws a rate of between low and high times the capacity.
func (w *world) load(low, high float64) float64 { return w.capacity * w.between(low, high) }

// overload adds calls at such a rate, after the lead-in.
func (w *world) overload(low, high float64) []call {
	return w.arrive(during(leadIn, w.till, w.load(low, high), w.capacity/2))
}

// curve is a value that changes during a run.
type curve func(at float64) float64

func constant(v float64) curve { return func(float64) float64 { return v } }

func during(from, till, inside, outside float64) curve {
	return func(at float64) float64 {
		if at >= from && at < till {
			return inside
		}
		return outside
	}
}

// inBursts keeps the mean rate, but has three times that for one second in five.
func inBursts(rate float64) curve {
	period := during(0, 1, 3*rate, rate/2)
	return func(at float64) float64 { return period(math.Mod(at, 5)) }
}
