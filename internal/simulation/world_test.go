package simulation

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

var (
	worldSeed  = flag.Uint64("seed", 1, "the seed that the worlds are drawn from")
	worldCount = flag.Int("worlds", 0, "how many worlds each property meets; 0 means a few small ones")
)

// The breaker's defaults, in which the allowances are counted.
const window, cooldown = 10 * time.Second, 5 * time.Second

// world is a dependency, its callers, and the size of the bulkhead between them.
// A test builds its timeline with extend, and then plays it with different settings.
type world struct {
	random *rand.Rand

	rate, burst float64 // calls a second, and the mean number that come together
	mean        time.Duration
	sigma       float64 // of the lognormal latency; zero means that a tenth of calls take 11 times as long
	errorShare  float64 // of the calls while it works
	fastErrors  bool
	legs        int // requests that each call makes at once

	limit                      int
	timeout, deadline, maxWait time.Duration // zero means none

	hangs bool // when it is down, instead of failing at once
	warm  bool // it works for a while before it goes down

	// beside, if set, uses the bulkhead too. Its context ends with the last call.
	beside func(context.Context, *bulkhead.Bulkhead)

	arrivals       []time.Duration
	downAt, upAt   time.Duration
	firstScoredOne int // an index into arrivals
}

// drawWorld returns a world whose dependency works: at most 35% of its calls
// fail or run out of time. Nearer the threshold, opening is what a breaker is for.
func drawWorld(r *rand.Rand, maxRate float64) *world {
	maybe := func(chance, v float64) float64 {
		if r.Float64() < chance {
			return v
		}
		return 0
	}
	for {
		w := &world{random: r, legs: 1 + r.IntN(3), fastErrors: r.IntN(2) == 0, hangs: r.IntN(2) == 0, warm: r.IntN(2) == 0}
		w.rate, w.burst = logUniform(r, 0.2, maxRate), max(maybe(0.4, logUniform(r, 2, 20)), 1)
		w.mean, w.sigma = times(time.Second, logUniform(r, 0.005, 30)), maybe(0.75, logUniform(r, 0.25, 1.2))
		w.errorShare = maybe(0.8, 0.3*r.Float64())
		w.timeout = times(w.mean, maybe(0.75, logUniform(r, 3, 50)))
		w.deadline = times(w.mean, maybe(0.5, logUniform(r, 2, 10)))
		w.maxWait = times(w.mean, maybe(0.4, logUniform(r, 0.1, 5)))
		atOnce := w.rate * w.mean.Seconds()
		w.limit = max(int(math.Ceil(atOnce*float64(w.legs)*logUniform(r, 0.7, 4))), w.legs, 2)
		if atOnce <= 200 && w.badShare() <= 0.35 {
			return w
		}
	}
}

func (w *world) badShare() float64 {
	const samples = 1000
	bad := 0
	for range samples {
		var slowest time.Duration
		for range w.legs {
			slowest = max(slowest, w.latency(w.random))
		}
		if w.patience() > 0 && slowest >= w.patience() || w.random.Float64() < w.errorShare {
			bad++
		}
	}
	return float64(bad) / samples
}

func (w *world) latency(r *rand.Rand) time.Duration {
	sigma, factor := w.sigma, 1.0
	if sigma == 0 {
		if sigma, factor = 0.25, 0.5; r.IntN(10) == 0 {
			factor = 5.5
		}
	}
	return times(w.mean, factor*math.Exp(sigma*r.NormFloat64()-sigma*sigma/2))
}

// patience is how long a hung call holds its slot, or zero if nothing ends it.
func (w *world) patience() time.Duration {
	return min(cmp.Or(w.timeout, w.deadline), cmp.Or(w.deadline, w.timeout))
}

// extend adds arrivals for d and then n more, and returns the time of the last.
func (w *world) extend(d time.Duration, n int) (now time.Duration) {
	if last := len(w.arrivals) - 1; last >= 0 {
		now = w.arrivals[last]
	}
	for end := now + d; now < end || n > 0; {
		if now >= end {
			n--
		}
		gaps := 0.05 // of the mean gap, inside a burst
		if w.random.Float64()*w.burst < 1 {
			gaps += 0.95 * w.burst
		}
		now += times(time.Second, gaps*w.random.ExpFloat64()/w.rate)
		w.arrivals = append(w.arrivals, now)
	}
	return now
}

// extendScored is extend for the arrivals that count.
func (w *world) extendScored(d time.Duration, n int) {
	w.firstScoredOne = len(w.arrivals)
	w.extend(d, n)
}

// score is what the scored calls came to.
type score struct {
	served, reached float64
	slotTime        time.Duration
}

// play sends the arrivals through a bulkhead with the policies of cfg. Every play
// meets the same calls, which fail with failure. skip may leave an arrival out,
// given when the last call ended, or a negative time while one runs.
func (w *world) play(t *testing.T, cfg bulkhead.Config, failure error, skip func(i int, lastEnd time.Duration) bool) (sum score) {
	synctest.Test(t, func(*testing.T) {
		cfg.Limit, cfg.Timeout, cfg.MaxWait = w.limit, cmp.Or(w.timeout, bulkhead.NoTimeout), w.maxWait
		b, begun := newBulkhead(cfg), time.Now()
		var calls, others sync.WaitGroup
		ctx, cancel := context.WithCancel(context.Background())
		defer others.Wait()
		defer cancel()
		if w.beside != nil {
			others.Go(func() { w.beside(ctx, b) })
		}
		var mu sync.Mutex
		var lastEnd time.Duration
		for i, at := range w.arrivals {
			time.Sleep(at - time.Since(begun))
			mu.Lock()
			if skip == nil || !skip(i, lastEnd) {
				lastEnd = -1
				calls.Go(func() {
					one := w.call(b, i, failure)
					mu.Lock()
					defer mu.Unlock()
					if lastEnd = time.Since(begun); i >= w.firstScoredOne {
						sum = score{sum.served + one.served, sum.reached + one.reached, sum.slotTime + one.slotTime}
					}
				})
			}
			mu.Unlock()
		}
		calls.Wait()
	})
	return sum
}

// call makes arrival i: one request, or several nested ones at once.
func (w *world) call(b *bulkhead.Bulkhead, i int, failure error) (s score) {
	ctx := context.Background()
	if w.deadline > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, w.deadline)
		defer cancel()
	}
	arrived, held := time.Now(), make([]time.Duration, w.legs)
	err := b.Do(ctx, func(ctx context.Context) error {
		s.reached++
		r, now := rand.New(rand.NewPCG(uint64(w.arrivals[i]), uint64(i))), w.arrivals[i]+time.Since(arrived)
		failingLeg := -1
		if r.Float64() < w.errorShare {
			failingLeg = r.IntN(w.legs)
		}
		if w.legs == 1 {
			return w.request(now, w.latency(r), failingLeg == 0, failure, &held[0])(ctx)
		}
		legs, ctx := errgroup.WithContext(ctx)
		for leg := range w.legs {
			request := w.request(now, w.latency(r), leg == failingLeg, failure, &held[leg])
			legs.Go(func() error {
				time.Sleep(time.Duration(leg * (1 + i%1000))) // so that the first leg borrows the slot, and no two race for one
				return b.Do(ctx, request)
			})
		}
		return legs.Wait()
	})
	for _, d := range held {
		s.slotTime += d
	}
	if err == nil {
		s.served++
	}
	return s
}

// request returns one request that reaches the dependency at now.
func (w *world) request(now, takes time.Duration, fails bool, failure error, held *time.Duration) func(context.Context) error {
	down := now >= w.downAt && now < w.upAt
	switch {
	case down && w.hangs:
		takes = cmp.Or(2*w.patience(), w.upAt-now) // with no timeout, only the restart ends it
	case down || fails && w.fastErrors:
		takes /= 100
	}
	return func(ctx context.Context) error {
		begun := time.Now()
		err := testenv.Taking(takes)(ctx)
		if *held = time.Since(begun); err == nil && (down || fails) {
			return failure
		}
		return err
	}
}

func (w *world) String() string {
	return fmt.Sprintf("rate=%.3g burst=%.2g mean=%.3gs sigma=%.2f errors=%.2f fast=%t legs=%d limit=%d timeout=%.3gs deadline=%.3gs wait=%.3gs hangs=%t warm=%t",
		w.rate, w.burst, w.mean.Seconds(), w.sigma, w.errorShare, w.fastErrors, w.legs, w.limit,
		w.timeout.Seconds(), w.deadline.Seconds(), w.maxWait.Seconds(), w.hangs, w.warm)
}

// checkWorlds wants a score of at least bar in 99 worlds of 100. A score of NaN
// leaves a world out. Each property has a number, so that it meets its own worlds.
func checkWorlds(t *testing.T, property uint64, bar float64, score func(*world) float64) {
	t.Parallel()
	count, maxRate := *worldCount, 300.0
	if count == 0 {
		if count, maxRate = 12, 10; testing.Short() {
			count = 1
		}
	}
	missed := 0
	for drawn, scored := uint64(0), 0; scored < count; drawn++ {
		w := drawWorld(rand.New(rand.NewPCG(*worldSeed, property<<32|drawn)), maxRate)
		s := score(w)
		if !math.IsNaN(s) {
			scored++
		}
		if s < bar {
			missed++
			t.Logf("world %d scores %.1f%%: %v", drawn, 100*s, w)
		}
	}
	if t.Logf("seed %d: %d of %d worlds score %.0f%% or more", *worldSeed, count-missed, count, 100*bar); missed > count/100 {
		t.Fail()
	}
}

// logUniform draws a number whose logarithm is uniform.
func logUniform(r *rand.Rand, low, high float64) float64 {
	return low * math.Pow(high/low, r.Float64())
}

func times(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
