package stats

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/window"
)

// The bounds by which a minute is judged.
const (
	EnoughCalls    = 30   // to trust a mean
	SlowFactor     = 2.5  // times its normal latency makes a dependency slow
	SaturatedShare = 0.10 // of the time at capacity is too much
)

// Minute is the last minute of traffic.
type Minute struct {
	Span, FullTime                        time.Duration
	Offered, CrowdedOut, Ended, Succeeded int
	MostlySucceeded                       bool
	Saturation                            float64
	Mean, P99                             time.Duration
	Normal                                time.Duration // zero if not learned yet
	Worst                                 time.Duration // the highest mean latency in part of the minute
}

func newMinute(recent *window.Ring[traffic], now clock.Time, total traffic, p99, normal time.Duration, limit int) Minute {
	from, base := recent.Oldest(now)
	t, span := total.since(base), now.Sub(from)
	m := Minute{
		Span: span, FullTime: t.fullTime, Saturation: t.saturation(span), MostlySucceeded: t.mostlySucceeded(),
		Offered: int(t.offered), CrowdedOut: int(t.crowdedOut), Ended: int(t.ended), Succeeded: int(t.succeeded),
		Mean: seconds(t.meanSeconds()), P99: p99, Normal: normal,
	}

	// The mean of the whole minute would hide a slowdown that has just begun or just ended.
	stretch := int(max(5*time.Second, 5*normal) / time.Second)
	samples := make([]*traffic, 0, 61)
	var busy, ended float64 // each second's, weighted by its time at capacity
	for at, sample := range recent.All(now) {
		t := total.since(sample)
		m.Worst = max(m.Worst, t.leastLatency(limit))
		if t.ended >= EnoughCalls && (now.Sub(at) >= 5*time.Second || len(samples) == 0) {
			m.Worst = max(m.Worst, seconds(t.meanSeconds()))
		}
		if n := len(samples); n > 0 {
			second := sample.since(samples[n-1])
			busy += second.busySeconds * second.fullTime.Seconds()
			ended += float64(second.ended) * second.fullTime.Seconds()
			m.Worst = max(m.Worst, sample.since(samples[max(n-stretch, 0)]).leastLatency(limit))
		}
		samples = append(samples, sample)
	}
	if ended > 0 && m.Saturation > SaturatedShare {
		m.Worst = max(m.Worst, seconds(busy/ended))
	}
	return m
}
