package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/contrib/bulkheadotel"
	"github.com/bulkhead/bulkhead/contrib/bulkheadprom"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// A route is one way from bulkheads to Prometheus.
type route struct{ job, dir, nameLabel string }

var routes = []route{{"prom", promDir, "bulkhead"}, {"otel", otelDir, "bulkhead_name"}}

// server is the address of a Prometheus.
type server string

// startPrometheus runs a server that scrapes r by both routes and evaluates both files of rules.
func startPrometheus(t *testing.T, r *bulkhead.Registry) server {
	t.Helper()
	program, dir, addr := testenv.Program(t, "prometheus"), t.TempDir(), testenv.FreeAddr(t)
	direct, viaOTel := prometheus.NewRegistry(), prometheus.NewRegistry()
	direct.MustRegister(bulkheadprom.NewCollectorFor(r))
	exporter, err := otelprom.New(otelprom.WithRegisterer(viaOTel), otelprom.WithProducer(bulkheadotel.NewProducerFor(r)))
	require.NoError(t, err)
	metric.NewMeterProvider(metric.WithReader(exporter))
	serve := func(g prometheus.Gatherer) string {
		target := httptest.NewServer(promhttp.HandlerFor(g, promhttp.HandlerOpts{}))
		t.Cleanup(target.Close)
		return target.Listener.Addr().String()
	}

	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q, %q]
scrape_configs:
  - {job_name: prom, static_configs: [{targets: [%q]}]}
  - {job_name: otel, static_configs: [{targets: [%q]}]}
`, abs(t, promDir+"alerts.yml"), abs(t, otelDir+"alerts.yml"), serve(direct), serve(viaOTel)), 0o600))
	testenv.Start(t, exec.Command(program, "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", addr), os.Interrupt)
	testenv.AwaitListener(t, addr)
	return server(addr)
}

type labels = map[string]string

// query returns the labels of each result whose value is a number.
func (s server) query(t require.TestingT, expr string) (found []labels) {
	resp, err := http.PostForm("http://"+string(s)+"/api/v1/query", url.Values{"query": {expr}})
	require.NoError(t, err)
	defer resp.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct {
				Metric labels
				Value  [2]json.RawMessage
			}
		}
	}
	require.NoError(t, json.NewDecoder(resp.Body).Decode(&answer))
	require.Empty(t, answer.Error)
	for _, result := range answer.Data.Result {
		if v, err := strconv.ParseFloat(strings.Trim(string(result.Value[1]), `"`), 64); err == nil && !math.IsNaN(v) {
			found = append(found, result.Metric)
		}
	}
	return found
}

// await waits until a query has a result, and returns them all.
func (s server) await(t *testing.T, expr string) (found []labels) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		found = s.query(c, expr)
		assert.NotEmpty(c, found)
	}, time.Minute, 100*time.Millisecond, expr)
	return found
}

func (s server) awaitBoth(t *testing.T, check func(route) string) {
	t.Helper()
	for _, r := range routes {
		s.await(t, check(r))
	}
}

// declareTroubles adds a bulkhead for each alert, named after it. The function
// that it returns causes every kind of trouble.
func declareTroubles(t *testing.T, r *bulkhead.Registry) (cause func()) {
	var causes []func()
	add := func(name string, cfg bulkhead.Config, trouble func(*bulkhead.Bulkhead)) {
		cfg.Name, cfg.Limit = name, max(cfg.Limit, 1)
		if cfg.Timeout == 0 {
			cfg.Timeout = time.Hour
		}
		b := r.MustNew(cfg)
		causes = append(causes, func() { trouble(b) })
	}
	ctx := t.Context()
	call := func(b *bulkhead.Bulkhead, ctx context.Context, fn func(context.Context) error) {
		for range 50 {
			_ = b.Do(ctx, fn)
		}
	}
	overfill := func(b *bulkhead.Bulkhead) { bulkheadtest.Saturate(t, b); call(b, ctx, exporttest.Succeed) }

	add("BulkheadSaturated", bulkhead.Config{DryRun: true}, overfill)
	add("BulkheadCriticalRejections", bulkhead.Config{Critical: true}, overfill)
	add("BulkheadCriticalFailures", bulkhead.Config{Critical: true, Timeout: time.Millisecond}, func(b *bulkhead.Bulkhead) {
		call(b, ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	})
	add("BulkheadFailures", bulkhead.Config{}, func(b *bulkhead.Bulkhead) { call(b, ctx, exporttest.Fail) })
	add("BulkheadOverdueCalls", bulkhead.Config{Timeout: time.Millisecond}, func(b *bulkhead.Bulkhead) { exporttest.Hold(ctx, t, b) })
	add("BulkheadKeyRejections", bulkhead.Config{Limit: 4, PerKey: 1}, func(b *bulkhead.Bulkhead) {
		exporttest.Hold(b.WithKey(ctx, "tenant"), t, b)
		call(b, b.WithKey(ctx, "tenant"), exporttest.Succeed)
	})
	add("BulkheadNoQuota", bulkhead.Config{}, func(b *bulkhead.Bulkhead) {
		_, err := b.NewQuota(0)
		require.NoError(t, err)
		call(b, ctx, exporttest.Succeed)
	})
	add("BulkheadCircuitOpen", bulkhead.Config{}, func(b *bulkhead.Bulkhead) { bulkheadtest.Trip(t, b) })
	add("BulkheadAbandonedBodies", bulkhead.Config{}, func(b *bulkhead.Bulkhead) {
		dependency := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		exporttest.AbandonBody(t, dependency.Client(b), dependency.URL)
		require.Eventually(t, func() bool { runtime.GC(); return b.Stats().AbandonedBodies > 0 }, time.Minute, time.Millisecond)
	})
	add("a queue", bulkhead.Config{MaxWait: time.Hour}, func(b *bulkhead.Bulkhead) {
		bulkheadtest.Saturate(t, b)
		var waiter sync.WaitGroup
		t.Cleanup(waiter.Wait)
		waiter.Go(func() { _ = b.Do(ctx, exporttest.Succeed) })
	})
	add("a failing key", bulkhead.Config{Limit: 4, PerKey: 2, Breaker: &bulkhead.BreakerConfig{Cooldown: time.Hour}}, func(b *bulkhead.Bulkhead) {
		for _, key := range []string{"a", "b", "c"} {
			call(b, b.WithKey(ctx, key), exporttest.Succeed)
		}
		call(b, b.WithKey(ctx, "d"), exporttest.Fail)
	})
	return func() {
		for _, cause := range causes {
			cause()
		}
	}
}

func TestOnARealPrometheus(t *testing.T) {
	const odd = "<script>\"a\\b\"} 1\n# é"
	var r bulkhead.Registry
	cause := declareTroubles(t, &r)
	r.MustNew(exporttest.Plain(odd))
	prom := startPrometheus(t, &r)

	// This also lets Prometheus see the counters at 0, so that what follows is an increase.
	t.Run("a name stays text, and its series end with it", func(t *testing.T) {
		series := func(r route) string { return fmt.Sprintf(`{job=%q, %s=%q}`, r.job, r.nameLabel, odd) }
		prom.awaitBoth(t, series)
		r.Remove(odd)
		prom.awaitBoth(t, func(r route) string { return "absent(" + series(r) + ")" })
	})
	cause()

	t.Run("every alert sees its trouble", func(t *testing.T) {
		for _, name := range alertNames(t) {
			prom.awaitBoth(t, func(r route) string {
				return fmt.Sprintf(`count(ALERTS{job=%q, alertname=%q, %s=%[2]q}) == 1`, r.job, name, r.nameLabel)
			})
		}
	})
	for _, r := range routes {
		t.Run("every query of the board has data by "+r.job, func(t *testing.T) { checkBoard(t, prom, r) })
	}
}

// checkBoard fills in each query as Grafana does when "All" is chosen, and runs it.
func checkBoard(t *testing.T, prom server, r route) {
	var board struct {
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, r.dir+"grafana.json")), &board))
	require.Len(t, board.Panels, len(panels))
	values := []string{"$__rate_interval", "5m"}
	for _, v := range board.Templating.List {
		values = append(values, "$"+v.Name, v.AllValue)
	}
	fill := strings.NewReplacer(values...).Replace

	for _, v := range board.Templating.List {
		if v.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(v.Query)
			require.NotNil(t, parts, v.Query)
			prom.await(t, fmt.Sprintf(`%s and {job=%q, %s!=""}`, fill(parts[1]), r.job, parts[2]))
		}
	}
	for _, p := range board.Panels {
		require.NotEmpty(t, p.Targets)
		for _, target := range p.Targets {
			for _, result := range prom.await(t, fill(target.Expr)) {
				for _, label := range regexp.MustCompile(`\{\{(\w+)\}\}`).FindAllStringSubmatch(target.LegendFormat, -1) {
					assert.NotEmpty(t, result[label[1]], "the legend of %s", target.Expr)
				}
			}
		}
	}
}
