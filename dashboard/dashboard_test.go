package dashboard_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/dashboard"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
)

func TestMain(m *testing.M) { exporttest.Main(m) }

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
			w := request(dashboard.Handler(exporttest.Named("kyc")), tc.method, tc.target, tc.accept)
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

func TestJSONHasEveryFieldOfStatsAndTheAdvice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := exporttest.Used(t)
		h := dashboard.Handler(b)
		time.Sleep(250 * time.Millisecond)
		assert.Contains(t, request(h, http.MethodGet, "/?format=json", "").Body.String(), `{"started":"`+
			time.Now().Add(-250*time.Millisecond).Format(time.RFC3339Nano)+`","uptime_seconds":0.25,"now":"`+time.Now().Format(time.RFC3339Nano)+
			`","bucket_bounds_seconds":[0.0001,0.00025,0.0005,0.001,0.0025,0.005,0.01,0.025,0.05,0.1,0.25,0.5,1,2.5,5,10,25,50,100]`)

		entry, advice := entries(t, h)[0], b.Advise()
		assert.JSONEq(t, fmt.Sprintf(`{"verdict": %q, "limit": %d, "why": %q}`, advice.Verdict, advice.Limit, advice.Why), string(entry["advice"]))
		for _, key := range []string{"id", "advice", "status", "recent", "running"} {
			delete(entry, key)
		}
		assert.Len(t, entry, reflect.TypeFor[bulkhead.Stats]().NumField())
		fromStats, err := json.Marshal(entry)
		require.NoError(t, err)
		assert.JSONEq(t, fmt.Sprintf(`{
			"name": "kyc", "timeout_seconds": 120, "ceiling": 50, "critical": true, "dry_run": false,
			"configured_limit": 8, "limit": 8, "in_flight": 9, "waiting": 1, "circuit": "forced_open",
			"open_keys": 0, "oldest_seconds": 1.25, "overdue": 0,
			"admitted": 38, "rejected": 13, "canceled": 7,
			"rejected_by": {"full": 0, "queue_full": 0, "wait_timeout": 1, "circuit_open": 12, "shutdown": 0,
				"disabled": 0, "reserved": 0, "key_full": 0, "deadline": 0, "backlog_full": 0},
			"succeeded": 11, "failed": 12, "ignored": 6, "timed_out": 3, "panicked": 4,
			"fallbacks": 12, "skipped": 0, "abandoned_bodies": 6, "would_reject": 0,
			"saturated_seconds": 1.25, "saturation": %v,
			"latency": {"counts": [15,0,0,0,0,0,0,0,0,0,11,0,0,0,0,0,0,0,0,3], "count": 29, "sum_seconds": 362.75},
			"wait": {"counts": [0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0], "count": 1, "sum_seconds": 1}
		}`, b.Stats().Saturation), string(fromStats))
	})
}

func TestTheHandlerFollowsARegistry(t *testing.T) {
	var r bulkhead.Registry
	h := dashboard.HandlerFor(&r)
	assert.Empty(t, entries(t, h))
	r.MustNew(exporttest.Plain("mail"))
	r.MustNew(exporttest.Plain("kyc"))
	both := entries(t, h)
	require.Len(t, both, 2)

	r.Remove("kyc")
	left := entries(t, h)
	require.Len(t, left, 1)
	assert.JSONEq(t, `"mail"`, string(left[0]["name"]))
	assert.Equal(t, both[1]["id"], left[0]["id"], "a link to it still works")
	assert.PanicsWithValue(t, "dashboard: the registry is nil", func() { dashboard.HandlerFor(nil) })
}

func TestNoTimeoutIsZeroAndNoBulkheadsIsAnEmptyList(t *testing.T) {
	assert.Equal(t, "0", string(entries(t, dashboard.Handler(exporttest.Named("kyc")))[0]["timeout_seconds"]))
	assert.Contains(t, request(dashboard.Handler(), http.MethodGet, "/?format=json", "").Body.String(), `"bulkheads":[]`)
}

func TestNamesStayTextAndInOrder(t *testing.T) {
	names := []string{"z", `</script><script>alert("x")</script>`, "a\\b\n\u2028é", "z"}
	var all []*bulkhead.Bulkhead
	for _, name := range names {
		all = append(all, exporttest.Named(name))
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
	assert.PanicsWithValue(t, "dashboard: bulkhead 2 of 2 is nil", func() { dashboard.Handler(exporttest.Named("kyc"), nil) })
}

// Ten times the bulkheads should take at most ten times as long.
func BenchmarkJSON(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("bulkheads=", n), func(b *testing.B) {
			all := exporttest.Many(n)
			for _, one := range all {
				for range 100 {
					require.NoError(b, one.Do(b.Context(), exporttest.Succeed))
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
