package simulation

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// everyMinute has use called with the advice, beside the world's calls.
func (w *world) everyMinute(use func(*bulkhead.Bulkhead, bulkhead.Advice)) {
	w.beside = func(ctx context.Context, b *bulkhead.Bulkhead) {
		for testenv.Taking(time.Minute)(ctx) == nil {
			use(b, b.Advise())
		}
	}
}

// The traffic drifts by up to a quarter a minute, between half and twice its first rate.
func TestFollowingAdviceServesWhatASufficientLimitDoes(t *testing.T) {
	checkWorlds(t, 23, 0.995, func(w *world) float64 {
		w.limit = 10_000
		first := w.rate
		for range 20 {
			w.extend(time.Minute, 0)
			w.rate = min(max(w.rate*logUniform(w.random, 0.8, 1.25), first/2), 2*first)
		}
		alone, lowest := w.play(t, bulkhead.Config{}, errBoom, nil), w.limit
		w.everyMinute(func(b *bulkhead.Bulkhead, a bulkhead.Advice) {
			assert.NoError(t, b.SetLimit(a.Limit))
			lowest = min(lowest, a.Limit)
		})
		followed := w.play(t, bulkhead.Config{}, errBoom, nil)
		if lowest == w.limit {
			return math.NaN() // too few calls succeed for any advice
		}
		return followed.served / alone.served
	})
}

// The score is the share of minutes in which a dependency that never changes is not called slow.
func TestSteadyLatencyIsNotCalledSlow(t *testing.T) {
	checkWorlds(t, 24, 0.85, func(w *world) float64 {
		w.timeout, w.deadline, w.errorShare = 0, 0, 0
		w.sigma *= 1.5
		w.extend(30*time.Minute, 0)
		var minutes, slow float64
		w.everyMinute(func(_ *bulkhead.Bulkhead, a bulkhead.Advice) {
			if minutes+1 > w.arrivals[len(w.arrivals)-1].Minutes() {
				return // the traffic has ended, and the only calls left are the slowest
			}
			if minutes++; a.Verdict == bulkhead.VerdictDependencySlow {
				slow++
			}
		})
		w.play(t, bulkhead.Config{}, errBoom, nil)
		return 1 - slow/minutes
	})
}

// The pool is too small, so any sound minute calls for a raise. Calls of 4 s then hang.
func TestNoRaiseIsAdvisedOnceCallsBeginToHang(t *testing.T) {
	for _, healthyFor := range []time.Duration{20 * time.Second, 2 * time.Minute} {
		testenv.InBubble(t, fmt.Sprint("after ", healthyFor), func(t *testing.T) {
			b := newBulkhead(bulkhead.Config{Limit: 10, Timeout: time.Minute})
			send := func(takes, d time.Duration) {
				for range d / (200 * time.Millisecond) {
					_ = b.Go(t.Context(), testenv.Taking(takes))
					time.Sleep(200 * time.Millisecond)
				}
			}
			send(4*time.Second, healthyFor)
			assert.Equal(t, 20, b.Advise().Limit, b.Advise().Why)
			send(time.Hour, 12*time.Second)
			for range 30 {
				assert.Equal(t, 10, b.Advise().Limit, b.Advise().Why)
				send(time.Hour, time.Second)
			}
			assert.Equal(t, bulkhead.VerdictDependencySlow, b.Advise().Verdict, b.Advise().Why)
			assert.NoError(t, b.Shutdown(t.Context()))
		})
	}
}
