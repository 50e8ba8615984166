// Package bulkheadotel exports bulkheads as OpenTelemetry metrics:
//
//	reader := metric.NewPeriodicReader(exporter, metric.WithProducer(bulkheadotel.MustNewProducer(payments, kyc)))
//
// It plugs into a reader, and not into a Meter, because the API has no
// asynchronous histogram: a Meter could report latency only by adding work to
// every call. A producer reads [bulkhead.Bulkhead.Stats] at collection time.
// The SDK applies neither views nor a temporality preference to a producer, so
// sums and histograms are always cumulative.
//
// Each data point has the attribute bulkhead.name; other attributes take their
// values from fixed sets. For metrics that end up in Prometheus, this module has
// alert rules, in alerts.yml, and a Grafana board, in grafana.json.
package bulkheadotel

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/export"
)

// ScopeName is the instrumentation scope of the metrics.
const ScopeName = "github.com/bulkhead/bulkhead/contrib/bulkheadotel"

// NewProducer returns a producer of the bulkheads' metrics, for
// [metric.WithProducer]. Readers may share it. It is an error if a bulkhead is
// nil, or if two have the same name.
func NewProducer(bulkheads ...*bulkhead.Bulkhead) (metric.Producer, error) {
	if err := export.CheckNames(bulkheads); err != nil {
		return nil, fmt.Errorf("bulkheadotel: %w", err)
	}
	return &producer{export.Follow(export.Fixed(bulkheads), newSource)}, nil
}

// MustNewProducer is like [NewProducer] but panics on an error.
func MustNewProducer(bulkheads ...*bulkhead.Bulkhead) metric.Producer {
	p, err := NewProducer(bulkheads...)
	if err != nil {
		panic(err)
	}
	return p
}

// NewProducerFor returns a producer of the bulkheads that are in r at each
// collection. The points of a removed bulkhead end with it, and one that takes
// its name has a start time of its own. It panics if r is nil.
func NewProducerFor(r *bulkhead.Registry) metric.Producer {
	if r == nil {
		panic("bulkheadotel: the registry is nil")
	}
	return &producer{export.Follow(r.All(), newSource)}
}

type producer struct{ sources *export.Follower[*source] }

// Produce shares no slice between two results, because the SDK reuses what it is given.
func (p *producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	sources := p.sources.Current()
	if len(sources) == 0 {
		return nil, nil
	}
	readings := make([]reading, len(sources))
	for i, s := range sources {
		readings[i] = reading{s, s.bulkhead.Stats(), time.Now()}
	}

	metrics := make([]metricdata.Metrics, 0, len(export.Scalars)+len(export.Histograms))
	for _, m := range export.Scalars {
		collect := scalarData[int64]
		if m.Unit == export.Seconds {
			collect = scalarData[float64]
		}
		if data := collect(m, readings); data != nil {
			metrics = append(metrics, metricdata.Metrics{Name: m.OTel, Unit: m.Unit, Description: m.Help, Data: data})
		}
	}
	for _, m := range export.Histograms {
		metrics = append(metrics, metricdata.Metrics{Name: m.OTel, Unit: export.Seconds, Description: m.Help, Data: histogramData(m, readings)})
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: ScopeName}, Metrics: metrics}}, nil
}
