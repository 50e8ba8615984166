package bulkheadotel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/contrib/bulkheadotel"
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

func newReader(bulkheads ...*bulkhead.Bulkhead) metric.Reader {
	reader := metric.NewManualReader(metric.WithProducer(bulkheadotel.MustNewProducer(bulkheads...)))
	metric.NewMeterProvider(metric.WithReader(reader))
	return reader
}

// collect returns the data of each metric, by its name less "bulkhead.".
func collect(t *testing.T, reader metric.Reader) map[string]metricdata.Metrics {
	t.Helper()
	var rm metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &rm))
	require.Len(t, rm.ScopeMetrics, 1)
	assert.Equal(t, bulkheadotel.ScopeName, rm.ScopeMetrics[0].Scope.Name)
	all := map[string]metricdata.Metrics{}
	for _, m := range rm.ScopeMetrics[0].Metrics {
		require.Regexp(t, `^bulkhead(\.[a-z]+(_[a-z]+)*)+$`, m.Name)
		require.NotEmpty(t, m.Description, m.Name)
		all[strings.TrimPrefix(m.Name, "bulkhead.")] = m
	}
	return all
}

// describe writes one bulkhead's part of each metric as "kind unit value...".
// Of the points that have a second attribute, it leaves out those at 0.
func describe(metrics map[string]metricdata.Metrics, name string) map[string]string {
	all := map[string]string{}
	for key, m := range metrics {
		var kind, values string
		sum := map[bool]string{true: "counter", false: "updown"}
		switch d := m.Data.(type) {
		case metricdata.Sum[int64]:
			kind, values = sum[d.IsMonotonic], describePoints(d.DataPoints, name)
		case metricdata.Sum[float64]:
			kind, values = sum[d.IsMonotonic], describePoints(d.DataPoints, name)
		case metricdata.Gauge[int64]:
			kind, values = "gauge", describePoints(d.DataPoints, name)
		case metricdata.Gauge[float64]:
			kind, values = "gauge", describePoints(d.DataPoints, name)
		case metricdata.Histogram[float64]:
			kind, values = "histogram", describeBuckets(d.DataPoints, name)
		}
		if values != "" {
			all[key] = kind + " " + m.Unit + values
		}
	}
	return all
}

func about(set attribute.Set, name string) bool {
	v, _ := set.Value("bulkhead.name")
	return v.AsString() == name
}

func describePoints[N int64 | float64](points []metricdata.DataPoint[N], name string) (text string) {
	for _, p := range points {
		others, _ := p.Attributes.Filter(attribute.NewDenyKeysFilter("bulkhead.name"))
		switch {
		case !about(p.Attributes, name):
		case others.Len() == 0:
			text += fmt.Sprint(" ", p.Value)
		case p.Value != 0:
			text += fmt.Sprint(" ", others.Encoded(attribute.DefaultEncoder()), ":", p.Value)
		}
	}
	return text
}

func describeBuckets(points []metricdata.HistogramDataPoint[float64], name string) (text string) {
	for _, p := range points {
		if !about(p.Attributes, name) {
			continue
		}
		text += fmt.Sprintf(" count:%d sum:%g", p.Count, p.Sum)
		for i, n := range p.BucketCounts {
			if n > 0 && i == len(p.Bounds) {
				text += fmt.Sprintf(" over:%d", n)
			} else if n > 0 {
				text += fmt.Sprintf(" %g:%d", p.Bounds[i], n)
			}
		}
	}
	return text
}

// Each kind of call is made a different number of times, so that no two metrics can be swapped unnoticed.
func TestEveryMetricReportsItsOwnFigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 9, Ceiling: 50, Timeout: 2 * time.Minute, MaxWait: time.Second, Critical: true})
		reader, ctx := newReader(named("before"), b, named("after")), t.Context()
		gone, cancel := context.WithCancel(ctx)
		cancel()
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		client := server.Client(b)
		for n, call := range map[int]func(){
			11: func() { _ = b.Do(ctx, func(context.Context) error { time.Sleep(250 * time.Millisecond); return nil }) },
			5:  func() { _ = b.Do(ctx, func(context.Context) error { return errors.New("refused") }) },
			3:  func() { _ = b.Do(ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }) },
			4:  func() { assert.Panics(t, func() { _ = b.Do(ctx, func(context.Context) error { panic("bug") }) }) },
			7:  func() { _ = b.Do(gone, succeed) },
			6: func() {
				ctx, abandon := context.WithCancel(ctx)
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
				_, err := client.Do(req)
				assert.NoError(t, err)
				abandon()
				synctest.Wait()
			},
		} {
			for range n {
				call()
			}
		}
		bulkheadtest.Saturate(t, b)
		for range 2 {
			_, _ = bulkhead.Call(ctx, b, func(context.Context) (int, error) { return 1, nil }, bulkhead.Value(0))
		}
		require.NoError(t, b.SetLimit(8))
		var waiter sync.WaitGroup
		defer waiter.Wait()
		waiter.Go(func() { _ = b.Do(ctx, succeed) })
		synctest.Wait()

		assert.Equal(t, map[string]string{
			"limit":            "updown {slot} 8",
			"configured_limit": "updown {slot} 8",
			"ceiling":          "updown {slot} 50",
			"timeout":          "gauge s 120",
			"critical":         "gauge {bulkhead} 1",
			"dry_run":          "gauge {bulkhead} 0",
			"in_flight_calls":  "updown {call} 9",
			"waiting_calls":    "updown {call} 1",
			"circuit.state":    "updown {circuit} bulkhead.circuit.state=closed:1",
			"saturated_time":   "counter s 2",
			"admissions":       "counter {call} 38",
			"rejections":       "counter {call} bulkhead.rejection.reason=wait_timeout:2",
			"cancellations":    "counter {call} 7",
			"calls": "counter {call} bulkhead.call.outcome=success:11 bulkhead.call.outcome=error:5" +
				" bulkhead.call.outcome=timeout:3 bulkhead.call.outcome=panic:4 bulkhead.call.outcome=ignored:6",
			"dry_run_rejections": "counter {call} 0",
			"fallbacks":          "counter {call} 2",
			"skips":              "counter {call} 0",
			"abandoned_bodies":   "counter {body} 6",
			"call.duration":      "histogram s count:29 sum:362.75 0.0001:15 0.25:11 over:3",
			"wait.duration":      "histogram s count:2 sum:2 1:2",
		}, describe(collect(t, reader), "kyc"))
	})
}

func TestDryRunSkipsAndCircuitAreReportedUnderAnyName(t *testing.T) {
	const name = "<script>\"a\\b\",c=d\né"
	b := bulkhead.MustNew(bulkhead.Config{Name: name, Limit: 1, Timeout: time.Hour, DryRun: true})
	bulkheadtest.Saturate(t, b)
	for range 3 {
		require.NoError(t, b.Do(t.Context(), succeed))
	}
	bulkheadtest.Trip(t, b)
	require.NoError(t, b.DoOrSkip(t.Context(), succeed))
	assert.Subset(t, describe(collect(t, newReader(b)), name), map[string]string{
		"dry_run":            "gauge {bulkhead} 1",
		"dry_run_rejections": "counter {call} 3",
		"skips":              "counter {call} 1",
		"circuit.state":      "updown {circuit} bulkhead.circuit.state=forced_open:1",
		"rejections":         "counter {call} bulkhead.rejection.reason=circuit_open:1",
	})
}

func TestWhatIsAbsentIsNotExported(t *testing.T) {
	metrics := collect(t, newReader(named("plain")))
	assert.NotContains(t, metrics, "ceiling")
	assert.NotContains(t, metrics, "timeout")

	var rm metricdata.ResourceMetrics
	require.NoError(t, newReader().Collect(t.Context(), &rm))
	assert.Empty(t, rm.ScopeMetrics)
}

func TestDataIsCumulativeEvenIfTheReaderPrefersDeltas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := named("kyc"), time.Now()
		reader := metric.NewManualReader(metric.WithProducer(bulkheadotel.MustNewProducer(b)),
			metric.WithTemporalitySelector(metric.DeltaTemporalitySelector))
		metric.NewMeterProvider(metric.WithReader(reader))
		for calls := 1; calls <= 2; calls++ {
			require.NoError(t, b.Do(t.Context(), succeed))
			time.Sleep(time.Minute)
			metrics := collect(t, reader)
			sum, durations := metrics["admissions"].Data.(metricdata.Sum[int64]), metrics["call.duration"].Data.(metricdata.Histogram[float64])
			assert.Equal(t, metricdata.CumulativeTemporality, sum.Temporality)
			assert.Equal(t, metricdata.CumulativeTemporality, durations.Temporality)
			s, d := sum.DataPoints[0], durations.DataPoints[0]
			assert.Equal(t, []time.Time{start, time.Now(), start, time.Now()}, []time.Time{s.StartTime, s.Time, d.StartTime, d.Time})
			assert.EqualValues(t, calls, s.Value)
			assert.EqualValues(t, calls, d.Count)
		}
	})
}

// The SDK writes its own instruments into whatever the last collection left behind.
func TestAReaderMayOverwriteWhatItWasGiven(t *testing.T) {
	reader := newReader(named("kyc"))
	first := collect(t, reader)["call.duration"].Data.(metricdata.Histogram[float64]).DataPoints[0]
	first.Bounds[0], first.BucketCounts[0] = 42, 42
	second := collect(t, reader)["call.duration"].Data.(metricdata.Histogram[float64]).DataPoints[0]
	assert.Equal(t, 0.0001, second.Bounds[0])
	assert.Zero(t, second.BucketCounts[0])
}

func TestBadInputIsNamed(t *testing.T) {
	kyc := named("kyc")
	for want, bulkheads := range map[string][]*bulkhead.Bulkhead{
		`bulkheadotel: two bulkheads are named "kyc"`: {kyc, named("mail"), named("kyc")},
		"bulkheadotel: bulkhead 2 of 2 is nil":        {kyc, nil},
	} {
		_, err := bulkheadotel.NewProducer(bulkheads...)
		assert.EqualError(t, err, want)
		assert.PanicsWithError(t, want, func() { bulkheadotel.MustNewProducer(bulkheads...) })
	}
}
