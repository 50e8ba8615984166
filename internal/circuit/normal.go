package circuit

import (
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// normalWeight is about how many successes the normal latency averages.
	normalWeight = 16
	// sampleEvery keeps a busy bulkhead from writing here on each call.
	sampleEvery = time.Millisecond
)

// normal remembers how long successes take, and when the last one ended. Racing
// updates may lose a sample, which it can afford more easily than a lock.
type normal struct {
	mean, samples, last atomic.Int64
}

func (n *normal) observe(latency time.Duration, now clock.Time) {
	samples := n.samples.Load()
	if samples > 0 && now.Sub(n.lastSuccess()).Abs() < sampleEvery {
		return
	}
	mean := n.mean.Load()
	if samples == normalWeight {
		// A slowdown must not become normal before it has been noticed. A lasting
		// one still does, so that the circuit does not stay open on it for good.
		latency = min(latency, 2*max(time.Duration(mean), sampleEvery))
	}
	samples = min(samples+1, normalWeight)
	n.mean.Store(mean + (int64(latency)-mean)/samples)
	n.last.Store(int64(now))
	n.samples.Store(samples)
}

func (n *normal) known() bool { return n.samples.Load() > 0 }

// latency returns the normal latency, or zero if nothing has succeeded yet.
func (n *normal) latency() time.Duration { return time.Duration(n.mean.Load()) }

func (n *normal) lastSuccess() clock.Time { return clock.Time(n.last.Load()) }

// noSuccessSince reports whether there were successes before start, and none after.
func (n *normal) noSuccessSince(start clock.Time) bool {
	return n.known() && n.lastSuccess() <= start
}
