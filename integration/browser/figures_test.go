package browser_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/dashboard"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// record plays a story in virtual time, which starts at midnight UTC, so that every
// figure is exact. It returns a dashboard that replays two reports: one from the
// end of the story, and from then on one from five seconds later.
func record(t *testing.T, story func(*testing.T, *bulkhead.Registry)) http.Handler {
	var reports [2][]byte
	synctest.Test(t, func(t *testing.T) {
		var r bulkhead.Registry
		story(t, &r)
		h := dashboard.HandlerFor(&r)
		for i := range reports {
			synctest.Wait()
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json&history=all", nil))
			reports[i] = w.Body.Bytes()
			time.Sleep(5 * time.Second)
		}
	})

	var polls atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("format") == "json" {
			_, _ = w.Write(reports[min(polls.Add(1), 2)-1])
			return
		}
		dashboard.Handler().ServeHTTP(w, r)
	})
}

// inBackground runs traffic beside a story, and waits for it when the test ends.
func inBackground(t *testing.T, traffic func()) {
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(traffic)
}

func TestAPageOpenedLateTellsTheIncidentsApart(t *testing.T) {
	page, quick := newTab(t), testenv.Taking(40*time.Millisecond)
	// Each gets ten calls a second, which change after 17 minutes.
	page.open(record(t, func(t *testing.T, r *bulkhead.Registry) {
		for _, in := range []struct {
			cfg   bulkhead.Config
			later func(context.Context) error
		}{
			{bulkhead.Config{Name: "a well", Limit: 100}, quick},
			{bulkhead.Config{Name: "b small", Limit: 2, DryRun: true}, nil},
			{bulkhead.Config{Name: "c slow", Limit: 2}, testenv.Taking(990 * time.Millisecond)},
			{bulkhead.Config{Name: "d broken", Limit: 100}, func(ctx context.Context) error { _ = quick(ctx); return exporttest.Fail(ctx) }},
		} {
			in.cfg.Timeout = time.Minute
			b := r.MustNew(in.cfg)
			inBackground(t, func() {
				time.Sleep(time.Millisecond)
				exporttest.Send(t, b, 17*600, 100*time.Millisecond, quick)
				if in.later == nil { // more calls, at the same latency
					exporttest.Send(t, b, 4*4000, 15*time.Millisecond, quick)
				} else {
					exporttest.Send(t, b, 4*600, 100*time.Millisecond, in.later)
				}
			})
		}
		time.Sleep(20*time.Minute - 5*time.Second)
	}), "/")

	page.awaitText("#updated", "Live, 00:20:00")
	page.awaitText("#summary, nav a", "3 of 4 need attention", "b small at capacity", "c slow slow, rejecting 80%", "d broken failing 100%")
	page.awaitText(".status", "At capacity", "Slow, rejecting 80%", "Failing 100%", "Healthy")
	const since = "since 00:17:00 (3 min)"
	page.awaitText(".since", since, since, since, "")
	page.awaitText(".saturation .value", "78%", "98%", "0%", "0%")
	page.awaitText(".rejected .value", "22/s", "8/s", "0/s", "0/s")
	page.awaitText(".rejected .detail", "of 67/s offered, dry run", "of 10/s offered", "of 10/s offered", "of 10/s offered")
	page.awaitText(".failed .value", "0%", "0%", "100%", "0%")
	page.awaitText(".mean .value", "40 ms", "990 ms", "40 ms", "40 ms")
	page.awaitText(".mean .detail", "mean; p99 ≤ 50 ms", "mean; p99 ≤ 1 s", "mean; p99 ≤ 50 ms", "mean; p99 ≤ 50 ms")
	page.awaitText(".verdict", "The limit is too small.", "The dependency is slow.", "No advice yet.", "The limit is generous.")

	// Each line covers the 15 minutes and stands at its value's share of the scale.
	const slow = "article:nth-child(2) "
	page.awaitText(slow+".top", "100%", "10/s", "100%", "2 s")
	page.awaitText(slow+".mean .times span", "00:10", "00:15", "00:20")
	await(page, `[...document.querySelectorAll("`+slow+`.line")].map(line => Math.round(60 - line.getBBox().y))`, []int{59, 48, 0, 30})
	await(page, `document.querySelector("`+slow+`.line").getBBox().width > 295`, true)
	await(page, `document.querySelector("`+slow+`.onset").getBBox().x`, 240)
}

func TestStuckCallsAreNamedAndRaiseTheLatency(t *testing.T) {
	page := newTab(t)
	page.open(record(t, func(t *testing.T, r *bulkhead.Registry) {
		b := r.MustNew(bulkhead.Config{Name: "kyc", Limit: 4, PerKey: 4, Timeout: time.Second})
		for _, priority := range []bulkhead.Priority{bulkhead.Normal, bulkhead.Urgent, bulkhead.Normal} {
			exporttest.Hold(b.WithPriority(b.WithKey(t.Context(), "a-secret"), priority), t, b)
			time.Sleep(time.Minute)
		}
		exporttest.Send(t, b, 57*60-5, time.Second, testenv.Taking(40*time.Millisecond))
	}), "/")
	page.awaitText(".status, .since", "3 calls overdue", "since 00:00:01 (59 min)")
	page.awaitText(".mean .reading *", "≥ 1 h", "still running; mean 40 ms")
	page.awaitText(".running :is(.age, .about)",
		"1 h", "overdue · from 00:00:00", "59 min", "overdue · urgent · from 00:01:00", "58 min", "overdue · from 00:02:00")
	await(page, `document.querySelector(".mean .line").getBBox().y <= 30 && !document.body.innerText.includes("secret")`, true)
}
