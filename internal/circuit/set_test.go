package circuit

import (
	"iter"
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// rig is a Set with the default rules, on a pool where nothing else runs.
type rig struct{ Set }

func inRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig()) })
}

func newRig() *rig {
	r := new(rig)
	r.Init(&Rules{
		Enabled: true, Window: 10 * time.Second, SlowCall: time.Second, Cooldown: 5 * time.Second,
		FailureThreshold: 0.5, SaturationThreshold: 0.5, MinCalls: 10,
	}, Pool{
		FullTime: func(clock.Time) (time.Duration, float64) { return 0, 0 },
		Prompt:   func() uint64 { return 0 },
		Limit:    func() int { return 10 },
		Running:  func(clock.Time) iter.Seq[RunningCall] { return func(func(RunningCall) bool) {} },
	})
	return r
}

func (r *rig) admit(key string, req Request) (Pass, bool) {
	r.Advance(clock.Now())
	pass, _, ok := r.Admit(key, func() Request { return req }, clock.Now())
	return pass, ok
}

var live, deferredWork = Request{Patience: Unlimited}, Request{Deferred: true}

// call makes a call that ends at once, and reports whether it was admitted.
func (r *rig) call(key string, req Request, result Result) (Pass, bool) {
	pass, ok := r.admit(key, req)
	if ok {
		r.Record(pass, &Call{Result: result, Key: key, Deferred: req.Deferred, Start: clock.Now(), End: clock.Now()})
	}
	return pass, ok
}

func (r *rig) repeat(n int, key string, result Result) {
	for range n {
		r.call(key, live, result)
	}
}

func TestRedirectCountsOnlyIfItIsNotFollowed(t *testing.T) {
	for _, key := range []string{"", "host"} {
		for _, followed := range []bool{false, true} {
			inRig(t, func(t *testing.T, r *rig) {
				for range 10 {
					if pass, _ := r.call(key, live, Redirect); followed {
						r.Retract(pass, key)
					}
					r.call(key, live, Failure)
				}
				_, ok := r.admit(key, live)
				assert.Equal(t, !followed, ok)
			})
		}
	}
}

func TestTrialRedirectsCloseTheCircuitOnlyIfTheyAreNotFollowed(t *testing.T) {
	for followed, want := range map[bool]State{false: Closed, true: HalfOpen} {
		inRig(t, func(t *testing.T, r *rig) {
			rules := *r.rules.Load()
			rules.MinCalls = 2 // so that one success would do
			r.SetRules(&rules)
			r.repeat(10, "", Failure)
			time.Sleep(5 * time.Second)
			for range 10 {
				if pass, ok := r.call("", live, Redirect); ok && followed {
					r.Retract(pass, "")
				}
			}
			assert.Equal(t, want, r.State())
		})
	}
}

func TestDeferredWorkOpensTheCircuitOnlyForItself(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		for range 11 {
			require.Equal(t, Closed, r.State())
			time.Sleep(time.Second)
			r.call("", deferredWork, Doubtful)
		}
		_, ok := r.admit("", deferredWork)
		require.False(t, ok)
		r.repeat(10, "", NoSlot)
		for range 50 {
			_, ok = r.admit("", live)
			require.True(t, ok)
		}
		r.call("", live, Success)
		assert.Equal(t, Closed, r.State())
	})
}

func TestDeferredWorkDoesNotMakeUpTheNumberOfLiveFailures(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.repeat(9, "", Failure)
		time.Sleep(10 * time.Second)
		r.call("", deferredWork, Doubtful)
		_, forItems := r.admit("", deferredWork)
		_, first := r.admit("", live)
		_, second := r.admit("", live)
		assert.Equal(t, []bool{false, true, true}, []bool{forItems, first, second})
	})
}

func TestDeferredWorkLeavesTheRampToLiveCalls(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.repeat(10, "", Failure)
		time.Sleep(5 * time.Second)
		r.repeat(2, "", Success)
		_, first := r.admit("", deferredWork)
		_, second := r.admit("", deferredWork)
		_, third := r.admit("", live)
		assert.Equal(t, []bool{true, false, true}, []bool{first, second, third})
	})
}

func TestStreamThatFailsAfterItsAnswerIsNoSuccess(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.repeat(10, "", Failure)
		time.Sleep(5 * time.Second)
		for range 2 {
			pass, _ := r.admit("", live)
			r.Record(pass.TrialsOnly(), &Call{Result: Success})
			r.Record(pass, &Call{Result: Failure, Answered: true})
		}
		assert.Equal(t, Open, r.State())
	})
}

func TestFloodOfFailingKeysIsBoundedAndKeepsTheDeadOnes(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.repeat(10, "dead", Failure)
		for i := range 3 * MaxKeys {
			r.call(strconv.Itoa(i), live, Failure)
		}
		assert.Len(t, r.keys.byKey, MaxKeys)
		_, ok := r.admit("dead", live)
		assert.False(t, ok)

		time.Sleep(forgetAfter + time.Second)
		r.Tidy(clock.Now())
		assert.Nil(t, r.keys.byKey)
	})
}

func TestKeyLosesItsCircuitOnceItWorksAgain(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.call("good", live, Success)
		r.call("shaky", live, Failure)
		r.call("shaky", live, Success)
		require.Len(t, r.keys.byKey, 1)
		time.Sleep(11 * time.Second)
		r.call("shaky", live, Success)
		assert.Empty(t, r.keys.byKey)
	})
}

func TestChangesThatAStuckListenerMissesAreCounted(t *testing.T) {
	var q changeQueue
	for range maxPending + 7 {
		q.add(Change{})
	}
	var heard, lost, batches int
	for ; q.hasAny(); batches++ {
		q.deliver(func(c Change) { heard, lost = heard+1, lost+c.Dropped })
	}
	assert.Equal(t, []int{maxPending, 7, maxPending / maxBatch}, []int{heard, lost, batches})
}

func TestFullPoolDoesNotEndARoundThatHasHadASuccess(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.repeat(10, "", Failure)
		time.Sleep(5 * time.Second)
		r.repeat(1, "", Success)
		time.Sleep(time.Hour)
		r.repeat(20, "", NoSlot)
		assert.Equal(t, HalfOpen, r.State())
	})
}

func TestRampLastsUntilItHasRoomForTwiceTheLoad(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.repeat(10, "", Failure)
		time.Sleep(5 * time.Second)
		r.repeat(3, "", Success)
		var trials [4]Pass
		for i := range trials {
			trials[i], _ = r.admit("", live)
		}
		for _, pass := range trials {
			require.Equal(t, HalfOpen, r.State())
			r.Record(pass, &Call{Result: Success, Start: clock.Now(), End: clock.Now()})
		}
		assert.Equal(t, Closed, r.State())
	})
}

func TestSuccessesStillCountOnceTheirTotalHasWrappedAround(t *testing.T) {
	restarts := map[string]func(*rig){
		"a reset": (*rig).Reset,
		"a new window": func(r *rig) {
			rules := *r.rules.Load()
			rules.Window /= 2
			r.SetRules(&rules)
		},
	}
	for name, restart := range restarts {
		r := newRig() // in a bubble, the clock's jump backwards would clear the evidence too
		r.shared.successes.Store(math.MinInt32 + 1000)
		restart(r)
		r.call("", deferredWork, Doubtful)
		require.False(t, r.shared.isClean(), name)
		r.call("", live, Success)
		assert.True(t, r.shared.isClean(), name)
	}
}
