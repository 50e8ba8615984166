package bulkhead

import (
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	enoughCalls    = 30               // to trust a mean
	baselinePeriod = 10 * time.Second // the least time in one sample
	baselineMemory = 360              // samples: an hour of steady traffic
	// baselineDoubling is the fastest that the normal may rise. A plain moving
	// average would accept a long brownout as normal, and then advise growing
	// into it. A lasting change is still accepted in the end.
	baselineDoubling = 12 * time.Hour
)

// baseline learns a dependency's normal mean latency.
type baseline struct {
	seconds float64 // meaningless while samples is 0
	samples int
	from    traffic // where the current sample began
	fromAt  clock.Time
}

// learn takes the running totals.
func (n *baseline) learn(now clock.Time, total traffic) {
	if now < n.fromAt {
		*n = baseline{from: total, fromAt: now}
	}
	t, span := total.since(&n.from), now.Sub(n.fromAt)
	if t.ended < enoughCalls || span < baselinePeriod && n.samples > 0 {
		return
	}
	n.from, n.fromAt = total, now
	if t.succeeded < t.ended/10*8 {
		return // errors and cancellations say little about how long the work takes
	}
	mean := max(t.meanSeconds(), time.Millisecond.Seconds()) // below this, noise is a large factor
	if n.samples = min(n.samples+1, baselineMemory); n.samples == 1 {
		n.seconds = mean
		return
	}
	step := math.Pow(mean/n.seconds, 1/float64(n.samples))
	most := math.Exp2(float64(min(span, time.Hour)) / float64(baselineDoubling))
	if n.samples <= 3 && mean < n.seconds*slowFactor {
		most = step // the first sample leans toward the calls that end soonest
	}
	n.seconds *= min(step, most)
}
