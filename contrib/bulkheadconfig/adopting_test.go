package bulkheadconfig_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/contrib/bulkheadconfig"
	"github.com/bulkhead/bulkhead/dashboard"
)

// adopt is all the code that a service needs.
func adopt(ctx context.Context, mux *http.ServeMux, path string, opts *bulkhead.ClientOptions) (*http.Client, error) {
	var registry bulkhead.Registry
	client, err := registry.NewClient(bulkhead.Config{Name: "outbound", Limit: 10, Timeout: time.Minute, DryRun: true}, opts)
	if err != nil {
		return nil, err
	}
	mux.Handle("/debug/bulkheads", dashboard.HandlerFor(&registry))
	return client, bulkheadconfig.Watch(ctx, &registry, path)
}

// busyService calls each of two hosts ten times a second.
type busyService struct {
	t          *testing.T
	client     *http.Client
	kycLatency atomic.Int64
}

// run makes calls for a while, and returns how many were rejected, by host.
func (s *busyService) run(d time.Duration) map[string]int {
	var mu sync.Mutex
	var wg sync.WaitGroup
	rejected := map[string]int{}
	for range d / (100 * time.Millisecond) {
		for _, host := range []string{"kyc.test", "pay.test:8443"} {
			wg.Go(func() {
				resp, err := s.client.Get("http://" + host)
				if errors.Is(err, bulkhead.ErrRejected) {
					mu.Lock()
					defer mu.Unlock()
					rejected[host]++
				} else if assert.NoError(s.t, err) {
					resp.Body.Close()
				}
			})
		}
		time.Sleep(100 * time.Millisecond)
	}
	wg.Wait()
	return rejected
}

func (s *busyService) answer(_ http.ResponseWriter, r *http.Request) {
	if r.Host == "kyc.test" {
		time.Sleep(time.Duration(s.kycLatency.Load()))
	}
	time.Sleep(45 * time.Millisecond)
}

type dashboardReport struct {
	Bulkheads  []struct{ Name string }
	AdviceYAML string `json:"advice_yaml"`
}

func readDashboard(t *testing.T, h http.Handler) (report dashboardReport) {
	page := httptest.NewRecorder()
	h.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/debug/bulkheads?format=json", nil))
	require.NoError(t, json.Unmarshal(page.Body.Bytes(), &report))
	return report
}

func TestFromASharedPoolToIsolationWithNoRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, s := captureLog(t), &busyService{t: t}
		s.kycLatency.Store(int64(1500 * time.Millisecond)) // about 15 calls at once, over the template's limit
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		server.Handle(s.answer)
		mux, path := http.NewServeMux(), filepath.Join(t.TempDir(), "bulkheads.yaml")
		write(t, path, "{}")

		// The new client is in DryRun, and turns nothing away.
		var err error
		s.client, err = adopt(t.Context(), mux, path, &bulkhead.ClientOptions{WrapTransport: server.WrapTransport})
		require.NoError(t, err)
		assert.Empty(t, s.run(70*time.Second))

		// The dashboard lists each host, with advice.
		report := readDashboard(t, mux)
		assert.Subset(t, report.Bulkheads, []struct{ Name string }{{"outbound/kyc.test"}, {"outbound/pay.test:8443"}})

		// The advice is pasted into the file. Enforced, it costs healthy traffic nothing.
		write(t, path, "all: {dry_run: false}\n"+report.AdviceYAML)
		time.Sleep(promised)
		records := log.take()
		assert.Contains(t, records, "bulkhead=outbound/kyc.test setting=Limit old=10")
		assert.NotContains(t, records, "does not exist yet")
		assert.Empty(t, s.run(20*time.Second))

		// A host that slows down is now held to its limit, and the other is untouched.
		s.kycLatency.Store(int64(30 * time.Second))
		rejected := s.run(20 * time.Second)
		assert.Greater(t, rejected["kyc.test"], 150)
		assert.Zero(t, rejected["pay.test:8443"])
	})
}

func TestAnyHostNameSurvivesTheTripFromDashboardToFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, r := captureLog(t), registryOf()
		hosts := []string{"[::1]:80", "${HOME}", "<b>&*!", `a"b\`, "a: {disabled: true} #", "a\nall: {}", "é\u00a0\u2028", strings.Repeat("\x01", 250)}
		for _, host := range hosts {
			r.MustNew(declaration("outbound/" + host))
		}
		for range 700 {
			for b := range r.All() {
				require.NoError(t, b.Go(t.Context(), func(context.Context) error { time.Sleep(45 * time.Millisecond); return nil }))
			}
			time.Sleep(100 * time.Millisecond)
		}
		advice := readDashboard(t, dashboard.HandlerFor(r)).AdviceYAML
		require.Equal(t, len(hosts), strings.Count(advice, "{limit: "))
		require.NoError(t, bulkheadconfig.Apply(r, []byte(advice)))
		assert.Empty(t, log.take(), "every name matches")
	})
}
