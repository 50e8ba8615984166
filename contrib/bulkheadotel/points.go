package bulkheadotel

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/export"
)

// source is a bulkhead, and what its data points have in every collection.
type source struct {
	bulkhead *bulkhead.Bulkhead
	start    time.Time // when its counters were 0
	// attributes has a set for each value of a label. Under nil is the one set with only the name.
	attributes map[*export.Label][]attribute.Set
}

func newSource(b *bulkhead.Bulkhead) *source {
	name := attribute.String(export.NameLabel.OTel, b.Name())
	attributes := map[*export.Label][]attribute.Set{nil: {attribute.NewSet(name)}}
	for _, label := range export.Labels {
		for _, value := range label.Values {
			attributes[label] = append(attributes[label], attribute.NewSet(name, attribute.String(label.OTel, value)))
		}
	}
	return &source{b, export.Created(b), attributes}
}

// reading is a source's part of one collection.
type reading struct {
	*source
	stats bulkhead.Stats
	at    time.Time
}

// scalarData returns nil if there are no points. There is at least one reading.
func scalarData[N int64 | float64](m export.Scalar, readings []reading) metricdata.Aggregation {
	points := make([]metricdata.DataPoint[N], 0, len(readings)*len(readings[0].attributes[m.Label]))
	for i := range readings {
		r := &readings[i]
		for value, set := range r.attributes[m.Label] {
			if v := m.Read(&r.stats, value); v != export.Absent {
				points = append(points, metricdata.DataPoint[N]{Attributes: set, StartTime: r.start, Time: r.at, Value: N(v)})
			}
		}
	}
	switch {
	case len(points) == 0:
		return nil
	case m.Kind == export.Gauge:
		return metricdata.Gauge[N]{DataPoints: points}
	default:
		return metricdata.Sum[N]{DataPoints: points, Temporality: metricdata.CumulativeTemporality, IsMonotonic: m.Kind == export.Counter}
	}
}

func histogramData(m export.Histogram, readings []reading) metricdata.Aggregation {
	points := make([]metricdata.HistogramDataPoint[float64], len(readings))
	bounds := make([][len(bulkhead.Histogram{}.Bounds)]float64, len(readings))
	for i := range readings {
		r := &readings[i]
		h := m.Read(&r.stats)
		for j, bound := range h.Bounds {
			bounds[i][j] = bound.Seconds()
		}
		points[i] = metricdata.HistogramDataPoint[float64]{
			Attributes: r.attributes[nil][0], StartTime: r.start, Time: r.at,
			Count: h.Count, Sum: h.Sum, Bounds: bounds[i][:], BucketCounts: h.Counts[:],
		}
	}
	return metricdata.Histogram[float64]{DataPoints: points, Temporality: metricdata.CumulativeTemporality}
}
