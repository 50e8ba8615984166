package simulation

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// overload sizes the pool for a third to one and a half times the slots that the
// visits want on average. It reports false if they would seldom fill even one.
func (w *world) overload(visits []visit) bool {
	slots := 0.0
	for _, v := range visits {
		slots += float64(v.takes) / float64(visits[len(visits)-1].at)
	}
	w.limit = max(int(slots*logUniform(w.random, 0.3, 1.5)), 1)
	return slots >= 0.5
}

// queueGain returns, for each tally, what a queue serves over what failing fast does.
func (w *world) queueGain(t *testing.T, visits []visit) map[string]float64 {
	w.maxWait = 0
	failFast := replay(t, w.config(), withKey, visits)
	w.maxWait = times(w.mean, logUniform(w.random, 0.1, 20))
	cfg := w.config()
	cfg.MaxQueue = 1000 * w.random.IntN(2) // the default, or long
	gain := replay(t, cfg, withKey, visits)
	for tally, served := range failFast {
		gain[tally] /= served
	}
	return gain
}

// Deadlines are as tight as 1.2 times the mean latency, where waiting hurts most.
func TestMaxWaitDoesNoHarm(t *testing.T) {
	checkWorlds(t, 45, 0.98, func(w *world) float64 {
		w.extendScored(30*w.mean, 3000)
		w.deadline = times(w.mean, logUniform(w.random, 1.2, 10))
		visits := w.visits(1)
		if !w.overload(visits) {
			return math.NaN()
		}
		return w.queueGain(t, visits)[scored]
	})
}

// Some calls are 5 to 200 times as quick as the others, with deadlines to match.
// A kind may have few calls served, so the bar leaves 5% to chance.
func TestMaxWaitHarmsNeitherQuickNorSlowCalls(t *testing.T) {
	checkWorlds(t, 46, 0.95, func(w *world) float64 {
		w.extend(10*w.mean, 500)
		w.extendScored(30*w.mean, 10_000)
		visits, share, factor := w.visits(1), logUniform(w.random, 0.2, 0.9), 1/logUniform(w.random, 5, 200)
		deadline := times(w.mean, factor*logUniform(w.random, 3, 50))
		for i := range visits {
			if v := &visits[i]; w.random.Float64() < share {
				if v.takes, v.deadline = times(v.takes, factor), deadline; v.tally == scored {
					v.tally = "quick"
				}
			}
		}
		if !w.overload(visits) {
			return math.NaN()
		}
		gain := w.queueGain(t, visits)
		return min(gain[scored], gain["quick"])
	})
}

// The quick calls could all wait for MaxWait and finish, if they were told from the slow ones.
func TestQuickCallsAreServedThoughTheirDeadlineIsNearThatOfSlowOnes(t *testing.T) {
	for _, quickDeadline := range []time.Duration{19 * time.Second, 26 * time.Second} {
		w := &world{random: rand.New(rand.NewPCG(1, 1)), rate: 5, burst: 1, mean: 10 * time.Second, sigma: 1, deadline: 32 * time.Second, limit: 20}
		w.extendScored(0, 5000)
		visits := w.visits(1)
		for i := 0; i < len(visits); i += 5 {
			visits[i].takes, visits[i].deadline, visits[i].tally = 500*time.Millisecond, quickDeadline, "quick"
		}
		failFast := replay(t, w.config(), withKey, visits)
		w.maxWait = 16 * time.Second
		assert.GreaterOrEqual(t, replay(t, w.config(), withKey, visits)["quick"], 0.95*failFast["quick"])
	}
}
