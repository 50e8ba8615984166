package histogram_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/histogram"
)

func TestBoundsAreInclusive(t *testing.T) {
	bounds, _ := new(histogram.Counts).Coarse()
	bucket := func(d time.Duration) int {
		var h histogram.Histogram
		h.Observe(d)
		fine, _ := h.Read()
		_, counts := fine.Coarse()
		return slices.Index(counts[:], 1)
	}
	assert.Equal(t, []time.Duration{100 * time.Microsecond, 100 * time.Second}, []time.Duration{bounds[0], bounds[len(bounds)-1]})
	for i, bound := range bounds {
		assert.Equal(t, []int{i, i + 1}, []int{bucket(bound), bucket(bound + 1)}, bound)
	}
	assert.Equal(t, []int{0, len(bounds)}, []int{bucket(0), bucket(math.MaxInt64)})
}

func TestQuantileOfRecentObservations(t *testing.T) {
	var h histogram.Histogram
	h.Observe(time.Hour)
	before, _ := h.Read()
	for ms := range time.Duration(1000) {
		h.Observe(ms * time.Millisecond)
	}
	after, _ := h.Read()
	recent := after.Since(&before)
	assert.InEpsilon(t, 990*time.Millisecond, recent.Quantile(0.99), 0.01)
	assert.Equal(t, 100*time.Second, before.Quantile(0.99))
	assert.Zero(t, new(histogram.Counts).Quantile(0.99))
}

func TestSumOutlastsADuration(t *testing.T) {
	var h histogram.Histogram
	var seconds float64
	for range 3 {
		h.Observe(math.MaxInt64)
		_, seconds = h.Read()
	}
	assert.InEpsilon(t, 3*time.Duration(math.MaxInt64).Seconds(), seconds, 1e-9)
}

func TestBatchGivesWhatObserveWould(t *testing.T) {
	var batch histogram.Batch
	var batched, direct histogram.Histogram
	var taken uint64
	observe := func(d time.Duration) bool {
		direct.Observe(d)
		ok := batch.TryObserve(d)
		if ok {
			taken++
		} else {
			batched.Observe(d)
		}
		return ok
	}
	for d := time.Duration(1); d < time.Minute; d += d/7 + 1 {
		assert.True(t, observe(d))
	}
	assert.Equal(t, []bool{false, true, false}, []bool{observe(2 * time.Hour), observe(time.Hour), observe(time.Hour)}, "the sum is full")
	last := true
	for range 1 << 22 {
		last = observe(1)
	}
	assert.False(t, last, "the count is full")

	assert.Equal(t, taken, batch.MoveTo(&batched))
	assert.Zero(t, batch.MoveTo(&batched))
	counts, seconds := batched.Read()
	wantCounts, wantSeconds := direct.Read()
	assert.Equal(t, wantCounts, counts)
	assert.InDelta(t, wantSeconds, seconds, 1e-10)
}
