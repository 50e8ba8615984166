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
// values from fixed sets.
package bulkheadotel

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead"
)

// ScopeName is the instrumentation scope of the metrics.
const ScopeName = "github.com/bulkhead/bulkhead/contrib/bulkheadotel"

// NewProducer returns a producer of the bulkheads' metrics, for
// [metric.WithProducer]. Readers may share it. It is an error if a bulkhead is
// nil, or if two have the same name.
func NewProducer(bulkheads ...*bulkhead.Bulkhead) (metric.Producer, error) {
	p := &producer{bulkheads: slices.Clone(bulkheads), start: time.Now(), attributes: make([][]attribute.Set, len(instruments))}
	seen := make(map[string]bool, len(bulkheads))
	for i, b := range bulkheads {
		if b == nil {
			return nil, fmt.Errorf("bulkheadotel: bulkhead %d of %d is nil", i+1, len(bulkheads))
		}
		name := b.Stats().Name
		if seen[name] {
			return nil, fmt.Errorf("bulkheadotel: two bulkheads are named %q", name)
		}
		seen[name] = true
		for j, inst := range instruments {
			p.attributes[j] = append(p.attributes[j], inst.attributes(name)...)
		}
	}
	return p, nil
}

// MustNewProducer is like [NewProducer] but panics on an error.
func MustNewProducer(bulkheads ...*bulkhead.Bulkhead) metric.Producer {
	p, err := NewProducer(bulkheads...)
	if err != nil {
		panic(err)
	}
	return p
}

type producer struct {
	bulkheads  []*bulkhead.Bulkhead
	start      time.Time
	attributes [][]attribute.Set // for each instrument, those of its points, bulkhead by bulkhead
}

// Produce shares no slice between two results, because the SDK reuses what it is given.
func (p *producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	if len(p.bulkheads) == 0 {
		return nil, nil
	}
	c := collection{stats: make([]stats, len(p.bulkheads)), start: p.start}
	for i, b := range p.bulkheads {
		c.stats[i] = b.Stats()
	}
	c.now = time.Now()

	metrics := make([]metricdata.Metrics, 0, len(instruments))
	for i, inst := range instruments {
		if data := inst.collect(&c, p.attributes[i]); data != nil {
			metrics = append(metrics, metricdata.Metrics{Name: inst.name, Unit: inst.unit, Description: inst.description, Data: data})
		}
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: ScopeName}, Metrics: metrics}}, nil
}
