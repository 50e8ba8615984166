package bulkhead_test

import (
	"context"
	"fmt"
	"net/http"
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

func TestRunningListsTheCallsOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 100})
		assert.Empty(t, b.Running())
		first := b.WithKey(b.WithPriority(t.Context(), bulkhead.Background), "tenant")
		holdWith(holdWith(first, t, b, 1)[0].Context(), t, b, 1) // a nested call holds no slot of its own
		time.Sleep(time.Second)
		release(hold(t, b, 99)[:50])
		time.Sleep(time.Second)
		calls := b.Running()
		require.Len(t, calls, 50)
		assert.Equal(t, bulkhead.RunningCall{Context: first, Age: 2 * time.Second, Priority: bulkhead.Background, Key: "tenant"}, calls[0])
		assert.Equal(t, []time.Duration{time.Second, 2 * time.Second}, []time.Duration{calls[49].Age, b.Stats().Oldest})
	})
}

func TestRunningNamesTheRequestOfACall(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	client := bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: func(*http.Transport) http.RoundTripper { return cannedTransport{} }})
	for _, outer := range []int{0, 1} {
		ctx := t.Context()
		for _, p := range hold(t, b, outer) {
			ctx = p.Context()
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://dep.test/secret", nil)
		require.NoError(t, err)
		resp, err := client.Do(req)
		require.NoError(t, err)
		calls := b.Running()
		require.Len(t, calls, 1)
		assert.Equal(t, []string{"PUT", "dep.test"}, []string{calls[0].Method, calls[0].Host})
		require.NoError(t, resp.Body.Close())
	}
}

func TestOverdueCallIsCountedAndLoggedOnce(t *testing.T) {
	for name, notice := range map[string]func(*bulkhead.Bulkhead){
		"by the next call": func(b *bulkhead.Bulkhead) { _ = b.Do(context.Background(), succeed) },
		"by Stats":         func(b *bulkhead.Bulkhead) { b.Stats() },
		"by Running":       func(b *bulkhead.Bulkhead) { b.Running() },
	} {
		inBubble(t, name, func(t *testing.T) {
			var logs logRecorder
			b := newBulkhead(t, bulkhead.Config{Limit: 2, Timeout: time.Second, Logger: logs.logger()})
			held := holdWith(b.WithKey(context.WithValue(t.Context(), requestIDKey{}, "r1"), "secret"), t, b, 1)
			time.Sleep(time.Second + time.Millisecond)
			notice(b)
			require.Empty(t, logs.all(), "it may be about to return")
			for range 3 {
				time.Sleep(time.Hour)
				notice(b)
				require.Len(t, logs.all(), 1)
			}
			assert.Equal(t, map[string]string{"bulkhead": "dep", "age": "1h0m1.001s"}, logs.all()[0].attrs)
			assert.Equal(t, "r1", logs.all()[0].ctx.Value(requestIDKey{}))
			assert.Equal(t, 1, b.Stats().Overdue)
			release(held)
			assert.Zero(t, b.Stats().Overdue)
		})
	}
}

func ExampleBulkhead_Running() {
	db := bulkhead.MustNew(bulkhead.Config{Name: "db", Limit: 10, Timeout: time.Minute})
	defer occupy(db.WithKey(context.Background(), "nightly-report"), db)()
	for _, call := range db.Running() {
		fmt.Println(call.Key, call.Age < time.Minute)
	}
	// Output: nightly-report true
}
