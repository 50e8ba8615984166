package window_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/window"
)

func TestRingKeepsTheTicksOfItsSpan(t *testing.T) {
	var ring window.Ring[clock.Time]
	ring.Init(30, 3, 100, 100)
	for _, step := range []struct {
		now  clock.Time
		due  bool
		want []clock.Time
	}{
		{109, false, []clock.Time{100}},
		{125, true, []clock.Time{100, 110, 120}},
		{130, true, []clock.Time{100, 110, 120, 130}},
		{131, false, []clock.Time{110, 120, 130}},
		{1e15 + 5, true, []clock.Time{1e15 - 20, 1e15 - 10, 1e15}},
		{-7, true, []clock.Time{-7}},
	} {
		assert.Equal(t, step.due, ring.Due(step.now), "at %d", step.now)
		ring.Advance(step.now, func(at clock.Time) clock.Time { return at })
		var got []clock.Time
		for at, sample := range ring.All(step.now) {
			assert.Equal(t, at, *sample)
			got = append(got, at)
		}
		assert.Equal(t, step.want, got)
		oldest, _ := ring.Oldest(step.now)
		assert.Equal(t, step.want[0], oldest)
	}
}
