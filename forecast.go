package bulkhead

import (
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	forecastMinCalls = 5           // with fewer, it predicts nothing
	forecastWeight   = 16          // about how many calls it averages
	forecastLife     = time.Minute // after this long without a call, it starts over
)

// forecast keeps a moving mean and deviation of how long calls hold a slot, to
// tell whether waiting for one is any use. Racing updates may lose a sample,
// which an estimate can afford more easily than a lock.
type forecast struct {
	mean, deviation atomic.Int64
	calls           atomic.Int64
	updated         atomic.Int64
}

// known returns the number of calls behind the estimate.
func (f *forecast) known(now clock.Time) int64 {
	updated := clock.Time(f.updated.Load())
	// A racing call may have stored a later time than now. Later than a fresh
	// reading means that the clock went backwards.
	if now.Sub(updated) > forecastLife || updated > now && updated > clock.Now() {
		f.calls.Store(0)
	}
	return f.calls.Load()
}

// observe takes the duration of a call. One that was cut short would have taken
// longer, so it can only raise the estimate.
func (f *forecast) observe(took time.Duration, cutShort bool, now clock.Time) {
	n, mean, deviation := f.known(now), f.mean.Load(), f.deviation.Load()
	if n == 0 {
		mean, deviation = int64(took), 0
	}
	diff := int64(took) - mean
	if cutShort && (n == 0 || diff < 0) {
		// It still counts, because a queue that cuts every call short is where a forecast is needed.
		if n > 0 && n < forecastMinCalls {
			f.calls.Store(n + 1)
		}
		return
	}
	n = min(n+1, forecastWeight)
	f.mean.Store(mean + diff/n)
	f.deviation.Store(deviation + (max(diff, -diff)-deviation)/n)
	f.updated.Store(int64(now))
	f.calls.Store(n)
}

// shortest returns the least that a call is likely to take, or 0 if unknown.
func (f *forecast) shortest(now clock.Time) time.Duration {
	if f.known(now) < forecastMinCalls {
		return 0
	}
	return time.Duration(max(f.mean.Load()-f.deviation.Load(), 0))
}

// finishIn returns how long a call needs to wait behind others and then run, or
// 0 if unknown. The last slot changed hands sinceMove ago.
func (f *forecast) finishIn(ahead, slots int, sinceMove time.Duration, now clock.Time) time.Duration {
	if f.known(now) < forecastMinCalls || slots == 0 {
		return 0
	}
	mean, deviation := float64(f.mean.Load()), float64(f.deviation.Load())
	step := mean / float64(slots) // between two slots coming free
	wait := float64(ahead)*step + max(step-float64(max(sinceMove, 0)), 0)
	// At the head of the line a call gets the benefit of the doubt. Behind enough
	// others to keep every slot busy, refusing it idles nothing, so it must have
	// time for a slow run too.
	doubt := 3*min(float64(ahead)/float64(slots), 1) - 1
	return time.Duration(min(wait+mean+doubt*deviation, 1<<62))
}
