package bulkhead_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestSaturationBetweenTwoScrapesIsSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2})
		hold(t, b, 1)
		time.Sleep(100 * time.Second)
		assert.Zero(t, b.Stats().SaturatedTime, "half full is not full")

		last := hold(t, b, 1)
		rejection(t, b.Do(t.Context(), succeed))
		time.Sleep(15 * time.Second)
		release(last)
		time.Sleep(30 * time.Second)
		s := b.Stats()
		assert.Equal(t, 15*time.Second, s.SaturatedTime)
		assert.InDelta(t, 0.25, s.Saturation, 1e-9)
		assert.EqualValues(t, 1, s.RejectedBy[bulkhead.ReasonFull])

		time.Sleep(24 * time.Second)
		assert.InDelta(t, 0.1, b.Stats().Saturation, 1e-9)
		time.Sleep(6 * time.Second)
		assert.Zero(t, b.Stats().Saturation)

		hold(t, b, 1)
		time.Sleep(time.Hour)
		s = b.Stats()
		assert.Equal(t, time.Hour+15*time.Second, s.SaturatedTime, "saturation that still lasts is counted")
		assert.InDelta(t, 1, s.Saturation, 1e-9)
	})
}

func TestSaturatedTimeSurvivesAClockThatGoesBackwards(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Timeout: bulkhead.NoTimeout})
	hold(t, b, 1)
	var seen []time.Duration
	for _, d := range []time.Duration{time.Minute, time.Second} {
		synctest.Test(t, func(*testing.T) {
			seen = append(seen, b.Stats().SaturatedTime)
			time.Sleep(d)
			seen = append(seen, b.Stats().SaturatedTime)
		})
	}
	assert.Equal(t, []time.Duration{0, time.Minute, time.Minute, time.Minute + time.Second}, seen)
}

func TestHistogramsHoldLatencyAndWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Second})
		start(t.Context(), b, taking(200*time.Millisecond))
		require.NoError(t, b.Do(t.Context(), taking(3*time.Second)))
		in := func(h bulkhead.Histogram, bound time.Duration) uint64 {
			return h.Counts[slices.Index(h.Bounds[:], bound)]
		}
		s := b.Stats()
		assert.Equal(t, []uint64{2, 1, 1}, []uint64{s.Latency.Count, in(s.Latency, 250*time.Millisecond), in(s.Latency, 5*time.Second)})
		assert.InDelta(t, 3.2, s.Latency.Sum, 1e-9)
		assert.Equal(t, []uint64{1, 1}, []uint64{s.Wait.Count, in(s.Wait, 250*time.Millisecond)})
		assert.InDelta(t, 0.2, s.Wait.Sum, 1e-9)
	})
}
