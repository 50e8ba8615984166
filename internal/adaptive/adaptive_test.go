package adaptive

import (
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const minute = time.Minute

var (
	healthy  = steady(100 * ms)
	refusing = always(Overloaded, ms)
	hanging  = always(Overloaded, 2*time.Second)
)

// eachSeed gives test a pool of 100 slots that has seen light, healthy traffic.
func eachSeed(t *testing.T, test func(*testing.T, *pool)) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, newPool(seed, 100).run(50, 20*time.Second, healthy)) })
	}
}

func TestQueueIsCutAwayAndSlotsComeBack(t *testing.T) {
	eachSeed(t, func(t *testing.T, p *pool) {
		p.run(250, 10*time.Second, crowded(1)).run(250, minute, crowded(1))
		assert.Greater(t, p.served, 0.95*6000)
		assert.Less(t, p.highest, 30)
		assert.Equal(t, 100, p.run(50, 30*time.Second, healthy).Limit())
	})
}

func TestQueueThatWasLearnedAsUsualIsFound(t *testing.T) {
	for seed := range uint64(10) {
		p := newPool(seed, 60)
		for range 60 {
			p.offer(steady(3600 * ms)) // as if they had all met one another
		}
		p.run(250, 6*minute, crowded(2))
		assert.Greater(t, p.run(250, minute, crowded(2)).served, 0.8*6000, "seed %d", seed)
	}
}

func TestDependencyThatIsSlowForItsOwnReasonsKeepsItsSlots(t *testing.T) {
	eachSeed(t, func(t *testing.T, p *pool) {
		assert.Equal(t, 100, p.run(50, minute, steady(time.Second)).lowest, "while it keeps up, there is not even a trial")
		assert.Greater(t, p.run(50, 10*minute, steady(4*time.Second)).served, 0.96*25*600)
	})
}

func TestOverloadsThatLoadDoesNotCauseCostFewCalls(t *testing.T) {
	for _, share := range []float64{0.05, 0.25, 0.6} {
		eachSeed(t, func(t *testing.T, p *pool) {
			p.run(200, 5*minute, healthy.except(share, refusing))
			assert.Greater(t, p.served+p.overloaded, 0.98*p.offered, "at %v", share)
			assert.Equal(t, 100, p.Limit())
		})
	}
}

func TestCapOnConcurrentCallsIsFound(t *testing.T) {
	capped := func(p *pool, running int) Sample {
		if running > 10 {
			return always(Overloaded, time.Microsecond)(p, running)
		}
		return healthy(p, running)
	}
	eachSeed(t, func(t *testing.T, p *pool) {
		p.run(250, 2*minute, capped)
		assert.Greater(t, p.served, 0.9*12000)
		assert.Less(t, p.overloaded, 0.1*p.offered)
	})
}

func TestOutageTakesTheLimitToTheFloorAndSuccessesWinItBack(t *testing.T) {
	for _, down := range []server{hanging, refusing, always(Abandoned, time.Second)} {
		eachSeed(t, func(t *testing.T, p *pool) {
			p.run(50, 40*time.Second, down)
			assert.Equal(t, 1, p.run(50, minute, down).highest)
			p.run(50, 3*time.Second, healthy).run(50, 5*time.Second, healthy)
			assert.Greater(t, p.served, 0.9*p.offered)
		})
	}
}

func TestImpatientCallersLowerNothing(t *testing.T) {
	eachSeed(t, func(t *testing.T, p *pool) { assert.Equal(t, 100, p.run(50, minute, always(Abandoned, 20*ms)).lowest) })
}

func TestStrayTimeoutsAmongPlainFailuresAreNoCollapse(t *testing.T) {
	eachSeed(t, func(t *testing.T, p *pool) {
		assert.Equal(t, 100, p.run(500, minute, always(Unknown, ms).except(0.005, refusing)).lowest)
	})
}

func TestTimeoutsAtTheEndOfABurstAreNoCollapse(t *testing.T) {
	p := newPool(1, 300)
	for range 20 {
		for range 200 {
			p.offer(healthy.except(0.1, hanging))
			p.pass(time.Microsecond)
		}
		p.pass(minute)
	}
	assert.Equal(t, 300, p.lowest)
}

func TestCallsThatNeverEndDoNotStallIt(t *testing.T) {
	p := newPool(1, 100).run(50, 20*time.Second, healthy)
	for range 20 {
		p.offer(always(Succeeded, time.Hour))
	}
	p.run(50, minute, healthy)
	assert.Less(t, len(p.rounds.queue), 5)
	assert.Less(t, p.run(50, minute, refusing).Limit(), 20)
}

func TestRoundIncludesItsSlowestCalls(t *testing.T) {
	p := newPool(1, 100)
	p.offer(hanging)
	for range roundCalls - 1 {
		p.offer(always(Succeeded, ms))
	}
	p.pass(minute)
	assert.InDelta(t, 1.0/roundCalls, p.usual.overloaded(), 1e-9)
}

func TestUsualCostIsLearnedBeforeThePoolFills(t *testing.T) {
	p := newPool(1, 100).run(1000, 2*time.Second, crowded(1))
	assert.Less(t, p.usual.meanLoad(), float64(roundCalls))
}

// roundOf returns a second of calls that take a second, at a load of 40.
func roundOf(successes, overloads float64, full bool) *round {
	return &round{tally: tally{successes: successes, overloads: overloads, load: 40 * successes, seconds: 1}, peak: 40, full: full}
}

func TestLimitCreepsBackTowardALoadThatWasRefused(t *testing.T) {
	p := newPool(1, 100)
	var limits []int
	for _, overloads := range []float64{0, 50, 0, 0, 0, 10} {
		p.judge(roundOf(100-overloads, overloads, true), 0)
		limits = append(limits, p.Limit())
	}
	assert.Equal(t, []int{100, 38, 40, 42, 44, 44}, limits)
}

func TestNewRefusalsAreNotLearnedAsUsual(t *testing.T) {
	p := newPool(1, 100)
	p.judge(roundOf(100, 0, false), 0)
	p.judge(roundOf(75, 25, false), 0)
	assert.Zero(t, p.usual.overloads)
}

func TestOutageFromTheFirstCallOn(t *testing.T) {
	for _, down := range []server{hanging, always(Abandoned, time.Second)} {
		p := newPool(1, 100)
		assert.Equal(t, 1, p.run(50, 3*minute, down).Limit())
		assert.Equal(t, 100, p.run(50, 5*time.Second, healthy).Limit())
	}
}

func TestLimitUnderAFanOutDoublesAfterOneRound(t *testing.T) {
	p := newPool(1, 100)
	p.RestartAt(1)
	for range roundCalls + 1 {
		p.offer(always(Unknown, ms))
		p.pass(time.Second)
	}
	assert.Equal(t, 2, p.Limit())
}

func TestKeyStandsOutOnlyIfFarWorseThanTheRest(t *testing.T) {
	standsOut := func(own, others float64) bool {
		k := recentKeys{{key: "own", overloaded: own}, {key: "other", overloaded: others}}
		return k.standsOut("own", true, false, 0)
	}
	assert.False(t, standsOut(keyWeight, 0), "one bad call")
	assert.False(t, standsOut(0.6, 0.3))
	assert.True(t, standsOut(0.8, 0.3))
}

func TestClockMayGoBack(t *testing.T) {
	eachSeed(t, func(t *testing.T, p *pool) {
		p.pass(time.Hour)
		p.now = clock.Time(math.MinInt64 / 2)
		assert.Equal(t, 1, p.run(50, minute, refusing).Limit())
	})
}

func TestKeys(t *testing.T) {
	oneOf := func(n int) func(*pool) string { return func(p *pool) string { return strconv.Itoa(p.random.IntN(n)) } }
	bad := func(*pool) string { return "bad" }
	troubles := map[string]server{
		"refuses": refusing, "hangs": hanging, "is slow": steady(3 * time.Second), "refuses half": healthy.except(0.5, refusing),
	}
	for name, trouble := range troubles {
		for _, others := range []int{1, 100} {
			t.Run(fmt.Sprint("one that ", name, " beside ", others, " lowers nothing"), func(t *testing.T) {
				good := healthy.forKey(oneOf(others))
				p := newPool(1, 100).run(50, 20*time.Second, good.except(0.5, healthy.forKey(bad)))
				assert.Equal(t, 100, p.run(120, 30*time.Second, good.except(0.9, trouble.forKey(bad))).lowest)
			})
		}
	}
	t.Run("trouble that they share counts", func(t *testing.T) {
		p := newPool(1, 100).run(50, 20*time.Second, healthy.forKey(oneOf(1000)))
		assert.Less(t, p.run(250, minute, crowded(1).forKey(oneOf(1000))).Limit(), 30)
		assert.Len(t, p.keys, keysRemembered)
	})
	t.Run("one that has been alone for long counts", func(t *testing.T) {
		p := newPool(1, 100).run(50, 20*time.Second, healthy.forKey(oneOf(5)))
		require.Equal(t, 100, p.run(5, keyMemory-minute, refusing.forKey(bad)).lowest)
		assert.Equal(t, 1, p.run(5, 3*minute, refusing.forKey(bad)).Limit())
	})
}

func BenchmarkCall(b *testing.B) {
	var c Controller
	c.Reset(1, 100)
	for now := clock.Time(0); b.Loop(); now += clock.Time(ms) {
		c.End(c.Begin(now, false), Sample{Outcome: Succeeded, Start: now, Latency: ms}, now)
	}
}
