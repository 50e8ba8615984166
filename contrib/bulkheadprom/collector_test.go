package bulkheadprom_test

import (
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadprom"
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
)

func TestMain(m *testing.M) { exporttest.Main(m) }

func registry(t testing.TB, bulkheads ...*bulkhead.Bulkhead) *prometheus.Registry {
	t.Helper()
	reg := prometheus.NewRegistry()
	require.NoError(t, reg.Register(bulkheadprom.NewCollector(bulkheads...)))
	return reg
}

func TestEverySeriesReportsItsOwnFigure(t *testing.T) {
	want, err := os.ReadFile("testdata/metrics.txt")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		reg := prometheus.NewPedanticRegistry()
		require.NoError(t, reg.Register(bulkheadprom.NewCollector(exporttest.Used(t))))
		assert.NoError(t, testutil.GatherAndCompare(reg, strings.NewReader(string(want))))
	})
}

// value returns the one series of a metric, or false if there is none.
func value(t *testing.T, g prometheus.Gatherer, name string) (float64, bool) {
	t.Helper()
	families, err := g.Gather()
	require.NoError(t, err)
	for _, f := range families {
		if f.GetName() == name {
			require.Len(t, f.Metric, 1)
			return f.Metric[0].GetCounter().GetValue() + f.Metric[0].GetGauge().GetValue(), true
		}
	}
	return 0, false
}

func TestDryRunAndSkipsAreCounted(t *testing.T) {
	b := bulkhead.MustNew(bulkhead.Config{Name: "mail", Limit: 1, Timeout: time.Hour, DryRun: true})
	for range 4 {
		p, err := b.Acquire(t.Context())
		require.NoError(t, err)
		defer p.Release(nil)
	}
	require.NoError(t, b.SetLimit(0))
	for range 2 {
		require.NoError(t, b.DoOrSkip(t.Context(), exporttest.Succeed))
	}
	reg := registry(t, b)
	for name, want := range map[string]float64{
		"bulkhead_dry_run": 1, "bulkhead_critical": 0, "bulkhead_in_flight_calls": 4,
		"bulkhead_dry_run_rejections_total": 3, "bulkhead_skips_total": 2, "bulkhead_limit": 0,
	} {
		got, ok := value(t, reg, name)
		assert.True(t, ok, name)
		assert.Equal(t, want, got, name)
	}
}

func TestAbsentSettingsHaveNoSeries(t *testing.T) {
	for _, name := range []string{"bulkhead_ceiling", "bulkhead_timeout_seconds"} {
		_, ok := value(t, registry(t, exporttest.Named("plain")), name)
		assert.False(t, ok, name)
	}
}

func TestNamesFollowTheConventions(t *testing.T) {
	b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 1, Ceiling: 1, Timeout: time.Second})
	problems, err := testutil.CollectAndLint(bulkheadprom.NewCollector(b))
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestRegistrationNamesBadInput(t *testing.T) {
	kyc := exporttest.Named("kyc")
	for name, tc := range map[string]struct {
		before, bulkheads []*bulkhead.Bulkhead
		want              string
	}{
		"two with one name":       {nil, []*bulkhead.Bulkhead{kyc, exporttest.Named("mail"), exporttest.Named("kyc")}, `two bulkheads are named "kyc"`},
		"one given twice":         {nil, []*bulkhead.Bulkhead{kyc, kyc}, `two bulkheads are named "kyc"`},
		"nil":                     {nil, []*bulkhead.Bulkhead{kyc, nil}, "bulkhead 2 of 2 is nil"},
		"name already taken":      {[]*bulkhead.Bulkhead{kyc}, []*bulkhead.Bulkhead{exporttest.Named("mail"), exporttest.Named("kyc")}, `bulkhead="kyc"`},
		"all names already taken": {[]*bulkhead.Bulkhead{kyc}, []*bulkhead.Bulkhead{exporttest.Named("kyc")}, "duplicate metrics collector"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.ErrorContains(t, registry(t, tc.before...).Register(bulkheadprom.NewCollector(tc.bulkheads...)), tc.want)
		})
	}
}

func TestCollectorsComeAndGo(t *testing.T) {
	reg, later := registry(t, exporttest.Named("kyc")), bulkheadprom.NewCollector(exporttest.Named("mail"), exporttest.Named("search"))
	limits := func() int {
		n, err := testutil.GatherAndCount(reg, "bulkhead_limit")
		require.NoError(t, err)
		return n
	}
	require.NoError(t, reg.Register(later))
	assert.Equal(t, 3, limits())
	require.True(t, reg.Unregister(later))
	assert.Equal(t, 1, limits())
}

// A wrapping registerer appends to each metric's labels and sorts them in
// place, so scrapes that share a slice would race or corrupt each other.
func TestScrapesOverlapEachOtherAndCalls(t *testing.T) {
	b, reg := exporttest.Named("kyc"), prometheus.NewRegistry()
	prometheus.WrapRegistererWith(prometheus.Labels{"app": "shop"}, reg).MustRegister(bulkheadprom.NewCollector(b))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 25 {
				assert.NoError(t, b.Do(t.Context(), exporttest.Succeed))
				_, err := reg.Gather()
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
	assert.NoError(t, testutil.GatherAndCompare(reg, strings.NewReader(`
# HELP bulkhead_admissions_total Calls that were admitted.
# TYPE bulkhead_admissions_total counter
bulkhead_admissions_total{app="shop",bulkhead="kyc"} 100
`), "bulkhead_admissions_total"))
}

func TestACollectorFollowsARegistry(t *testing.T) {
	var r, other bulkhead.Registry
	reg := registry(t, exporttest.Named("fixed"))
	require.NoError(t, reg.Register(bulkheadprom.NewCollectorFor(&r)))
	require.NoError(t, reg.Register(bulkheadprom.NewCollectorFor(&other)))
	expect := func(series string) {
		t.Helper()
		assert.NoError(t, testutil.GatherAndCompare(reg, strings.NewReader(`
# HELP bulkhead_admissions_total Calls that were admitted.
# TYPE bulkhead_admissions_total counter
bulkhead_admissions_total{bulkhead="fixed"} 0
`+series+"\n"), "bulkhead_admissions_total"))
	}

	expect("")
	require.NoError(t, r.MustNew(exporttest.Plain("kyc")).Do(t.Context(), exporttest.Succeed))
	expect(`bulkhead_admissions_total{bulkhead="kyc"} 1`)
	r.Remove("kyc")
	r.MustNew(exporttest.Plain("kyc"))
	expect(`bulkhead_admissions_total{bulkhead="kyc"} 0`)
	r.Remove("kyc")
	expect("")

	assert.ErrorContains(t, reg.Register(bulkheadprom.NewCollectorFor(nil)), "the registry is nil")
}

func TestCountersSayWhenTheirBulkheadWasMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, made := exporttest.Named("kyc"), time.Now().UTC()
		time.Sleep(time.Minute)
		families, err := registry(t, b).Gather()
		require.NoError(t, err)
		byName := map[string]*dto.Metric{}
		for _, f := range families {
			byName[f.GetName()] = f.Metric[0]
		}
		assert.Equal(t, made, byName["bulkhead_admissions_total"].Counter.CreatedTimestamp.AsTime())
		assert.Equal(t, made, byName["bulkhead_call_duration_seconds"].Histogram.CreatedTimestamp.AsTime())
	})
}
