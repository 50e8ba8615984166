package bulkhead_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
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

func TestRejectionLog(t *testing.T) {
	reject := func(ctx context.Context, t *testing.T, b *bulkhead.Bulkhead, n int) {
		for range n {
			rejection(t, b.Do(ctx, succeed))
		}
	}
	inBubble(t, "the first, then one a second with the suppressed count", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Logger: logs.logger()})
		hold(t, b, 1)
		reject(t.Context(), t, b, 50)
		time.Sleep(999 * time.Millisecond)
		reject(t.Context(), t, b, 50)
		require.Len(t, logs.all(), 1)
		time.Sleep(time.Millisecond)
		reject(t.Context(), t, b, 1)
		require.Len(t, logs.all(), 2)
		assert.Equal(t, slog.LevelWarn, logs.all()[0].level)
		assert.Equal(t, map[string]string{"bulkhead": "dep", "reason": "full", "limit": "1"}, logs.all()[0].attrs)
		assert.Equal(t, "99", logs.all()[1].attrs["suppressed"])
	})
	inBubble(t, "each one when critical, with the caller's context", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Critical: true, Logger: logs.logger()})
		hold(t, b, 1)
		reject(context.WithValue(t.Context(), requestIDKey{}, "r1"), t, b, 50)
		require.Len(t, logs.all(), 50)
		assert.Equal(t, slog.LevelError, logs.all()[49].level)
		assert.Equal(t, "r1", logs.all()[49].ctx.Value(requestIDKey{}))
	})
	t.Run("the default logger is looked up each time", func(t *testing.T) {
		b := bulkhead.MustNew(bulkhead.Config{Name: "dep", Limit: 1, Timeout: time.Minute})
		var logs logRecorder
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(logs.logger())
		hold(t, b, 1)
		reject(t.Context(), t, b, 1)
		assert.Len(t, logs.all(), 1)
	})
	t.Run("a clock that goes backwards does not silence it", func(t *testing.T) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Logger: logs.logger()})
		require.NoError(t, b.SetLimit(0))
		reject(t.Context(), t, b, 1)
		synctest.Test(t, func(t *testing.T) { reject(t.Context(), t, b, 1) })
		assert.Len(t, logs.all(), 2)
	})
}

func TestLoggedErrorsHoldNoPathQueryOrCredential(t *testing.T) {
	urlError := func(u string) error { return &url.Error{Op: "Get", URL: u, Err: errBoom} }
	for want, err := range map[string]error{
		"Get api.test: boom":                urlError("https://user:secret@api.test/secret?token=secret"),
		"notify: Get api.test:8443: boom":   fmt.Errorf("notify: %s", urlError(`https://api.test:8443/?q=a "secret" b`).Error()),
		"Get [redacted]: boom":              urlError("/secret?token=secret"),
		"cannot reach db.test after 3 runs": fmt.Errorf("cannot reach %s after 3 runs", "postgres://u:secret@db.test/secret"),
		`no user "ann"`:                     fmt.Errorf("no user %q", "ann"),
	} {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Limit: 2, Logger: logs.logger()})
		require.NoError(t, b.Go(t.Context(), func(context.Context) error { return err }))
		require.NoError(t, b.Go(t.Context(), func(context.Context) error { panic(err) }))
		require.NoError(t, b.Shutdown(t.Context()))
		require.Len(t, logs.all(), 2)
		for _, record := range logs.all() {
			assert.Equal(t, want, record.attrs["error"]+record.attrs["panic"])
		}
	}
}
