package bulkheadprom_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadprom"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

func named(name string) *bulkhead.Bulkhead {
	return bulkhead.MustNew(bulkhead.Config{Name: name, Limit: 10, Timeout: bulkhead.NoTimeout})
}

func succeed(context.Context) error { return nil }

func registry(t testing.TB, bulkheads ...*bulkhead.Bulkhead) *prometheus.Registry {
	t.Helper()
	reg := prometheus.NewRegistry()
	require.NoError(t, reg.Register(bulkheadprom.NewCollector(bulkheads...)))
	return reg
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func abandonBody(t *testing.T, b *bulkhead.Bulkhead) {
	t.Helper()
	client := bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: func(*http.Transport) http.RoundTripper {
		return roundTripper(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: io.NopCloser(strings.NewReader("unread"))}, nil
		})
	}})
	ctx, cancel := context.WithCancel(t.Context())
	_, err := client.Transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	require.NoError(t, err)
	cancel()
	synctest.Wait()
}

// Each kind of call is made a different number of times, so that no two series can be swapped unnoticed.
func TestEverySeriesReportsItsOwnFigure(t *testing.T) {
	want, err := os.ReadFile("testdata/metrics.txt")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 2, Ceiling: 50, Timeout: 4 * time.Second, MaxWait: time.Second, Critical: true})
		reg := prometheus.NewPedanticRegistry()
		require.NoError(t, reg.Register(bulkheadprom.NewCollector(b)))
		ctx := t.Context()
		gone, cancel := context.WithCancel(ctx)
		cancel()
		do := func(n int, ctx context.Context, fn func(context.Context) error) {
			for range n {
				_ = b.Do(ctx, fn)
			}
		}

		do(11, ctx, func(context.Context) error { time.Sleep(250 * time.Millisecond); return nil })
		do(5, ctx, func(context.Context) error { return errors.New("refused") })
		do(3, ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		do(7, gone, succeed)
		for range 4 {
			assert.Panics(t, func() { do(1, ctx, func(context.Context) error { panic("bug") }) })
		}
		for range 6 {
			abandonBody(t, b)
		}
		for range 2 {
			p, err := b.Acquire(ctx)
			require.NoError(t, err)
			defer p.Release(nil)
		}
		do(3, ctx, succeed) // each waits a second in vain
		go do(1, ctx, succeed)
		synctest.Wait()
		b.ForceCircuitOpen()
		for range 8 {
			_, _ = bulkhead.Call(ctx, b, func(context.Context) (int, error) { return 1, nil }, bulkhead.Value(0))
		}

		assert.NoError(t, testutil.GatherAndCompare(reg, strings.NewReader(string(want))))
		time.Sleep(time.Second) // the last waiter gives up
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
		require.NoError(t, b.DoOrSkip(t.Context(), succeed))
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
		_, ok := value(t, registry(t, named("plain")), name)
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
	kyc := named("kyc")
	for name, tc := range map[string]struct {
		before, bulkheads []*bulkhead.Bulkhead
		want              string
	}{
		"two with one name":       {nil, []*bulkhead.Bulkhead{kyc, named("mail"), named("kyc")}, `two bulkheads are named "kyc"`},
		"one given twice":         {nil, []*bulkhead.Bulkhead{kyc, kyc}, `two bulkheads are named "kyc"`},
		"nil":                     {nil, []*bulkhead.Bulkhead{kyc, nil}, "bulkhead 2 of 2 is nil"},
		"name already taken":      {[]*bulkhead.Bulkhead{kyc}, []*bulkhead.Bulkhead{named("mail"), named("kyc")}, `bulkhead="kyc"`},
		"all names already taken": {[]*bulkhead.Bulkhead{kyc}, []*bulkhead.Bulkhead{named("kyc")}, "duplicate metrics collector"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.ErrorContains(t, registry(t, tc.before...).Register(bulkheadprom.NewCollector(tc.bulkheads...)), tc.want)
		})
	}
}

func TestCollectorsComeAndGo(t *testing.T) {
	reg, later := registry(t, named("kyc")), bulkheadprom.NewCollector(named("mail"), named("search"))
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
	b, reg := named("kyc"), prometheus.NewRegistry()
	prometheus.WrapRegistererWith(prometheus.Labels{"app": "shop"}, reg).MustRegister(bulkheadprom.NewCollector(b))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 25 {
				assert.NoError(t, b.Do(t.Context(), succeed))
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
