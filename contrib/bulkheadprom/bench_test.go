package bulkheadprom_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadprom"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
)

// collect returns this package's part of a scrape: what a registry asks of it.
func collect(bulkheads ...*bulkhead.Bulkhead) func() {
	c := bulkheadprom.NewCollector(bulkheads...)
	ch, out := make(chan prometheus.Metric, 100*len(bulkheads)), new(dto.Metric)
	scrape := func() {
		for c.Collect(ch); len(ch) > 0; {
			_ = (<-ch).Write(out)
		}
	}
	scrape() // the first makes the descriptors
	return scrape
}

// Ten times the bulkheads should take at most ten times as long.
func BenchmarkScrape(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprintf("bulkheads=%d/collector", n), func(b *testing.B) {
			scrape := collect(exporttest.Many(n)...)
			b.ReportAllocs()
			for b.Loop() {
				scrape()
			}
		})
		// Ten small scrapes use as much memory as a large one, so they show what the caches cost.
		b.Run(fmt.Sprintf("bulkheads=%d/in-tenths", n), func(b *testing.B) {
			var tenths [10]func()
			for i := range tenths {
				tenths[i] = collect(exporttest.Many(n / 10)...)
			}
			for b.Loop() {
				for _, scrape := range tenths {
					scrape()
				}
			}
		})
		// This one adds the registry's checks and the text format.
		b.Run(fmt.Sprintf("bulkheads=%d/handler", n), func(b *testing.B) {
			h := promhttp.HandlerFor(registry(b, exporttest.Many(n)...), promhttp.HandlerOpts{})
			req := httptest.NewRequest(http.MethodGet, "/metrics", nil)
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(&httptest.ResponseRecorder{}, req)
			}
		})
	}
}

// BenchmarkCallWhileScraping scrapes without a pause. Scraping another bulkhead
// costs the same CPU and garbage, so the gap to that case is the contention.
func BenchmarkCallWhileScraping(b *testing.B) {
	called := exporttest.Named("called")
	refused := errors.New("refused")
	for _, tc := range []struct {
		name    string
		scraped *bulkhead.Bulkhead
		err     error
	}{
		{"success/scraped=none", nil, nil}, {"success/scraped=other", exporttest.Named("other"), nil}, {"success/scraped=same", called, nil},
		{"failure/scraped=none", nil, refused}, {"failure/scraped=other", exporttest.Named("other"), refused}, {"failure/scraped=same", called, refused},
	} {
		b.Run(tc.name, func(b *testing.B) {
			ctx, stop := context.WithCancel(context.Background())
			var scraper sync.WaitGroup
			defer scraper.Wait()
			defer stop()
			if tc.scraped != nil {
				scraper.Go(func() {
					for scrape := collect(tc.scraped); ctx.Err() == nil; {
						scrape()
					}
				})
			}
			for b.Loop() {
				if err := called.Do(context.Background(), func(context.Context) error { return tc.err }); !errors.Is(err, tc.err) {
					b.Fatal(err)
				}
			}
		})
	}
}
