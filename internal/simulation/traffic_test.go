package simulation

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

var (
	firstSeed = flag.Uint64("traffic.seed", 1, "the first seed of the tests on random traffic")
	seeds     = flag.Uint64("traffic.seeds", 0, "how many seeds they try; 0 means a few")
)

func forEachSeed(t *testing.T, few uint64, test func(*testing.T, uint64)) {
	if *seeds > 0 {
		few = *seeds
	}
	for i := range few {
		t.Run(fmt.Sprint("seed ", *firstSeed+i), func(t *testing.T) { test(t, *firstSeed+i) })
	}
}

// traffic is random live calls to a dependency that never changes.
type traffic struct {
	random *rand.Rand
	rate   float64 // calls a second
	burst  float64 // the mean number that arrive at once
	mean   time.Duration
	sigma  float64 // of the lognormal latency; zero means that 2% of calls take half of the time
}

func drawTraffic(seed uint64) *traffic {
	w := &traffic{random: rand.New(rand.NewPCG(seed, 0)), burst: 1}
	w.rate = w.between(1, 100)
	w.mean = time.Duration(w.between(0.2, 40) / w.rate * float64(time.Second))
	if w.random.IntN(3) == 0 {
		w.burst = w.between(2, 20)
	}
	if w.random.IntN(4) > 0 {
		w.sigma = w.between(0.1, 1.5)
	}
	return w
}

func (w *traffic) String() string {
	return fmt.Sprintf("%.1f calls/s in bursts of %.0f, mean %v, sigma %.1f", w.rate, w.burst, w.mean.Round(time.Millisecond), w.sigma)
}

func (w *traffic) between(low, high float64) float64 { return logUniform(w.random, low, high) }

// slotsAtLoad returns a limit of which the calls, and one burst, would use that share.
func (w *traffic) slotsAtLoad(share float64) int {
	return int(math.Ceil((w.rate*w.mean.Seconds() + w.burst - 1) / share))
}

type arrival struct{ at, takes time.Duration }

// arrivals draws at least n calls, over at least d.
func (w *traffic) arrivals(n int, d time.Duration) (all []arrival) {
	for now := time.Duration(0); len(all) < n || now < d; {
		if now += time.Microsecond; w.random.Float64() < 1/w.burst {
			now += time.Duration(w.random.ExpFloat64() * w.burst / w.rate * float64(time.Second))
		}
		factor := math.Exp(w.sigma*w.random.NormFloat64() - w.sigma*w.sigma/2)
		if w.sigma == 0 {
			if factor = 0.51; w.random.IntN(50) == 0 {
				factor = 25
			}
		}
		all = append(all, arrival{now, time.Duration(factor * float64(w.mean))})
	}
	return all
}

// play makes the calls in virtual time, and returns how many were served.
func play(b *bulkhead.Bulkhead, arrivals []arrival) int {
	var calls sync.WaitGroup
	var served atomic.Int64
	begun := time.Now()
	for _, a := range arrivals {
		time.Sleep(a.at - time.Since(begun))
		calls.Go(func() {
			if b.Do(context.Background(), testenv.Taking(a.takes)) == nil {
				served.Add(1)
			}
		})
	}
	calls.Wait()
	return int(served.Load())
}
