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
