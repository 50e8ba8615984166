// Package dashboard serves a live, read-only page about a process's bulkheads:
// slots in use, queue, circuit, charts of saturation, rejections and latency,
// and the sizing advice in words.
//
// The page shows names and traffic figures to anyone who can reach it, so mount
// it where you mount net/http/pprof.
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

// Handler returns a handler that shows the bulkheads, in the order given. It
// panics if one of them is nil.
//
// It ignores the request's path, so it works under any prefix, with or without
// [http.StripPrefix]. It answers with JSON instead of the page when the query has
// format=json or the Accept header begins with application/json. It keeps no
// history and runs no goroutine: the charts begin when the page is opened.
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
		_ = json.NewEncoder(w).Encode(newReport(h.started, slices.Collect(h.bulkheads)))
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
	//go:embed figures.js
	figuresScript string
	//go:embed page.js
	pageScript string
)

// page returns the document, and a policy that lets nothing else run or load.
// Everything is inline because a link to a second file would need the prefix.
var page = sync.OnceValues(func() (html, policy string) {
	// A browser hashes the text after it has dropped the carriage returns that a
	// checkout on Windows adds.
	css, js := strings.ReplaceAll(style, "\r", ""), strings.ReplaceAll(figuresScript+pageScript, "\r", "")
	html = strings.NewReplacer("/*style*/", css, "/*script*/", js).Replace(markup)
	return html, fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; base-uri 'none'",
		hashSource(css), hashSource(js))
})

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
