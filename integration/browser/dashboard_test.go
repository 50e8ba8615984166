package browser_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/dashboard"
)

func named(name string) *bulkhead.Bulkhead {
	return bulkhead.MustNew(bulkhead.Config{Name: name, Limit: 4, Timeout: bulkhead.NoTimeout})
}

func succeed(context.Context) error { return nil }

func TestThePageWorksUnderAnyPrefix(t *testing.T) {
	page := newTab(t)
	for _, tc := range []struct{ pattern, strip, visit string }{
		{"/", "", "/"},
		{"/debug/bulkheads", "", "/debug/bulkheads"},
		{"/debug/bulkheads", "/debug/bulkheads", "/debug/bulkheads#bulkhead-1"},
		{"/debug/bulkheads/", "", "/debug/bulkheads"},
		{"/debug/bulkheads/", "/debug/bulkheads", "/debug/bulkheads/"},
		{"GET /a/b/", "/a/b/", "/a/b/?x=1"},
	} {
		mux, name := http.NewServeMux(), fmt.Sprint(tc)
		mux.Handle(tc.pattern, http.StripPrefix(tc.strip, dashboard.Handler(named(name))))
		page.open(mux, tc.visit)
		page.awaitText(".name", name)
	}
}

func TestATokenInTheQueryGoesWithEachPoll(t *testing.T) {
	page, h := newTab(t), dashboard.Handler(named("kyc"))
	page.open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if assert.Equal(t, "/ops 7", r.URL.Path+" "+r.FormValue("token"), "the page asks for nothing else") {
			h.ServeHTTP(w, r)
		}
	}), "/ops?token=7")
	page.awaitText(".name", "kyc")
}

func TestThePageFollowsALiveBulkhead(t *testing.T) {
	page, kyc := newTab(t), named("kyc")
	page.open(dashboard.Handler(named("payments"), kyc), "/")
	page.awaitText("#summary, .status", "2 of 2 healthy", "Idle", "Idle")

	release := bulkheadtest.Saturate(t, kyc)
	page.awaitText(".slots .value", "0 / 4", "4 / 4")
	urgent := make(chan error, 1)
	go func() { urgent <- kyc.Do(kyc.WithPriority(t.Context(), bulkhead.Urgent), succeed) }()
	page.awaitText(".queue", "Empty", "1 waiting")
	release()
	require.NoError(t, <-urgent)

	kyc.ForceCircuitOpen()
	page.awaitText(".circuit", "Closed", "Forced open")
	page.awaitText("#summary, nav a", "1 of 2 needs attention", "kyc: circuit forced open")
	await(page, "document.title", "1 of 2 needs attention · Bulkheads")
}

func TestNamesStayTextAndFitANarrowScreen(t *testing.T) {
	names := []string{`<script>window.ran = 1</script>`, `"'><img src=x onerror="window.ran = 1">`, "twin", "twin", strings.Repeat("W", 120)}
	var all []*bulkhead.Bulkhead
	for _, name := range names {
		all = append(all, named(name))
		bulkheadtest.Trip(t, all[len(all)-1]) // puts the name in a link too
	}
	page := newTab(t)
	page.do(chromedp.EmulateViewport(320, 4000))
	page.open(dashboard.Handler(all...), "/")
	page.awaitText(".name", names...)
	page.awaitText("nav a:first-child", names[0]+": circuit forced open")
	page.awaitText("article:last-child .circuit", "Forced open")
	await(page, `!window.ran && !document.querySelector(".name *, nav a *")`, true)
	await(page, `[document.documentElement, ...document.querySelectorAll("article, section")].filter(e => e.scrollWidth > e.clientWidth).length`, 0)
}

func TestThePageFollowsTheColourScheme(t *testing.T) {
	page := newTab(t)
	page.open(dashboard.Handler(), "/")
	page.awaitText("#summary", "No bulkheads were passed to the handler")
	for scheme, wantDarkPage := range map[string]bool{"light": false, "dark": true} {
		_, err := chromedp.Call(page.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		require.NoError(t, err)
		await(page, `["backgroundColor", "color"].map(p => getComputedStyle(document.body)[p].match(/\d+/)[0] < 128)`, []bool{wantDarkPage, !wantDarkPage})
	}
}

func TestOldFiguresAreMarkedUntilTheServerIsBack(t *testing.T) {
	var current atomic.Pointer[http.HandlerFunc]
	answer := func(h http.HandlerFunc) { current.Store(&h) }
	kyc := named("kyc")
	require.NoError(t, kyc.Do(t.Context(), succeed))
	answer(dashboard.Handler(kyc).ServeHTTP)
	page := newTab(t)
	server := page.open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*current.Load())(w, r) }), "/")
	page.awaitText(".totals", "In all: 1 admitted")
	awaitOutage := func(cause string) {
		t.Helper()
		await(page, `document.querySelector("#offline:not([hidden])")?.textContent.split(".")[0] ?? ""`, cause)
		page.awaitText("#summary, #updated, .stale .name", "State unknown", "Not live", "kyc")
	}

	answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	awaitOutage("The server answers with status 502")
	answer(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<h1>Sign in</h1>") })
	awaitOutage("The server answers with something other than the figures")
	hang, release := context.WithCancel(t.Context())
	answer(func(http.ResponseWriter, *http.Request) { <-hang.Done() })
	awaitOutage("The server is not answering")

	// It comes back as a new process, whose counters are lower.
	answer(dashboard.Handler(named("kyc")).ServeHTTP)
	release()
	page.awaitText("#offline, .stale .name")
	page.awaitText(".rejected .detail, .totals", "of 0/s offered", "In all: 0 admitted")

	server.Close()
	awaitOutage("The server is not answering")
}

func TestALinkLeadsToTroubleAmongAThousand(t *testing.T) {
	all := make([]*bulkhead.Bulkhead, 1000)
	for i := range all {
		all[i] = named(fmt.Sprint("shard-", i+1))
	}
	require.NoError(t, all[899].SetLimit(0))
	page := newTab(t)
	page.open(dashboard.Handler(all...), "/")
	page.awaitText("#summary, nav a", "1 of 1,000 needs attention", "shard-900: limit is 0")
	page.do(chromedp.Click(chromedp.CSS("nav a")))
	page.awaitText(":target .slots .value", "0 / 0")
	await(page, `(r => r.top >= 0 && r.top < innerHeight)(document.querySelector(":target").getBoundingClientRect())`, true)
}
