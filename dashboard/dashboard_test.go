package dashboard_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/dashboard"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

func named(name string) *bulkhead.Bulkhead {
	return bulkhead.MustNew(bulkhead.Config{Name: name, Limit: 10, Timeout: bulkhead.NoTimeout})
}

func request(h http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

func entries(t *testing.T, h http.Handler) []map[string]json.RawMessage {
	t.Helper()
	var report struct{ Bulkheads []map[string]json.RawMessage }
	require.NoError(t, json.Unmarshal(request(h, http.MethodGet, "/?format=json", "").Body.Bytes(), &report))
	return report.Bulkheads
}

func TestTheRequestChoosesTheForm(t *testing.T) {
	const html, json, text = "text/html; charset=utf-8", "application/json", "text/plain; charset=utf-8"
	for _, tc := range []struct {
		method, target, accept string
		status                 int
		contentType, body      string
	}{
		{"GET", "/", "", 200, html, "<!doctype html>"},
		{"GET", "/any/depth/", "text/html,application/json;q=0.9", 200, html, "<!doctype html>"},
		{"HEAD", "/", "*/*", 200, html, ""},
		{"GET", "/debug/bulkheads?token=1&format=json", "text/html", 200, json, `"name":"kyc"`},
		{"GET", "/", "application/json, */*", 200, json, `"name":"kyc"`},
		{"GET", "/?format=xml", "", 400, text, `format is "xml": must be json`},
		{"POST", "/?format=json", "", 405, text, "read-only"},
		{"PUT", "/", "", 405, text, "read-only"},
		{"DELETE", "/", "", 405, text, "read-only"},
	} {
		t.Run(tc.method+" "+tc.target+" "+tc.accept, func(t *testing.T) {
			w := request(dashboard.Handler(named("kyc")), tc.method, tc.target, tc.accept)
			assert.Equal(t, tc.status, w.Code)
			assert.Equal(t, tc.contentType, w.Header().Get("Content-Type"))
			assert.Contains(t, w.Body.String(), tc.body)
			if tc.status == http.StatusMethodNotAllowed {
				assert.Equal(t, "GET, HEAD", w.Header().Get("Allow"))
			} else {
				assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
			}
		})
	}
}

func TestThePageNeedsNothingFromOutside(t *testing.T) {
	w := request(dashboard.Handler(), http.MethodGet, "/", "")
	assert.NotRegexp(t, `https?:|\bsrc=|url\(|@import`, w.Body.String())
	assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
	assert.NotContains(t, w.Header().Get("Content-Security-Policy"), "unsafe")
}

func TestJSONHasTheStatsAndTheAdvice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 6, Ceiling: 50, Timeout: time.Second, MaxWait: time.Second, Critical: true})
		h, ctx := dashboard.Handler(b), t.Context()
		gone, cancel := context.WithCancel(ctx)
		cancel()
		do := func(n int, ctx context.Context, fn func(context.Context) error) {
			for range n {
				_ = b.Do(ctx, fn)
			}
		}
		do(16, ctx, func(context.Context) error { time.Sleep(250 * time.Millisecond); return nil })
		do(5, ctx, func(context.Context) error { return errors.New("refused") })
		do(2, ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		assert.Panics(t, func() { do(1, ctx, func(context.Context) error { panic("bug") }) })
		do(7, gone, nil)
		bulkheadtest.Saturate(t, b)
		do(2, ctx, nil)
		bulkheadtest.Trip(t, b)
		_, _ = bulkhead.Call(ctx, b, nil, bulkhead.Value(0))

		advice := b.Advise()
		assert.JSONEq(t, fmt.Sprintf(`{
			"started": %q, "uptime_seconds": 8,
			"bucket_bounds_seconds": [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100],
			"bulkheads": [{
				"name": "kyc", "timeout_seconds": 1, "ceiling": 50, "critical": true, "dry_run": false,
				"configured_limit": 6, "limit": 6, "in_flight": 6, "waiting": 0, "circuit": "forced_open",
				"admitted": 30, "rejected": 3, "canceled": 7,
				"rejected_by": {"full": 0, "queue_full": 0, "wait_timeout": 2, "circuit_open": 1, "shutdown": 0,
					"disabled": 0, "reserved": 0, "key_full": 0, "deadline": 0, "backlog_full": 0},
				"succeeded": 16, "failed": 8, "ignored": 0, "timed_out": 2, "panicked": 1,
				"fallbacks": 1, "skipped": 0, "abandoned_bodies": 0, "would_reject": 0,
				"saturated_seconds": 2, "saturation": 0.25,
				"latency": {"counts": [6,0,0,0,0,0,0,0,0,0,16,0,2,0,0,0,0,0,0,0], "count": 24, "sum_seconds": 6},
				"wait": {"counts": [0,0,0,0,0,0,0,0,0,0,0,0,2,0,0,0,0,0,0,0], "count": 2, "sum_seconds": 2},
				"advice": {"verdict": %q, "limit": %d, "why": %q}
			}]
		}`, time.Now().Add(-8*time.Second).Format(time.RFC3339), advice.Verdict, advice.Limit, advice.Why),
			request(h, http.MethodGet, "/?format=json", "").Body.String())
	})
}

func TestJSONKeepsUpWithTheFieldsOfStats(t *testing.T) {
	assert.Len(t, entries(t, dashboard.Handler(named("kyc")))[0], reflect.TypeFor[bulkhead.Stats]().NumField()+1, "and the advice")
}

func TestNoTimeoutIsZeroAndNoBulkheadsIsAnEmptyList(t *testing.T) {
	assert.Equal(t, "0", string(entries(t, dashboard.Handler(named("kyc")))[0]["timeout_seconds"]))
	assert.Contains(t, request(dashboard.Handler(), http.MethodGet, "/?format=json", "").Body.String(), `"bulkheads":[]`)
}

func TestNamesStayTextAndInOrder(t *testing.T) {
	names := []string{"z", `</script><script>alert("x")</script>`, "a\\b\n\u2028é", "z"}
	var all []*bulkhead.Bulkhead
	for _, name := range names {
		all = append(all, named(name))
	}
	h := dashboard.Handler(all...)
	clear(all) // the handler has its own copy

	var got []string
	for _, entry := range entries(t, h) {
		var name string
		require.NoError(t, json.Unmarshal(entry["name"], &name))
		got = append(got, name)
	}
	assert.Equal(t, names, got)
	assert.NotContains(t, request(h, http.MethodGet, "/?format=json", "").Body.String(), "<script>")
}

func TestANilBulkheadIsNamedAtOnce(t *testing.T) {
	assert.PanicsWithValue(t, "dashboard: bulkhead 2 of 2 is nil", func() { dashboard.Handler(named("kyc"), nil) })
}

func BenchmarkJSON(b *testing.B) {
	for _, n := range []int{10, 1000} {
		b.Run(fmt.Sprint("bulkheads=", n), func(b *testing.B) {
			all := make([]*bulkhead.Bulkhead, n)
			for i := range all {
				all[i] = named(fmt.Sprint("dependency-", i))
				for range 100 {
					require.NoError(b, all[i].Do(b.Context(), func(context.Context) error { return nil }))
				}
			}
			time.Sleep(time.Second) // any sooner, Advise has no data and takes a short cut
			h, r := dashboard.Handler(all...), httptest.NewRequest(http.MethodGet, "/?format=json", nil)
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(&httptest.ResponseRecorder{}, r)
			}
		})
	}
}
