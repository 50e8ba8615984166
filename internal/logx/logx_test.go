package logx

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

func TestPanicBecomesARecordAndAnErrorWithoutItsURL(t *testing.T) {
	var out strings.Builder
	err := New("dep", slog.New(slog.NewTextHandler(&out, nil))).RecoverAndLog(t.Context(), func() { panic("at https://u:secret@api.test/secret") })
	assert.EqualError(t, err, "bulkhead dep: panic: at api.test")
	assert.Contains(t, out.String(), `bulkhead=dep panic="at api.test"`)
}

func TestThrottleCountsWhatItHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle Throttle
		var events uint64
		var records []uint64
		for range 9 {
			events++
			if suppressed, ok := throttle.Pass(clock.Now(), func() uint64 { return events }); ok {
				records = append(records, suppressed)
			}
			time.Sleep(time.Second / 4)
		}
		assert.Equal(t, []uint64{0, 3, 3}, records)
	})
}
