package waitq

import (
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	estimateMinCalls = 5           // with fewer, it predicts nothing
	estimateWeight   = 16          // about how many calls it averages
	estimateLife     = time.Minute // after this long without a call, or longer if they are slow, it starts over
)

// latencyEstimate keeps a moving mean and deviation of how long calls hold a slot, to
// tell whether waiting for one is any use. Racing updates may lose a sample,
// which an estimate can afford more easily than a lock.
type latencyEstimate struct {
	mean, deviation atomic.Int64
	calls           atomic.Int64
	updated         atomic.Int64
}

// known returns the number of calls behind the estimate.
func (e *latencyEstimate) known(now clock.Time) int64 {
	updated := clock.Time(e.updated.Load())
	// A racing call may have stored a later time than now. Later than a fresh
	// reading means that the clock went backwards.
	if now.Sub(updated) > max(estimateLife, duration(estimateWeight*float64(e.latest()))) || updated > now && updated > clock.Now() {
		e.calls.Store(0)
	}
	return e.calls.Load()
}

func (e *latencyEstimate) ready(now clock.Time) bool { return e.known(now) >= estimateMinCalls }

// observe takes the duration of a call. One that was cut short would have taken
// longer, so it can only raise the estimate.
func (e *latencyEstimate) observe(took time.Duration, cutShort bool, now clock.Time) {
	n, mean, deviation := e.known(now), e.mean.Load(), e.deviation.Load()
	if n == 0 {
		mean, deviation = int64(took), 0
	}
	diff := int64(took) - mean
	if cutShort && (n == 0 || diff < 0) {
		// It still counts, because a queue that cuts every call short is where an estimate is needed.
		if n > 0 && n < estimateMinCalls {
			e.calls.Store(n + 1)
		}
		return
	}
	n = min(n+1, estimateWeight)
	e.mean.Store(mean + diff/n)
	e.deviation.Store(deviation + (max(diff, -diff)-deviation)/n)
	e.updated.Store(int64(now))
	if n != e.calls.Load() { // a store costs far more than a load
		e.calls.Store(n)
	}
}

// latest returns the mean, however few or old the calls behind it.
func (e *latencyEstimate) latest() time.Duration { return time.Duration(e.mean.Load()) }

// get returns the mean and the deviation, or zeros if too few calls are known.
func (e *latencyEstimate) get(now clock.Time) (mean, deviation float64) {
	if !e.ready(now) {
		return 0, 0
	}
	return float64(e.mean.Load()), float64(e.deviation.Load())
}
