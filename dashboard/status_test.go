package dashboard_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/dashboard"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

type figures struct {
	Ago        float64  `json:"seconds_ago"`
	Saturation float64  `json:"saturation"`
	Offered    float64  `json:"offered_per_second"`
	Rejected   float64  `json:"rejected_per_second"`
	Failed     *float64 `json:"failed_share"`
	Mean       *float64 `json:"mean_seconds"`
	Stuck      bool
}

type card struct {
	ID     string
	Status struct {
		Level, Text string
		Since       time.Time
		OrEarlier   bool `json:"or_earlier"`
	}
	Recent  figures
	History []figures
	Running json.RawMessage
}

// look is the first request to a new handler, so all that it shows was kept by b.
func look(t *testing.T, b *bulkhead.Bulkhead, query string) card {
	t.Helper()
	synctest.Wait()
	var report struct{ Bulkheads []card }
	require.NoError(t, json.Unmarshal(request(dashboard.Handler(b), http.MethodGet, "/?format=json"+query, "").Body.Bytes(), &report))
	return report.Bulkheads[0]
}

// statusOf reads as "bad: Failing 100%, 3m0s", with how long it has been so.
func statusOf(t *testing.T, b *bulkhead.Bulkhead) string {
	t.Helper()
	s := look(t, b, "").Status
	text := s.Level + ": " + s.Text
	switch {
	case s.OrEarlier:
		text += fmt.Sprint(", over ", time.Since(s.Since))
	case !s.Since.IsZero():
		text += fmt.Sprint(", ", time.Since(s.Since))
	}
	return text
}

// busy sends ten calls a second.
func busy(t *testing.T, b *bulkhead.Bulkhead, length time.Duration, fn func(context.Context) error) {
	const period = 100 * time.Millisecond
	exporttest.Send(t, b, int(length/period), period, fn)
}

var quick = testenv.Taking(40 * time.Millisecond)

// Each story begins after two healthy minutes.
func TestTheStatusSaysWhatIsWrongAndSinceWhen(t *testing.T) {
	type b = *bulkhead.Bulkhead
	const minute = time.Minute
	fill := func(t *testing.T, b b) { bulkheadtest.Saturate(t, b); busy(t, b, minute, quick) }
	// burst rejects one call, among the many of the last ten seconds.
	burst := func(t *testing.T, b b) {
		release := bulkheadtest.Saturate(t, b)
		_ = b.Do(t.Context(), exporttest.Succeed)
		release()
		busy(t, b, 10*time.Second, quick)
	}
	for _, tc := range []struct {
		name  string
		cfg   bulkhead.Config
		story func(*testing.T, b)
		want  string
	}{
		{name: "recovered", want: "ok: Healthy", story: func(t *testing.T, b b) {
			busy(t, b, minute, testenv.Taking(time.Second))
			busy(t, b, 20*time.Second, quick)
		}},
		{name: "healthy", story: func(*testing.T, b) {}, want: "ok: Healthy"},
		{name: "no more calls", story: func(*testing.T, b) { time.Sleep(minute) }, want: "idle: Idle"},
		{name: "failing", story: func(t *testing.T, b b) { busy(t, b, 3*minute, exporttest.Fail) }, want: "bad: Failing 100%, 3m0s"},
		{name: "failing for long", story: func(t *testing.T, b b) { busy(t, b, 20*minute, exporttest.Fail) }, want: "bad: Failing 100%, over 15m10s"},
		{name: "a lull in the trouble", want: "bad: Failing 100%, 2m20s", story: func(t *testing.T, b b) {
			busy(t, b, minute, exporttest.Fail)
			busy(t, b, 20*time.Second, quick)
			busy(t, b, minute, exporttest.Fail)
		}},
		{name: "a second incident", want: "bad: Failing 100%, 1m0s", story: func(t *testing.T, b b) {
			busy(t, b, minute, exporttest.Fail)
			busy(t, b, minute, quick)
			busy(t, b, minute, exporttest.Fail)
		}},
		{name: "slow", cfg: bulkhead.Config{Limit: 100}, want: "warn: Slow, 2m0s",
			story: func(t *testing.T, b b) { busy(t, b, 2*minute, testenv.Taking(time.Second)) }},
		{name: "hung, with slots to spare", cfg: bulkhead.Config{Limit: 1000}, want: "warn: Slow, 1m0s",
			story: func(t *testing.T, b b) { busy(t, b, minute, testenv.Taking(time.Hour)) }},
		{name: "between rare calls", story: func(t *testing.T, b b) { exporttest.Send(t, b, 4, 45*time.Second, quick) }, want: "ok: Healthy"},
		{name: "stuck", story: fill, want: "bad: Slow, rejecting 100%, 1m0s"},
		{name: "a rejection", story: burst, want: "warn: Rejecting <1%, 10s"},
		{name: "a critical rejection", cfg: bulkhead.Config{Critical: true}, story: burst, want: "bad: Rejecting <1%, 10s"},
		{name: "a dry run", cfg: bulkhead.Config{Critical: true, DryRun: true}, story: burst, want: "warn: Would reject <1%, 10s"},
		{name: "shut down", want: "bad: Shut down, 4m0s", story: func(t *testing.T, b b) {
			time.Sleep(minute)
			require.NoError(t, b.Shutdown(t.Context()))
			time.Sleep(4 * minute)
		}},
		{name: "forced open", want: "bad: Circuit forced open, 4m0s", story: func(_ *testing.T, b b) {
			time.Sleep(minute)
			b.ForceCircuitOpen()
			time.Sleep(4 * minute)
		}},
		{name: "disabled", want: "bad: Limit is 0, 1m0s", story: func(t *testing.T, b b) {
			require.NoError(t, b.SetLimit(0))
			time.Sleep(minute)
		}},
		{name: "no quota", want: "bad: No quota, 1m0s", story: func(t *testing.T, b b) {
			_, err := b.NewQuota(0)
			require.NoError(t, err)
			time.Sleep(minute)
			assert.Equal(t, "idle: Idle", statusOf(t, b), "a replica with no calls needs no share")
			busy(t, b, minute, quick)
		}},
		{name: "a failing key", cfg: bulkhead.Config{PerKey: 2, Breaker: &bulkhead.BreakerConfig{Cooldown: time.Hour}},
			want: "warn: Circuit open for 1 key", story: func(t *testing.T, b b) {
				for _, key := range []string{"a", "b", "c"} {
					require.NoError(t, b.Do(b.WithKey(t.Context(), key), exporttest.Succeed))
				}
				for range 20 {
					_ = b.Do(b.WithKey(t.Context(), "d"), exporttest.Fail)
				}
				busy(t, b, minute, quick)
			}},
		{name: "overdue", cfg: bulkhead.Config{Timeout: time.Second}, want: "bad: 3 calls overdue, 59m59s", story: func(t *testing.T, b b) {
			for range 3 {
				exporttest.Hold(t.Context(), t, b)
			}
			time.Sleep(time.Hour)
		}},
		{name: "about to return from a timeout", cfg: bulkhead.Config{Timeout: 50 * time.Millisecond}, want: "ok: Healthy", story: func(t *testing.T, b b) {
			exporttest.Hold(t.Context(), t, b)
			time.Sleep(60 * time.Millisecond)
		}},
	} {
		testenv.InBubble(t, tc.name, func(t *testing.T) {
			cfg := tc.cfg
			cfg.Name, cfg.Limit, cfg.Timeout = "kyc", cmp.Or(cfg.Limit, 4), cmp.Or(cfg.Timeout, 5*minute)
			b := bulkhead.MustNew(cfg)
			busy(t, b, 2*minute, quick)
			tc.story(t, b)
			assert.Equal(t, tc.want, statusOf(t, b))
		})
	}
}

func TestARareCallThatFailsIsNeverHealthyBetweenCalls(t *testing.T) {
	for _, period := range []time.Duration{15 * time.Second, 5 * time.Minute} {
		testenv.InBubble(t, period.String(), func(t *testing.T) {
			b, began := exporttest.Named("kyc"), time.Now()
			for range 3 {
				require.Error(t, b.Do(t.Context(), exporttest.Fail))
				for range period / time.Second {
					time.Sleep(time.Second)
					require.Equal(t, fmt.Sprint("bad: Failing 100%, ", time.Since(began)), statusOf(t, b))
				}
			}
			exporttest.Send(t, b, 5, period, quick)
			assert.Less(t, *look(t, b, "").Recent.Failed, 0.01, "and it is believed when it recovers")
		})
	}
}

func TestHistoryShowsAnIncidentThatNobodyWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := exporttest.Named("kyc")
		time.Sleep(time.Hour)
		busy(t, b, time.Minute, quick)
		release := bulkheadtest.Saturate(t, b)
		busy(t, b, time.Minute, quick)
		release()
		time.Sleep(3*time.Minute + 2*time.Second)

		assert.Empty(t, look(t, b, "&history=other").History)
		history := look(t, b, "&history=other&history="+look(t, b, "").ID).History
		assert.Equal(t, history, look(t, b, "&history=all").History)
		require.Len(t, history, 91)
		byAge := map[float64]figures{}
		for _, point := range history {
			byAge[point.Ago] = point
		}
		assert.Equal(t, figures{Ago: 892}, history[0])
		assert.InDelta(t, 0.04, *byAge[242].Mean, 1e-9)
		assert.Equal(t, figures{Ago: 222, Saturation: 1, Offered: 10, Rejected: 10}, byAge[222])
		assert.Equal(t, figures{}, history[90])
	})
}

func TestStuckCallsAreListedOldestFirstWithoutTheirKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 20, PerKey: 10, Timeout: bulkhead.NoTimeout})
		ctx := b.WithKey(t.Context(), "a-secret")
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/a-secret?token=a-secret", nil)
		require.NoError(t, err)
		resp, err := server.Client(b).Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		for range 6 {
			busy(t, b, 500*time.Millisecond, quick)
			exporttest.Hold(b.WithPriority(ctx, bulkhead.Urgent), t, b)
		}
		assert.False(t, look(t, b, "").Recent.Stuck, "it is too soon to say")

		busy(t, b, time.Minute, quick)
		c := look(t, b, "")
		assert.True(t, c.Recent.Stuck)
		assert.JSONEq(t, fmt.Sprintf(`[{"age_seconds": 63, "priority": "normal", "method": "GET", "host": %q},
			{"age_seconds": 62.5, "priority": "urgent"}, {"age_seconds": 62, "priority": "urgent"},
			{"age_seconds": 61.5, "priority": "urgent"}, {"age_seconds": 61, "priority": "urgent"}]`, req.URL.Host), string(c.Running))
		assert.NotContains(t, request(dashboard.Handler(b), http.MethodGet, "/?format=json&history=all", "").Body.String(), "secret")
	})
}

func TestCallsThatAlwaysTakeLongAreNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := exporttest.Named("reports")
		exporttest.Send(t, b, 40, 15*time.Second, testenv.Taking(40*time.Second))
		c := look(t, b, "")
		assert.False(t, c.Recent.Stuck)
		assert.Empty(t, c.Running)
	})
}
