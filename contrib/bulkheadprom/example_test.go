package bulkheadprom_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadprom"
)

func ExampleNewCollector() {
	payments := bulkhead.MustNew(bulkhead.Config{Name: "payments", Limit: 30, Timeout: 2 * time.Second})
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})

	prometheus.MustRegister(bulkheadprom.NewCollector(payments, kyc))
	defer prometheus.Unregister(bulkheadprom.NewCollector(payments, kyc))

	_ = kyc.Do(context.Background(), func(context.Context) error { return nil })

	scrape := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "bulkhead_admissions_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// bulkhead_admissions_total{bulkhead="kyc"} 1
	// bulkhead_admissions_total{bulkhead="payments"} 0
}

func ExampleNewCollectorFor() {
	var registry bulkhead.Registry
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(bulkheadprom.NewCollectorFor(&registry))

	registry.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})
	fmt.Println(testutil.GatherAndCount(metrics, "bulkhead_limit"))
	registry.Remove("kyc")
	fmt.Println(testutil.GatherAndCount(metrics, "bulkhead_limit"))
	// Output:
	// 1 <nil>
	// 0 <nil>
}
