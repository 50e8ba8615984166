package bulkheadotel_test

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadotel"
)

func Example() {
	payments := bulkhead.MustNew(bulkhead.Config{Name: "payments", Limit: 30, Timeout: 2 * time.Second})
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})
	var exporter printer // an OTLP exporter, in a real program

	reader := metric.NewPeriodicReader(exporter, metric.WithProducer(bulkheadotel.MustNewProducer(payments, kyc)))
	provider := metric.NewMeterProvider(metric.WithReader(reader))

	ctx := context.Background()
	_ = kyc.Do(ctx, func(context.Context) error { return nil })
	_ = provider.Shutdown(ctx) // exports one last time
	// Output:
	// bulkhead.call.duration payments 0
	// bulkhead.call.duration kyc 1
	// bulkhead.wait.duration payments 0
	// bulkhead.wait.duration kyc 0
}

func ExampleNewProducerFor() {
	var registry bulkhead.Registry
	var exporter printer // an OTLP exporter, in a real program

	reader := metric.NewPeriodicReader(exporter, metric.WithProducer(bulkheadotel.NewProducerFor(&registry)))
	provider := metric.NewMeterProvider(metric.WithReader(reader))

	registry.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})
	_ = provider.Shutdown(context.Background()) // exports one last time
	// Output:
	// bulkhead.call.duration kyc 0
	// bulkhead.wait.duration kyc 0
}

// printer is a metric.Exporter that prints the count of each histogram.
type printer struct{}

func (printer) Export(_ context.Context, rm *metricdata.ResourceMetrics) error {
	for _, m := range rm.ScopeMetrics[0].Metrics {
		histogram, _ := m.Data.(metricdata.Histogram[float64])
		for _, point := range histogram.DataPoints {
			name, _ := point.Attributes.Value("bulkhead.name")
			fmt.Println(m.Name, name.AsString(), point.Count)
		}
	}
	return nil
}

func (printer) Temporality(k metric.InstrumentKind) metricdata.Temporality {
	return metric.DefaultTemporalitySelector(k)
}

func (printer) Aggregation(k metric.InstrumentKind) metric.Aggregation {
	return metric.DefaultAggregationSelector(k)
}

func (printer) ForceFlush(context.Context) error { return nil }
func (printer) Shutdown(context.Context) error   { return nil }
