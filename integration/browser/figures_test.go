package browser_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/dashboard"
)

// incident is 20 calls a second to a dependency that takes 40 ms, and then changes.
type incident struct {
	cfg     bulkhead.Config
	latency time.Duration
	err     error
}

// record plays the incidents in virtual time, so that every figure is exact. It
// returns a dashboard that replays two reports, 5 s apart, from the thick of them.
func record(t *testing.T, incidents []incident) http.Handler {
	var reports [2][]byte
	synctest.Test(t, func(t *testing.T) {
		var all []*bulkhead.Bulkhead
		var calls sync.WaitGroup
		defer calls.Wait()
		for _, in := range incidents {
			in.cfg.Timeout = time.Minute
			b := bulkhead.MustNew(in.cfg)
			all = append(all, b)
			for i := range 50 * 20 {
				latency, err := 40*time.Millisecond, error(nil)
				if i >= 30*20 {
					latency, err = in.latency, in.err
				}
				calls.Go(func() {
					time.Sleep(time.Millisecond + time.Duration(i)*50*time.Millisecond)
					_ = b.Do(t.Context(), func(context.Context) error { time.Sleep(latency); return err })
				})
			}
		}
		h := dashboard.Handler(all...)
		time.Sleep(35 * time.Second)
		for i := range reports {
			time.Sleep(5 * time.Second)
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
			reports[i] = w.Body.Bytes()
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

func TestFiguresChartsAndAdviceTellTheIncidentsApart(t *testing.T) {
	page := newTab(t)
	page.open(record(t, []incident{
		{bulkhead.Config{Name: "well", Limit: 4}, 40 * time.Millisecond, nil},
		{bulkhead.Config{Name: "small", Limit: 1, DryRun: true}, 80 * time.Millisecond, nil},
		{bulkhead.Config{Name: "slow", Limit: 4}, 990 * time.Millisecond, nil},
		{bulkhead.Config{Name: "broken", Limit: 100}, 40 * time.Millisecond, errors.New("refused")},
	}), "/")

	page.awaitText(".status", "Healthy", "At capacity", "Slow, rejecting 80%", "Failing 100%")
	page.awaitText("#summary, nav a", "3 of 4 need attention", "small: at capacity", "slow: slow, rejecting 80%", "broken: failing 100%")
	page.awaitText(".saturation .value", "0%", "80%", "96%", "0%")
	page.awaitText(".rejected .value", "0/s", "10/s", "16/s", "0/s")
	page.awaitText(".rejected .detail", "of 20/s offered", "of 20/s offered, dry run", "of 20/s offered", "of 20/s offered")
	page.awaitText(".mean .value", "40 ms", "80 ms", "990 ms", "40 ms")
	page.awaitText(".mean .detail", "p99 ≤ 50 ms", "p99 ≤ 100 ms", "p99 ≤ 1 s", "p99 ≤ 50 ms")
	page.awaitText(".verdict", "The limit is right.", "The limit is too small.", "The dependency is slow.", "No advice yet.")
	await(page, `document.querySelector("#bulkhead-3 .why").textContent.includes("keep the limit")`, true)

	// Each line stands at its value's share of the scale.
	page.awaitText("#bulkhead-3 .top", "100%", "20/s", "2 s")
	await(page, `[...document.querySelectorAll("#bulkhead-3 .line")].map(line => Math.round(60 - line.getBBox().y))`, []int{58, 48, 30})
}
