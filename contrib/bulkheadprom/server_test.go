package bulkheadprom_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestAlertRulesPassPromtool(t *testing.T) {
	promtool := testenv.Program(t, "promtool")
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "testdata/alerts_test.yml"}} {
		out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

// startPrometheus runs a server that scrapes the bulkheads and evaluates alerts.yml.
func startPrometheus(t *testing.T, bulkheads ...*bulkhead.Bulkhead) (addr string) {
	t.Helper()
	program, dir, addr := testenv.Program(t, "prometheus"), t.TempDir(), testenv.FreeAddr(t)
	target := httptest.NewServer(promhttp.HandlerFor(registry(t, bulkheads...), promhttp.HandlerOpts{}))
	t.Cleanup(target.Close)
	rules, err := filepath.Abs("alerts.yml")
	require.NoError(t, err)
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: shop, static_configs: [{targets: [%q]}]}]
`, rules, target.Listener.Addr()), 0o600))

	testenv.Start(t, exec.Command(program, "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", addr), os.Interrupt)
	testenv.AwaitListener(t, addr)
	return addr
}

func TestPrometheusScrapesQueriesAndAlerts(t *testing.T) {
	const odd = "<script>\"a\\b\"} 1\n# é"
	payments := bulkhead.MustNew(bulkhead.Config{Name: "payments", Limit: 2, Timeout: time.Hour, Critical: true})
	mail, quoted := named("mail"), named(odd)
	addr := startPrometheus(t, payments, mail, quoted)
	// await waits until a query has one result, and it is about the named bulkhead.
	await := func(name, query string) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			resp, err := http.PostForm("http://"+addr+"/api/v1/query", url.Values{"query": {query}})
			require.NoError(c, err)
			defer resp.Body.Close()
			var answer struct {
				Data struct {
					Result []struct{ Metric map[string]string }
				}
			}
			require.NoError(c, json.NewDecoder(resp.Body).Decode(&answer))
			require.Len(c, answer.Data.Result, 1)
			assert.Equal(c, name, answer.Data.Result[0].Metric["bulkhead"])
		}, time.Minute, 100*time.Millisecond, query)
	}

	bulkheadtest.Saturate(t, payments)
	require.NoError(t, quoted.Do(t.Context(), succeed))
	await(odd, `bulkhead_calls_total{outcome="success"} == 1`)
	await(odd, `histogram_quantile(0.99, bulkhead_call_duration_seconds_bucket) > 0`)
	await("payments", `bulkhead_in_flight_calls / bulkhead_limit == 1`)
	await("payments", `0.9 < irate(bulkhead_saturated_seconds_total[1m]) < 1.1`)

	// Prometheus has seen the counters at 0 by now, so one rejection is an increase.
	require.ErrorIs(t, payments.Do(t.Context(), succeed), bulkhead.ErrRejected)
	bulkheadtest.Trip(t, mail)
	require.ErrorIs(t, mail.Do(t.Context(), succeed), bulkhead.ErrRejected)
	await("mail", `ALERTS{alertname="BulkheadCircuitOpen", alertstate="pending"}`)
	await("payments", `ALERTS{alertname="BulkheadCriticalRejections", alertstate="firing"}`)
}
