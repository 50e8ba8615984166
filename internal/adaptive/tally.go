package adaptive

import "math"

// tally sums up some calls. Latencies are kept as logarithms, so that a heavy
// tail does not swamp the mean, and so that a difference is a ratio at any speed.
type tally struct {
	successes, overloads float64
	load                 float64 // summed over the successes: the calls running when each began
	latency, squares     float64 // summed over the successes
	seconds              float64 // over which the calls began
}

// then returns t, counted at the given weight, together with later.
func (t tally) then(later tally, weight float64) tally {
	return tally{
		successes: t.successes*weight + later.successes,
		overloads: t.overloads*weight + later.overloads,
		load:      t.load*weight + later.load,
		latency:   t.latency*weight + later.latency,
		squares:   t.squares*weight + later.squares,
		seconds:   t.seconds*weight + later.seconds,
	}
}

func (t tally) empty() bool          { return t.successes == 0 }
func (t tally) calls() float64       { return t.successes + t.overloads }
func (t tally) rate() float64        { return t.calls() / t.seconds }
func (t tally) overloaded() float64  { return t.overloads / t.calls() }
func (t tally) meanLoad() float64    { return t.load / t.successes }
func (t tally) meanLatency() float64 { return t.latency / t.successes }

// cost is the time that a success takes, with each overload charged as a whole
// call. By Little's Law, successes a second are the load over the cost.
func (t tally) cost() float64 { return t.meanLatency() + math.Log(t.calls()/t.successes) }

// slotsUsed is the mean number of slots that the successes held. It leaves out
// the spread of their latency, so it is a little low.
func (t tally) slotsUsed() float64 { return t.successes / t.seconds * math.Exp(t.meanLatency()) }

// variance is that of the cost, for one call.
func (t tally) variance() float64 {
	mean := t.meanLatency()
	return max(t.squares/t.successes-mean*mean, 0) + t.overloaded()
}

// noise is the standard error of the difference between the costs of a and b.
// It takes each one's spread from the other, so that a small round that is wild
// does not explain itself away.
func noise(a, b tally) float64 {
	return math.Sqrt(a.variance()/b.successes + b.variance()/a.successes)
}
