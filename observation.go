package bulkhead

import (
	"fmt"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// observation is the last minute of a bulkhead.
type observation struct {
	traffic
	limit  int // in force
	span   time.Duration
	p99    time.Duration
	normal time.Duration // 0 if not learned yet
	worst  time.Duration // the highest mean latency in part of the minute
}

func (m *metrics) observe() observation {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, total, latencies := m.readLocked()
	from, base := m.recent.Oldest(now)
	o := observation{traffic: total.since(base), limit: int(m.sem.limit.Load()), span: now.Sub(from)}
	_, earlier := m.latencies.Oldest(now)
	recent := latencies.Since(earlier)
	o.p99, o.normal = recent.Quantile(0.99), seconds(m.normal.seconds)
	o.worst = m.worstLatencyLocked(now, total, &o)
	return o
}

// worstLatencyLocked returns the highest mean latency in part of the minute. The
// mean of the whole would hide a slowdown that has just begun or just ended.
func (m *metrics) worstLatencyLocked(now clock.Time, total traffic, o *observation) (worst time.Duration) {
	stretch := int(max(5*time.Second, 5*o.normal) / time.Second)
	samples := make([]*traffic, 0, 61)
	var busy, ended float64 // each second's, weighted by its time at capacity
	for at, sample := range m.recent.All(now) {
		t := total.since(sample)
		worst = max(worst, t.leastLatency(o.limit))
		if t.ended >= enoughCalls && (now.Sub(at) >= 5*time.Second || len(samples) == 0) {
			worst = max(worst, seconds(t.meanSeconds()))
		}
		if n := len(samples); n > 0 {
			second := sample.since(samples[n-1])
			busy += second.busySeconds * second.fullTime.Seconds()
			ended += float64(second.ended) * second.fullTime.Seconds()
			worst = max(worst, sample.since(samples[max(n-stretch, 0)]).leastLatency(o.limit))
		}
		samples = append(samples, sample)
	}
	if ended > 0 && o.saturation(o.span) > saturatedShare {
		worst = max(worst, seconds(busy/ended))
	}
	return worst
}

// leastLatency is a floor on the mean latency that counts stuck calls too. By
// Little's Law, it is the slot time at capacity over the calls that shared it.
func (t traffic) leastLatency(limit int) time.Duration {
	return seconds(t.fullSlotSeconds / (float64(t.ended) + float64(max(limit, 1))))
}

// slowness says how the dependency is slow, or "" if it is not.
func (o *observation) slowness(slowCall time.Duration) string {
	switch {
	case o.normal > 0 && float64(o.worst) > slowFactor*float64(o.normal):
		return fmt.Sprintf("In the last minute calls took %v or more, against a normal %v", rounded(o.worst), rounded(o.normal))
	case o.worst > slowCall && (!o.sound() || o.normal == 0 && o.ended < enoughCalls):
		return fmt.Sprintf("Calls take %v or more, and only %d succeeded in the last minute", rounded(o.worst), o.succeeded)
	default:
		return ""
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
