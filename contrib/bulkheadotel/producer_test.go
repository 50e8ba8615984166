package bulkheadotel_test

import (
	"fmt"
	"strings"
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
	"github.com/bulkhead/bulkhead/internal/export/exporttest"
)

func TestMain(m *testing.M) { exporttest.Main(m) }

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

func TestEveryMetricReportsItsOwnFigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := newReader(exporttest.Named("before"), exporttest.Used(t), exporttest.Named("after"))
		assert.Equal(t, map[string]string{
			"limit":            "updown {slot} 8",
			"configured_limit": "updown {slot} 8",
			"ceiling":          "updown {slot} 50",
			"timeout":          "gauge s 120",
			"critical":         "gauge {bulkhead} 1",
			"dry_run":          "gauge {bulkhead} 0",
			"in_flight_calls":  "updown {call} 9",
			"waiting_calls":    "updown {call} 1",
			"oldest_call_age":  "gauge s 1",
			"overdue_calls":    "updown {call} 0",
			"open_keys":        "updown {key} 0",
			"circuit.state":    "updown {circuit} bulkhead.circuit.state=forced_open:1",
			"saturated_time":   "counter s 1",
			"admissions":       "counter {call} 38",
			"rejections":       "counter {call} bulkhead.rejection.reason=wait_timeout:1 bulkhead.rejection.reason=circuit_open:12",
			"cancellations":    "counter {call} 7",
			"calls": "counter {call} bulkhead.call.outcome=success:11 bulkhead.call.outcome=error:5" +
				" bulkhead.call.outcome=timeout:3 bulkhead.call.outcome=panic:4 bulkhead.call.outcome=ignored:6",
			"dry_run_rejections": "counter {call} 0",
			"fallbacks":          "counter {call} 12",
			"skips":              "counter {call} 0",
			"abandoned_bodies":   "counter {body} 6",
			"call.duration":      "histogram s count:29 sum:362.75 0.0001:15 0.25:11 over:3",
			"wait.duration":      "histogram s count:1 sum:1 1:1",
		}, describe(collect(t, reader), "kyc"))
	})
}

func TestDryRunSkipsAndCircuitAreReportedUnderAnyName(t *testing.T) {
	const name = "<script>\"a\\b\",c=d\né"
	b := bulkhead.MustNew(bulkhead.Config{Name: name, Limit: 1, Timeout: time.Hour, DryRun: true})
	bulkheadtest.Saturate(t, b)
	for range 3 {
		require.NoError(t, b.Do(t.Context(), exporttest.Succeed))
	}
	bulkheadtest.Trip(t, b)
	require.NoError(t, b.DoOrSkip(t.Context(), exporttest.Succeed))
	assert.Subset(t, describe(collect(t, newReader(b)), name), map[string]string{
		"dry_run":            "gauge {bulkhead} 1",
		"dry_run_rejections": "counter {call} 3",
		"skips":              "counter {call} 1",
		"circuit.state":      "updown {circuit} bulkhead.circuit.state=forced_open:1",
		"rejections":         "counter {call} bulkhead.rejection.reason=circuit_open:1",
	})
}

func TestWhatIsAbsentIsNotExported(t *testing.T) {
	metrics := collect(t, newReader(exporttest.Named("plain")))
	assert.NotContains(t, metrics, "ceiling")
	assert.NotContains(t, metrics, "timeout")

	var rm metricdata.ResourceMetrics
	require.NoError(t, newReader().Collect(t.Context(), &rm))
	assert.Empty(t, rm.ScopeMetrics)
}

func TestDataIsCumulativeEvenIfTheReaderPrefersDeltas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := exporttest.Named("kyc"), time.Now()
		reader := metric.NewManualReader(metric.WithProducer(bulkheadotel.MustNewProducer(b)),
			metric.WithTemporalitySelector(func(metric.InstrumentKind) metricdata.Temporality { return metricdata.DeltaTemporality }))
		metric.NewMeterProvider(metric.WithReader(reader))
		for calls := 1; calls <= 2; calls++ {
			require.NoError(t, b.Do(t.Context(), exporttest.Succeed))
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
	reader := newReader(exporttest.Named("kyc"))
	first := collect(t, reader)["call.duration"].Data.(metricdata.Histogram[float64]).DataPoints[0]
	first.Bounds[0], first.BucketCounts[0] = 42, 42
	second := collect(t, reader)["call.duration"].Data.(metricdata.Histogram[float64]).DataPoints[0]
	assert.Equal(t, 0.0001, second.Bounds[0])
	assert.Zero(t, second.BucketCounts[0])
}

func TestBadInputIsNamed(t *testing.T) {
	kyc := exporttest.Named("kyc")
	for want, bulkheads := range map[string][]*bulkhead.Bulkhead{
		`bulkheadotel: two bulkheads are named "kyc"`: {kyc, exporttest.Named("mail"), exporttest.Named("kyc")},
		"bulkheadotel: bulkhead 2 of 2 is nil":        {kyc, nil},
	} {
		_, err := bulkheadotel.NewProducer(bulkheads...)
		assert.EqualError(t, err, want)
		assert.PanicsWithError(t, want, func() { bulkheadotel.MustNewProducer(bulkheads...) })
	}
}

func TestAProducerFollowsARegistryWithEachBulkheadsOwnStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r bulkhead.Registry
		began := time.Now()
		r.MustNew(exporttest.Plain("early"))
		time.Sleep(time.Minute)
		reader := metric.NewManualReader(metric.WithProducer(bulkheadotel.NewProducerFor(&r)))
		metric.NewMeterProvider(metric.WithReader(reader))
		aMinuteLater := func() (points []string) {
			time.Sleep(time.Minute)
			for _, p := range collect(t, reader)["admissions"].Data.(metricdata.Sum[int64]).DataPoints {
				name, _ := p.Attributes.Value("bulkhead.name")
				points = append(points, fmt.Sprint(name.AsString(), " ", p.Value, " since ", p.StartTime.Sub(began)))
			}
			return points
		}

		require.NoError(t, r.MustNew(exporttest.Plain("kyc")).Do(t.Context(), exporttest.Succeed))
		assert.Equal(t, []string{"early 0 since 0s", "kyc 1 since 1m0s"}, aMinuteLater())
		r.Remove("early")
		r.Remove("kyc")
		r.MustNew(exporttest.Plain("kyc"))
		assert.Equal(t, []string{"kyc 0 since 2m0s"}, aMinuteLater())
	})
	assert.PanicsWithValue(t, "bulkheadotel: the registry is nil", func() { bulkheadotel.NewProducerFor(nil) })
}
