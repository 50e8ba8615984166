package stats

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTotalsLastAndTheMinuteForgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Recorder
		var full SaturationTimer
		r.Init(&full, []Cause{PoolFull, Policy, NotOffered}, func() bool { return false })
		for _, outcome := range []Counter{Succeeded, Succeeded, TimedOut} {
			r.Count(Admitted)
			r.End(outcome, time.Second)
		}
		for reason := range 3 {
			r.Reject(reason)
		}
		full.Set(4)
		time.Sleep(900 * time.Millisecond)
		full.Set(0)
		m := r.LastMinute(Running{}, time.Second)
		assert.Equal(t, []int{5, 1, 3, 2}, []int{m.Offered, m.CrowdedOut, m.Ended, m.Succeeded})

		r.Tick()
		time.Sleep(2 * time.Minute)
		assert.Zero(t, r.LastMinute(Running{}, time.Second).Offered)
		var totals Totals
		r.Read(&totals)
		assert.Equal(t, []uint64{3, 2, 1, 3}, []uint64{totals.Counts[Admitted], totals.Counts[Succeeded], totals.Counts[TimedOut], r.Rejected()})
		assert.InDelta(t, 3, totals.LatencySeconds, 1e-9)
		assert.Equal(t, 900*time.Millisecond, totals.SaturatedTime)
		assert.Zero(t, totals.Saturation)
	})
}
