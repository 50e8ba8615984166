// Package dashboard serves a live, read-only page about a process's bulkheads:
// which are in trouble and since when, who holds their slots, charts of the last
// 15 minutes, and the sizing advice, in words and as YAML for the settings file.
//
// The page shows names, hosts and traffic figures to anyone who can reach it, so
// mount it where you mount net/http/pprof. It never shows a key given to WithKey.
// It loads nothing from outside, and follows the system's light or dark setting.
//
// # Status
//
// Each bulkhead shows the worst status that applies.
//
//   - Red: it is shut down, or its limit is 0; the circuit is open; half of the
//     slots are overdue; 10% of calls are rejected, or any on a Critical bulkhead;
//     half of the calls fail; it is at capacity half of the time.
//   - Amber: the circuit is half-open, or open for a key; a call is a second
//     overdue; any call is rejected, or would be in a dry run; over 5% fail; it is at
//     capacity over 10% of the time; the dependency is slow; a response body was left open.
//   - Green and grey: none of these, with and without calls in the last minute.
//
// The figures cover the last 5 to 15 seconds, or up to a minute if it takes that to
// find five calls. Failures and latency reach back to the last call that ended.
//
// # JSON
//
// The JSON form has these keys.
//
//   - now; started and uptime_seconds, which are those of the handler.
//   - bucket_bounds_seconds: the upper bounds of every histogram.
//   - advice_yaml: the advised limits, as the page offers them.
//   - bulkheads: for each, the fields of [bulkhead.Stats] in snake case, with
//     timeout_seconds (0 for none), oldest_seconds and saturated_seconds. rejected_by
//     has a count for each reason. latency and wait have counts (not cumulated; the
//     last is above every bound), count and sum_seconds.
//
// Each bulkhead also has these.
//
//   - advice: verdict, limit and why, from [bulkhead.Bulkhead.Advise].
//   - status: level (idle, ok, warn or bad), text and, in trouble, since. If the
//     trouble is older than the history, or_earlier is true.
//   - recent: the rates and shares that the page shows.
//   - running: the five oldest calls, if it is in trouble or a call is stuck.
//   - history: the same figures for every 10 seconds, oldest first, if the query has
//     history=all or history= and the bulkhead's id.
package dashboard

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/export"
)

// Handler returns a handler that shows the bulkheads, those in trouble first
// and otherwise in the order given. It panics if one of them is nil.
//
// It ignores the request's path, so it works under any prefix, with or without
// [http.StripPrefix]. It answers with JSON instead of the page when the query has
// format=json or the Accept header begins with application/json. It runs no
// goroutine: each bulkhead records its own history as calls pass.
func Handler(bulkheads ...*bulkhead.Bulkhead) http.Handler {
	if err := export.CheckNotNil(bulkheads); err != nil {
		panic("dashboard: " + err.Error())
	}
	return &handler{export.Fixed(bulkheads), time.Now()}
}

// HandlerFor is like [Handler], and shows the bulkheads that are in r at each
// request. It panics if r is nil.
func HandlerFor(r *bulkhead.Registry) http.Handler {
	if r == nil {
		panic("dashboard: the registry is nil")
	}
	return &handler{r.All(), time.Now()}
}

type handler struct {
	bulkheads iter.Seq[*bulkhead.Bulkhead]
	started   time.Time
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the dashboard is read-only", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")

	// A write fails only when the client has gone, and then there is nobody to tell.
	switch format := r.URL.Query().Get("format"); {
	case format == "json", format == "" && strings.HasPrefix(r.Header.Get("Accept"), "application/json"):
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(newReport(h.started, slices.Collect(h.bulkheads), r.URL.Query()["history"]))
	case format == "":
		html, policy := page()
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		_, _ = io.WriteString(w, html)
	default:
		http.Error(w, fmt.Sprintf("format is %q: must be json, or left out", format), http.StatusBadRequest)
	}
}

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed words.js
	wordsScript string
	//go:embed chart.js
	chartScript string
	//go:embed card.js
	cardScript string
	//go:embed page.js
	pageScript string
)

// page returns the document, and a policy that lets nothing else run or load.
// Everything is inline because a link to a second file would need the prefix.
var page = sync.OnceValues(func() (html, policy string) {
	// A browser hashes the text after it has dropped the carriage returns that a
	// checkout on Windows adds.
	css, js := strings.ReplaceAll(style, "\r", ""), strings.ReplaceAll(wordsScript+chartScript+cardScript+pageScript, "\r", "")
	html = strings.NewReplacer("/*style*/", css, "/*script*/", js).Replace(markup)
	return html, fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; base-uri 'none'",
		hashSource(css), hashSource(js))
})

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
