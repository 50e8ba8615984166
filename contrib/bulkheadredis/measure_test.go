package bulkheadredis_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

var (
	measure   = flag.Duration("measure", 0, "take the figures of docs/fleet.md, each over this long, and simulate the largest fleets")
	firstSeed = flag.Uint64("seed", 0, "the first seed of the simulations")
)

// offerLoad runs the headline load from separate processes, and returns the share of calls rejected.
func offerLoad(t *testing.T, spec processSpec, rateOf func(int) float64) float64 {
	provider := startProvider(t)
	var reports []*os.File
	for i := range loadReplicas {
		report, stdout, err := os.Pipe()
		require.NoError(t, err)
		t.Cleanup(func() { _ = report.Close() })
		spec.ID, spec.Provider, spec.Seed, spec.Rate = strconv.Itoa(i), provider.url, uint64(i), rateOf(i)
		startProcess(t, spec, stdout, os.Kill)
		require.NoError(t, stdout.Close())
		require.NoError(t, report.SetDeadline(time.Now().Add(spec.Span+time.Minute)))
		reports = append(reports, report)
	}
	var offered, rejected float64
	for _, report := range reports {
		var stats bulkhead.Stats
		require.NoError(t, json.NewDecoder(report).Decode(&stats))
		offered, rejected = offered+float64(stats.Admitted+stats.Rejected), rejected+float64(stats.Rejected)
	}
	_, peak, served := provider.read()
	t.Logf("rejected %.0f of %.0f (%.2f%%), peak %d", rejected, offered, 100*rejected/offered, peak)
	assert.LessOrEqual(t, peak, loadTotal)
	assert.EqualValues(t, offered-rejected, served)
	return rejected / offered
}

func fleetSpec(t *testing.T, maxWait, span time.Duration) processSpec {
	return processSpec{
		Redis: redistest.Start(t).Addr, Limit: loadTotal, Total: loadTotal,
		Grace:   lease, // so that the whole total is there when Join returns
		Timeout: 2 * time.Second, MaxWait: maxWait, Span: span,
	}
}

func skipUnlessMeasuring(t *testing.T) {
	if *measure == 0 {
		t.Skip("needs -measure")
	}
}

func TestMeasureRejections(t *testing.T) {
	skipUnlessMeasuring(t)
	for name, rateOf := range loadShapes {
		for _, maxWait := range []time.Duration{loadMaxWait, 0} {
			t.Run(fmt.Sprintf("%s, MaxWait %v, fleet", name, maxWait), func(t *testing.T) {
				t.Parallel()
				offerLoad(t, fleetSpec(t, maxWait, *measure), rateOf)
			})
			t.Run(fmt.Sprintf("%s, MaxWait %v, fixed split", name, maxWait), func(t *testing.T) {
				t.Parallel()
				offerLoad(t, processSpec{Limit: loadTotal / loadReplicas, MaxWait: maxWait, Span: *measure}, rateOf)
			})
		}
	}
}

func TestMeasureRedisLoad(t *testing.T) {
	skipUnlessMeasuring(t)
	for _, tt := range []struct {
		replicas, total int
		rate            float64 // of each
	}{{loadReplicas, loadTotal, loadRate / loadReplicas}, {1000, 50, 0.1}, {1000, 4000, 8}, {1000, 500, 8}} {
		t.Run(fmt.Sprintf("%d replicas, total %d, %.1f calls a second each", tt.replicas, tt.total, tt.rate), func(t *testing.T) {
			server := redistest.Start(t)
			var provider meter
			var joined, load sync.WaitGroup
			bulkheads := make([]*bulkhead.Bulkhead, tt.replicas)
			for i := range bulkheads {
				bulkheads[i] = newBulkhead(bulkhead.Config{Timeout: 2 * time.Second, MaxWait: loadMaxWait})
				joined.Go(func() {
					m, err := bulkheadredis.Join(t.Context(), redistest.Connect(t, server.Addr), bulkheads[i],
						bulkheadredis.Config{Name: fleetName, Total: tt.total, Grace: lease, Logger: silent})
					if assert.NoError(t, err) {
						t.Cleanup(func() { assert.NoError(t, m.Leave(context.Background())) })
					}
				})
			}
			joined.Wait()
			require.NoError(t, server.Client.ConfigResetStat(t.Context()).Err())
			cpu := cpuSeconds(t, server.Client)
			for i, b := range bulkheads {
				load.Go(func() {
					arrive(t.Context(), uint64(i), tt.rate, *measure, func() {
						_ = b.Do(t.Context(), func(context.Context) error { provider.serve(loadCall); return nil })
					})
				})
			}
			load.Wait()
			cpu = cpuSeconds(t, server.Client) - cpu

			var scripts, micros float64
			_, err := fmt.Sscanf(infoField(t, server.Client, "commandstats", "cmdstat_evalsha"), "calls=%g,usec=%g", &scripts, &micros)
			require.NoError(t, err)
			var rejected float64
			for _, b := range bulkheads {
				rejected += float64(b.Stats().Rejected)
			}
			_, peak, served := provider.read()
			t.Logf("%.0f scripts/s, %.0f µs each, %.1f%% of a core, key of %d KiB; rejected %.2f%%, peak %d",
				scripts/measure.Seconds(), micros/scripts, 100*cpu/measure.Seconds(),
				server.Client.MemoryUsage(t.Context(), fleetKey, 0).Val()/1024, 100*rejected/(rejected+float64(served)), peak)
			assert.LessOrEqual(t, peak, tt.total)
		})
	}
}

func infoField(t *testing.T, client *redis.Client, section, name string) string {
	_, rest, _ := strings.Cut(client.Info(t.Context(), section).Val(), name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func cpuSeconds(t *testing.T, client *redis.Client) (sum float64) {
	for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
		seconds, err := strconv.ParseFloat(infoField(t, client, "cpu", field), 64)
		require.NoError(t, err)
		sum += seconds
	}
	return sum
}
