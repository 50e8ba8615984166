package stats

import (
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	youngCalls   = 200              // the normal is provisional until it has seen this many calls,
	youngSamples = 6                // and this many samples
	normalPeriod = 10 * time.Second // the least time in each later sample
	normalMemory = 360              // samples: an hour of steady traffic
	// normalDoubling is the fastest that the normal may rise. A plain moving
	// average would accept a long brownout as normal, and then advise growing
	// into it. A lasting change is still accepted in the end.
	normalDoubling = 12 * time.Hour
)

// normalLatency learns a dependency's normal mean latency.
type normalLatency struct {
	seconds float64 // 0 until the first sample
	samples int
	calls   uint64
	from    traffic // where the current sample began
	fromAt  clock.Time
}

// learn takes the running totals.
func (n *normalLatency) learn(now clock.Time, total traffic) {
	if now < n.fromAt {
		*n = normalLatency{from: total, fromAt: now}
	}
	t, span := total.since(&n.from), now.Sub(n.fromAt)
	young := n.calls < youngCalls || n.samples < youngSamples
	if t.ended < EnoughCalls || span < normalPeriod && !young {
		return
	}
	n.from, n.fromAt = total, now
	if !t.mostlySucceeded() {
		return
	}
	mean := max(t.meanSeconds(), time.Millisecond.Seconds()) // below this, noise is a large factor
	n.samples = min(n.samples+1, normalMemory)
	n.calls += uint64(t.ended)
	// The first samples are small, and lean toward the calls that end soonest. So
	// they are plainly averaged, unless one has all the look of a brownout.
	if brownout := mean > SlowFactor*n.seconds && t.saturation(span) > SaturatedShare; n.samples == 1 || young && !brownout {
		n.seconds += (mean - n.seconds) * float64(t.ended) / float64(n.calls)
		return
	}
	step := math.Pow(mean/n.seconds, 1/float64(n.samples))
	n.seconds *= min(step, math.Exp2(float64(min(span, time.Hour))/float64(normalDoubling)))
}

// mean returns the normal latency, or 0 if it is not known yet.
func (n *normalLatency) mean() time.Duration { return seconds(n.seconds) }
