package dashboard

import (
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// The figures of the present cover a short window. Where calls are rare it
// reaches further back, so that the silence between two is not taken for health.
const (
	shortWindow = 5 * time.Second // at least; whole steps of the history make it up to 15 s
	longWindow  = time.Minute     // how far to look for fewCalls
	fewCalls    = 5               // with fewer, a share jumps at every call
)

// stuckFactor is how many times the mean a running call must have taken before
// the mean is misleading. Healthy tails stay under it.
const stuckFactor = 10

// windows is the recent past, in the lengths that each kind of figure needs.
type windows struct {
	short stats.Step
	load  stats.Step // has a few calls, if there were any in the long window
	ended stats.Step // likewise for calls that ended, but reaches as far back as the last one
}

func newWindows(steps []stats.Step) windows {
	reachBack := func(enough func(*stats.Step) bool) stats.Step {
		sum := steps[len(steps)-1]
		for i := len(steps) - 2; i >= 0 && (sum.Length < shortWindow || !enough(&sum)); i-- {
			sum = sum.Plus(steps[i])
		}
		return sum
	}
	return windows{
		short: reachBack(func(*stats.Step) bool { return true }),
		load:  reachBack(func(s *stats.Step) bool { return s.Offered >= fewCalls || s.Length >= longWindow }),
		ended: reachBack(func(s *stats.Step) bool { return s.Ended >= fewCalls || s.Length >= longWindow && s.Ended > 0 }),
	}
}

// figures are the rates and shares of a stretch of time. Those that need a call
// to have ended are left out if none has.
type figures struct {
	Saturation float64  `json:"saturation"`
	Offered    float64  `json:"offered_per_second"`
	Rejected   float64  `json:"rejected_per_second"` // with those that a dry run let in
	Failed     *float64 `json:"failed_share,omitempty"`
	Mean       *float64 `json:"mean_seconds,omitempty"`
}

func (w *windows) figures() figures {
	f := figures{
		Saturation: saturation(&w.short),
		Offered:    ratio(w.load.Offered, w.load.Length.Seconds()),
		Rejected:   ratio(w.load.Rejected+w.load.WouldReject, w.load.Length.Seconds()),
	}
	if w.ended.Succeeded+w.ended.Failed > 0 {
		f.Failed = new(failedShare(&w.ended))
	}
	if w.ended.Ended > 0 {
		f.Mean = new(meanSeconds(&w.ended))
	}
	return f
}

// stuck reports whether a call has run so long that the latency of those that
// ended no longer describes the dependency.
func (w *windows) stuck(s *bulkhead.Stats) bool {
	return overdueFor(s) > 0 || s.Oldest > shortWindow && s.Oldest.Seconds() > stuckFactor*meanSeconds(&w.ended)
}

// point is one step of a chart.
type point struct {
	Ago float64 `json:"seconds_ago"` // of its end
	figures
}

// pointsOf has a point for each step. The last step may be only an instant, so
// the short window stands in for it.
func pointsOf(steps []stats.Step, w *windows) []point {
	points := make([]point, len(steps))
	var ago time.Duration
	for i, s := len(steps)-1, w.short; i >= 0; i-- {
		if i < len(steps)-1 {
			s = steps[i]
		}
		points[i] = point{ago.Seconds(), (&windows{s, s, s}).figures()}
		ago += steps[i].Length
	}
	return points
}

func saturation(s *stats.Step) float64    { return ratio(s.FullTime, s.Length) }
func meanSeconds(s *stats.Step) float64   { return ratio(s.BusySeconds, s.Ended) }
func failedShare(s *stats.Step) float64   { return ratio(s.Failed, s.Succeeded+s.Failed) }
func rejectedShare(s *stats.Step) float64 { return min(ratio(s.Rejected+s.WouldReject, s.Offered), 1) }

// ratio is 0 if there is nothing to divide by.
func ratio[A, B ~int | ~int64 | ~float64](a A, b B) float64 {
	if b <= 0 {
		return 0
	}
	return float64(a) / float64(b)
}
