package arena

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// result is what one contestant did in one world.
type result struct {
	offered, served, rejected float64 // scored calls
	tiedUp                    float64 // the mean number of callers that were waiting or running
	peak                      int     // the most calls that ran at once
}

// play sends the world's calls through a contestant that has the given limit.
func (w *world) play(t *testing.T, c contestant, limit int) (r result) {
	synctest.Test(t, func(t *testing.T) {
		guard, serve, begun := c.start(t, w.brief(limit)), w.newServer(), time.Now()
		now := func() float64 { return time.Since(begun).Seconds() }
		var mu sync.Mutex
		running := 0
		count := func(change int) {
			mu.Lock()
			defer mu.Unlock()
			running += change
			r.peak = max(r.peak, running)
		}
		var callers sync.WaitGroup
		for _, call := range w.calls {
			time.Sleep(duration(call.at - now()))
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), duration(call.patience))
				defer cancel()
				sent := false
				err := guard(ctx, call.tenant, func(ctx context.Context) error {
					sent = true
					count(1)
					defer count(-1)
					return serve(ctx, now(), call)
				})
				mu.Lock()
				defer mu.Unlock()
				w.tally(&r, call, now(), sent, err)
			})
		}
		callers.Wait()
	})
	return r
}

func (w *world) tally(r *result, c call, ended float64, sent bool, err error) {
	r.tiedUp += max(min(ended, w.till)-max(c.at, w.from), 0) / (w.till - w.from)
	if c.unscored || ended < w.from || ended > w.till {
		return
	}
	r.offered++
	if !sent {
		r.rejected++
	} else if err == nil && ended-c.at <= c.patience {
		r.served++
	}
}

func (w *world) brief(limit int) brief {
	b := brief{limit: limit}
	for _, c := range w.calls {
		b.timeout = max(b.timeout, duration(c.patience))
		if !slices.Contains(b.tenants, c.tenant) {
			b.tenants = append(b.tenants, c.tenant)
		}
	}
	return b
}

// ideal returns the most calls that a fixed limit serves. The callers tied up are
// those of the lowest limit that comes within 2% of that, since a higher one may
// have paid for mere noise with a long queue. Where some tenants are not scored,
// the ideal is that the others are served in full.
func (w *world) ideal(t *testing.T) (served, tiedUp float64) {
	fixed := contestant{start: plainLimit}
	if w.sizeIsSet {
		r := w.play(t, fixed, int(w.limit))
		if slices.ContainsFunc(w.calls, func(c call) bool { return c.unscored }) {
			return r.offered, r.tiedUp
		}
		return r.served, r.tiedUp
	}
	var results []result
	for _, perWorker := range []float64{0.5, 0.75, 1, 1.125, 1.25, 1.5, 2, 3, 5, 10} {
		r := w.play(t, fixed, int(math.Round(perWorker*w.workers)))
		results, served = append(results, r), max(served, r.served)
		if r.rejected == 0 || r.served < 0.9*served {
			break // a higher limit would change nothing, or do more harm
		}
	}
	return served, results[slices.IndexFunc(results, func(r result) bool { return r.served >= 0.98*served })].tiedUp
}

// score is a contestant's mean in one scenario, against the ideal.
type score struct {
	served    float64 // in percent
	tiedUp    float64 // a ratio
	overLimit bool    // in some world, it ran more calls than the user's limit
}

// event is some scenarios, and the contestants that have the feature that they test.
type event struct {
	name        string
	scenarios   []scenario
	capacity    float64 // about how many calls a second the servers can answer
	contestants []contestant
}

// standings has an event's scores, by contestant and then by scenario.
type standings struct {
	event
	scores [][]score
}

// hold plays each scenario in the worlds of some seeds.
func (e event) hold(t *testing.T, firstSeed, seeds uint64) standings {
	s := standings{e, make([][]score, len(e.contestants))}
	for i := range s.scores {
		s.scores[i] = make([]score, len(e.scenarios))
	}
	t.Run(e.name, func(t *testing.T) {
		for column, scenario := range e.scenarios {
			t.Run(scenario.name, func(t *testing.T) {
				t.Parallel()
				for seed := range seeds {
					w := drawWorld(scenario, firstSeed+seed, e.capacity)
					served, tiedUp := w.ideal(t)
					for row, c := range e.contestants {
						r, mean := w.play(t, c, int(w.limit)), &s.scores[row][column]
						mean.served += 100 * r.served / served / float64(seeds)
						mean.tiedUp += r.tiedUp / tiedUp / float64(seeds)
						mean.overLimit = mean.overLimit || r.peak > int(w.limit)
					}
				}
			})
		}
	})
	return s
}
