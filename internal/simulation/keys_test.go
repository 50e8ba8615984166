package simulation

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
)

const mostVisits = 30_000 // a world with more costs too much, and is left out

// abuse returns the calls of one key that wants up to four times the pool. It
// sends a flood of ordinary calls, or calls that hang, steadily or in volleys.
func (w *world) abuse(from, to, hang time.Duration) (visits []visit) {
	const flood, volleys = 0, 1
	kind, slots := w.random.IntN(3), float64(w.limit)*logUniform(w.random, 1, 4)
	for at := from; at < to && len(visits) <= mostVisits; {
		v := visit{at: at, takes: hang, deadline: w.deadline, key: "abuser", fails: w.hangs}
		if kind == flood {
			v.takes = w.latency(w.random)
		}
		if kind == volleys {
			visits = append(visits, slices.Repeat([]visit{v}, int(slots))...)
			at += times(hang, logUniform(w.random, 1, 4))
		} else {
			visits = append(visits, v)
			at += times(v.takes, w.random.ExpFloat64()/slots)
		}
	}
	return visits
}

// The pool has two to four times the most that the others want at once, and no
// cap. Running calls are never preempted, so the first three hangs are not scored.
func TestOneKeyCannotHarmTheOthers(t *testing.T) {
	for i, tc := range []struct {
		name    string
		breaker *bulkhead.BreakerConfig
		how     sender
	}{
		{"no breaker", nil, withKey},
		{"default breaker", &bulkhead.BreakerConfig{}, withKey},
		{"nested requests", nil, nestedRequest},
	} {
		t.Run(tc.name, func(t *testing.T) {
			checkWorlds(t, 40+uint64(i), 0.98, func(w *world) float64 {
				hang := cmp.Or(w.patience(), 50*w.mean)
				from := w.extend(10*w.mean, 50)
				w.extend(3*hang, 100)
				w.extendScored(20*hang, 1000)
				if len(w.arrivals) > mostVisits {
					return math.NaN()
				}
				others := w.visits(int(logUniform(w.random, 1, 500)))
				w.limit = int(float64(mostAtOnce(others))*logUniform(w.random, 2, 4)) + 1
				abuse := w.abuse(from, others[len(others)-1].at, hang)
				if len(abuse) > mostVisits {
					return math.NaN()
				}
				cfg := w.config()
				cfg.PerKey, cfg.Breaker = bulkhead.MaxLimit, tc.breaker
				return replay(t, cfg, tc.how, others, abuse)[scored] / replay(t, cfg, tc.how, others)[scored]
			})
		})
	}
}

// Keys that ask for the same have nothing to be protected from, so sharing
// should keep next to no slots idle, however short they are.
func TestSharingCostsEqualKeysLittle(t *testing.T) {
	checkWorlds(t, 43, 0.95, func(w *world) float64 {
		w.extendScored(100*w.mean, 2000)
		w.limit = max(int(w.rate*w.mean.Seconds()*logUniform(w.random, 0.4, 2)), 2)
		visits, shared := w.visits(int(logUniform(w.random, 1, 500))), w.config()
		shared.PerKey = bulkhead.MaxLimit
		return replay(t, shared, withKey, visits)[scored] / replay(t, w.config(), withKey, visits)[scored]
	})
}

// 2,000 hosts get 400 calls a second, and 100 of them are dead or hung. The bad
// ones must be known within a minute and two timeouts.
func TestHealthyHostsAreServedAmongThousands(t *testing.T) {
	const hosts, badHosts, rate = 2000, 100, 400
	timeouts, rest := []time.Duration{30 * time.Second}, 30*time.Second
	if *worldCount > 0 {
		timeouts, rest = []time.Duration{time.Second, 3 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute}, 2*time.Minute
	} else if testing.Short() {
		t.Skip("takes a few seconds")
	}
	for _, timeout := range timeouts {
		for name, bad := range map[string]visit{"dead": {takes: time.Millisecond, fails: true}, "hung": {takes: time.Hour}} {
			t.Run(fmt.Sprint(name, ", timeout ", timeout), func(t *testing.T) {
				w := &world{random: rand.New(rand.NewPCG(*worldSeed, 44)), rate: rate, burst: 1, mean: 100 * time.Millisecond, sigma: 0.5}
				w.extend(time.Minute+2*timeout, 0)
				w.extendScored(rest, 0)
				visits, offered := w.visits(hosts-badHosts), 0.0
				for i := range visits {
					if n := w.random.IntN(hosts); n < badHosts {
						bad.at, bad.key = visits[i].at, fmt.Sprint("bad", n)
						visits[i] = bad
					} else if visits[i].tally == scored {
						offered++
					}
				}
				cfg := bulkhead.Config{Limit: 100, PerKey: 3, Timeout: timeout, Breaker: &bulkhead.BreakerConfig{}}
				served := replay(t, cfg, withKey, visits)[scored] / offered
				t.Logf("healthy hosts were served %.2f%%", 100*served)
				assert.GreaterOrEqual(t, served, 0.99)
			})
		}
	}
}
