package stats

import (
	"math"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func stepsOf(r *Recorder) []Step {
	var p Past
	r.ReadPast(&p)
	return p.Steps
}

func TestHistoryPutsEachEventInItsStepWithNobodyWatching(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Recorder
		var full SaturationTimer
		blocked := false
		r.Init(&full, []Cause{PoolFull, NotOffered}, func() bool { return blocked })
		after := func(d time.Duration) { time.Sleep(d); r.Tick() }

		after(12 * time.Second)
		for _, outcome := range []Counter{Succeeded, Ignored, Failed, TimedOut, Panicked} {
			r.Count(Admitted)
			r.End(outcome, time.Second)
		}
		r.Count(WouldReject)
		full.Set(4)
		after(25 * time.Second)
		full.Set(0)
		blocked = true
		r.Reject(0)
		r.Reject(1)
		r.Count(AbandonedBodies)
		time.Sleep(6 * time.Second)

		const step = 10 * time.Second
		assert.Equal(t, []Step{
			{Length: step},
			{Length: step, FullTime: 8 * time.Second, Offered: 5, WouldReject: 1, Ended: 5, Succeeded: 1, Failed: 3, BusySeconds: 5},
			{Length: step, FullTime: step},
			{Length: step, FullTime: 7 * time.Second, Offered: 2, Rejected: 2, AbandonedBodies: 1, Blocked: true},
			{Length: 3 * time.Second, Blocked: true},
		}, stepsOf(&r))
	})
}

func TestHistoryKeepsFifteenMinutesAndSurvivesAWrappedCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Recorder
		r.Init(new(SaturationTimer), nil, func() bool { return false })
		r.counts[Admitted].Store(math.MaxUint32)
		time.Sleep(24*time.Hour + time.Second)
		r.Tick()
		r.Count(Admitted)
		total := func() (sum Step) {
			for _, s := range stepsOf(&r) {
				sum = sum.Plus(s)
			}
			return sum
		}
		time.Sleep(15 * time.Minute)
		assert.Equal(t, Step{Length: 15*time.Minute + time.Second, Offered: 1}, total())
		time.Sleep(10 * time.Second)
		assert.Zero(t, total().Offered)
	})
}

func TestHistoryFitsInFiveKiB(t *testing.T) {
	const sizeClass = 4864 // the allocator's largest under 5 KiB
	assert.LessOrEqual(t, (historySteps+1)*int(reflect.TypeFor[mark]().Size()), sizeClass)
}
