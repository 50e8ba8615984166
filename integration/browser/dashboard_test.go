package browser_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/dashboard"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestThePageWorksUnderAnyPrefix(t *testing.T) {
	page := newTab(t)
	for _, tc := range []struct{ pattern, strip, visit string }{
		{"/", "", "/"},
		{"/debug/bulkheads", "", "/debug/bulkheads"},
		{"/debug/bulkheads", "/debug/bulkheads", "/debug/bulkheads#gone"},
		{"/debug/bulkheads/", "", "/debug/bulkheads"},
		{"/debug/bulkheads/", "/debug/bulkheads", "/debug/bulkheads/"},
		{"GET /a/b/", "/a/b/", "/a/b/?x=1"},
	} {
		mux, name := http.NewServeMux(), fmt.Sprint(tc)
		mux.Handle(tc.pattern, http.StripPrefix(tc.strip, dashboard.Handler(exporttest.Named(name))))
		page.open(mux, tc.visit)
		page.awaitText(".name", name)
	}
}

func TestATokenInTheQueryGoesWithEachPoll(t *testing.T) {
	page, h := newTab(t), dashboard.Handler(exporttest.Named("kyc"))
	page.open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if assert.Equal(t, "/ops 7", r.URL.Path+" "+r.FormValue("token"), "the page asks for nothing else") {
			h.ServeHTTP(w, r)
		}
	}), "/ops?token=7")
	page.awaitText(".name", "kyc")
}

func TestThePageFollowsALiveBulkhead(t *testing.T) {
	page, kyc := newTab(t), exporttest.Named("kyc")
	page.open(dashboard.Handler(exporttest.Named("payments"), kyc), "/")
	page.awaitText("#summary, .status", "2 idle", "Idle", "Idle")

	release := bulkheadtest.Saturate(t, kyc)
	page.awaitText("#summary", "1 of 2 needs attention")
	page.awaitText(".slots .value", "4 / 4", "0 / 4")
	urgent := make(chan error, 1)
	go func() { urgent <- kyc.Do(kyc.WithPriority(t.Context(), bulkhead.Urgent), exporttest.Succeed) }()
	page.awaitText(".queue", "1 waiting", "Empty")
	release()
	require.NoError(t, <-urgent)

	kyc.ForceCircuitOpen()
	page.awaitText(".circuit", "Forced open", "Closed")
	page.awaitText("#summary, nav a", "1 of 2 needs attention", "kyc circuit forced open")
	await(page, "document.title", "1 of 2 needs attention · Bulkheads")
}

func TestNamesStayTextAndFitANarrowScreen(t *testing.T) {
	names := []string{`<script>window.ran = 1</script>`, `"'><img src=x onerror="window.ran = 1">`, "twin", "twin", strings.Repeat("W", 120)}
	var all []*bulkhead.Bulkhead
	for _, name := range names {
		all = append(all, exporttest.Named(name))
		bulkheadtest.Trip(t, all[len(all)-1]) // puts the name in a link too
	}
	page := newTab(t)
	page.do(chromedp.EmulateViewport(320, 5000))
	page.open(dashboard.Handler(all...), "/")
	page.awaitText(".name", names...)
	page.awaitText("nav a:first-child", names[0]+" circuit forced open")
	page.awaitText("article:last-child .circuit", "Forced open")
	await(page, `!window.ran && !document.querySelector("bdi *")`, true)
	await(page, `[document.documentElement, ...document.querySelectorAll("article, section")].filter(e => e.scrollWidth > e.clientWidth).length`, 0)
}

func TestThePageFollowsTheColourScheme(t *testing.T) {
	page := newTab(t)
	page.open(dashboard.Handler(), "/")
	page.awaitText("#summary", "No bulkheads yet")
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
	kyc := exporttest.Named("kyc")
	require.NoError(t, kyc.Do(t.Context(), exporttest.Succeed))
	answer(dashboard.Handler(kyc).ServeHTTP)
	page := newTab(t)
	server := page.open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*current.Load())(w, r) }), "/")
	page.awaitText(".totals", "In all: 1 admitted")
	awaitOutage := func(cause string) {
		t.Helper()
		await(page, `document.querySelector("#offline:not([hidden])")?.textContent.split(".")[0] ?? ""`, cause)
		page.awaitText("#summary, #updated, .stale .name, .status", "State unknown", "Not live", "kyc", "Not live")
	}

	answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	awaitOutage("The server answers with status 502")
	answer(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<h1>Sign in</h1>") })
	awaitOutage("The server answers with something other than the figures")
	hang, release := context.WithCancel(t.Context())
	answer(func(http.ResponseWriter, *http.Request) { <-hang.Done() })
	awaitOutage("The server is not answering")

	// It comes back as a new process, whose counters are lower.
	answer(dashboard.Handler(exporttest.Named("kyc")).ServeHTTP)
	release()
	page.awaitText("#offline, .stale .name")
	page.awaitText(".status, .rejected .detail, .totals", "Idle", "of 0/s offered", "In all: 0 admitted")

	server.Close()
	awaitOutage("The server is not answering")
}

func TestTheAdviceIsCopiedAsYAML(t *testing.T) {
	page := newTab(t)
	page.open(record(t, func(t *testing.T, r *bulkhead.Registry) {
		cfg := exporttest.Plain("outbound/<b>.example")
		cfg.Limit = 500
		exporttest.Send(t, r.MustNew(cfg), 600, time.Second/10, testenv.Taking(40*time.Millisecond))
	}), "/")
	page.do(chromedp.Click(chromedp.CSS("summary")))
	const anyLimit, want = `.trim().replace(/limit: \d+/, "limit: N")`, "bulkheads:\n  \"outbound/<b>.example\": {limit: N} # now 500"
	await(page, `document.querySelector("#yaml pre").innerText`+anyLimit, want)

	page.do(chromedp.Click(chromedp.CSS("#yaml button")))
	page.run(`document.body.appendChild(document.createElement("textarea")).focus()`)
	_, err := chromedp.Call(page.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"paste"}})
	require.NoError(t, err)
	await(page, `document.querySelector("textarea").value`+anyLimit, want)
}
