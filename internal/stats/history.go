package stats

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/window"
)

const (
	// historyStep is as fine as 15 minutes can be cut in 5 KiB.
	historyStep = 10 * time.Second
	// historySteps has one to spare, because the newest step is never complete.
	historySteps = int(15*time.Minute/historyStep) + 1
)

// ReadPast fills in p for a *bulkhead.Bulkhead. The root package sets it as it
// starts, so that the dashboard and the exporters need no public method.
var ReadPast func(bulkhead any, p *Past)

// Past is what a bulkhead remembers beyond its Stats.
type Past struct {
	Created  time.Time // when the counters were 0
	ShutDown bool
	Normal   time.Duration // the dependency's normal latency, or 0 if it is not known

	// Steps cover the last 15 minutes or the bulkhead's life, oldest first. There
	// is at least one, and the last runs up to End. A new reading reuses the slice.
	Steps []Step
	End   time.Time
}

// Step is what happened in a stretch of time.
type Step struct {
	Length, FullTime time.Duration

	Offered, Rejected, WouldReject int
	Ended, Succeeded, Failed       int
	AbandonedBodies                int
	BusySeconds                    float64 // the slot time of the calls that ended

	Blocked bool // at its end, calls were refused whatever the load
}

// Plus returns s with an earlier step added to it.
func (s Step) Plus(earlier Step) Step {
	return Step{
		s.Length + earlier.Length, s.FullTime + earlier.FullTime,
		s.Offered + earlier.Offered, s.Rejected + earlier.Rejected, s.WouldReject + earlier.WouldReject,
		s.Ended + earlier.Ended, s.Succeeded + earlier.Succeeded, s.Failed + earlier.Failed,
		s.AbandonedBodies + earlier.AbandonedBodies, s.BusySeconds + earlier.BusySeconds, s.Blocked,
	}
}

// history keeps the running totals as they stood at the end of each step. Steps
// in which nothing happened are filled in by whatever comes next, which is right
// as long as advance comes before each change. It needs its owner's lock.
type history struct {
	created    time.Time
	saturation *SaturationTimer
	blocked    func() bool
	marks      window.Ring[mark]
}

// mark is the running totals at one moment. The counts may wrap around, which
// leaves their differences right.
type mark struct {
	offered, rejected, wouldReject, ended, succeeded, failed, abandonedBodies uint32

	blocked     bool
	busySeconds float64
	fullTime    time.Duration
}

func (h *history) init(now clock.Time, saturation *SaturationTimer, blocked func() bool) {
	h.created, h.saturation, h.blocked = time.Now(), saturation, blocked
	h.marks.Init(time.Duration(historySteps)*historyStep, historySteps, now, mark{})
}

func (h *history) advance(now clock.Time, t *Totals) {
	if h.marks.Due(now) {
		m := h.markOf(t)
		h.marks.Advance(now, func(at clock.Time) mark { return h.timed(m, at) })
	}
}

func (h *history) markOf(t *Totals) mark {
	m := mark{
		wouldReject: uint32(t.Counts[WouldReject]), ended: uint32(t.Latency.Total()), succeeded: uint32(t.Counts[Succeeded]),
		failed:          uint32(t.Counts[Failed] + t.Counts[TimedOut] + t.Counts[Panicked]),
		abandonedBodies: uint32(t.Counts[AbandonedBodies]), blocked: h.blocked(), busySeconds: t.LatencySeconds,
	}
	for _, n := range t.Rejected {
		m.rejected += uint32(n)
	}
	m.offered = uint32(t.Counts[Admitted]) + m.rejected
	return m
}

// timed adds the one total that grows while nothing happens.
func (h *history) timed(m mark, at clock.Time) mark {
	m.fullTime, _ = h.saturation.Read(at)
	return m
}

func (h *history) read(now clock.Time, t *Totals, p *Past) {
	p.Created, p.End, p.Steps = h.created, now.Std(now), p.Steps[:0]
	start, from := h.marks.Oldest(now)
	for at, m := range h.marks.All(now) {
		if m != from {
			p.Steps = append(p.Steps, m.since(from, at.Sub(start)))
		}
		start, from = at, m
	}
	p.Steps = append(p.Steps, h.timed(h.markOf(t), now).since(from, now.Sub(start)))
}

func (m mark) since(from *mark, length time.Duration) Step {
	return Step{
		Length: length, FullTime: min(max(m.fullTime-from.fullTime, 0), length),
		Offered: int(m.offered - from.offered), Rejected: int(m.rejected - from.rejected), WouldReject: int(m.wouldReject - from.wouldReject),
		Ended: int(m.ended - from.ended), Succeeded: int(m.succeeded - from.succeeded), Failed: int(m.failed - from.failed),
		AbandonedBodies: int(m.abandonedBodies - from.abandonedBodies), BusySeconds: m.busySeconds - from.busySeconds, Blocked: m.blocked,
	}
}
