package dashboard_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/dashboard"
)

func ExampleHandler() {
	payments := bulkhead.MustNew(bulkhead.Config{Name: "payments", Limit: 30, Timeout: 2 * time.Second})
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})

	mux := http.NewServeMux()
	mux.Handle("/debug/bulkheads", dashboard.Handler(payments, kyc))

	// A browser gets the page. A script asks for JSON.
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/debug/bulkheads?format=json", nil))
	var report struct {
		Bulkheads []struct {
			Name, Circuit string
			Limit         int
		}
	}
	if err := json.NewDecoder(answer.Body).Decode(&report); err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Bulkheads)
	// Output: [{payments closed 30} {kyc closed 10}]
}

func ExampleHandlerFor() {
	var registry bulkhead.Registry
	mux := http.NewServeMux()
	mux.Handle("/debug/bulkheads", dashboard.HandlerFor(&registry))

	// The page follows the registry.
	kyc := registry.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})
	kyc.ForceCircuitOpen()

	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/debug/bulkheads?format=json", nil))
	var report struct {
		Bulkheads []struct {
			Name   string
			Status struct{ Level, Text string }
		}
	}
	if err := json.NewDecoder(answer.Body).Decode(&report); err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Bulkheads)
	// Output: [{kyc {bad Circuit forced open}}]
}
