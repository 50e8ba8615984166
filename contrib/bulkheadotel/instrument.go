package bulkheadotel

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/bulkhead/bulkhead"
)

type stats = bulkhead.Stats

// collection is one reading of every bulkhead.
type collection struct {
	stats      []stats
	start, now time.Time
}

// instrument is one metric, and how to make its data.
type instrument struct {
	name, unit, description string
	// variants are the values of a second attribute, each with a point for every bulkhead.
	variants []attribute.KeyValue
	// collect returns nil if there are no points.
	collect func(*collection, []attribute.Set) metricdata.Aggregation
}

// attributes returns a set for each point of one bulkhead.
func (inst instrument) attributes(bulkheadName string) []attribute.Set {
	name := attribute.String("bulkhead.name", bulkheadName)
	if inst.variants == nil {
		return []attribute.Set{attribute.NewSet(name)}
	}
	sets := make([]attribute.Set, len(inst.variants))
	for i, variant := range inst.variants {
		sets[i] = attribute.NewSet(name, variant)
	}
	return sets
}

type kind int

const (
	counter kind = iota
	upDown       // an amount that adds up across replicas
	gauge        // one that does not
)

// absent is the value of a setting that was not made, and gets no point.
const absent = -1

// scalar describes a metric with one point for each bulkhead.
func scalar[N int64 | float64](k kind, name, unit, description string, read func(*stats) N) instrument {
	return split(k, name, unit, description, nil, func(s *stats, _ int) N { return read(s) })
}

// split describes a metric with a point for each variant. read gets its index.
func split[N int64 | float64](k kind, name, unit, description string, variants []attribute.KeyValue, read func(*stats, int) N) instrument {
	each := max(len(variants), 1)
	return instrument{name, unit, description, variants, func(c *collection, sets []attribute.Set) metricdata.Aggregation {
		points := make([]metricdata.DataPoint[N], 0, len(sets))
		for i, set := range sets {
			if v := read(&c.stats[i/each], i%each); v != absent {
				points = append(points, metricdata.DataPoint[N]{Attributes: set, StartTime: c.start, Time: c.now, Value: v})
			}
		}
		switch {
		case len(points) == 0:
			return nil
		case k == gauge:
			return metricdata.Gauge[N]{DataPoints: points}
		default:
			return metricdata.Sum[N]{DataPoints: points, Temporality: metricdata.CumulativeTemporality, IsMonotonic: k == counter}
		}
	}}
}

func histogram(name, description string, read func(*stats) *bulkhead.Histogram) instrument {
	return instrument{name, "s", description, nil, func(c *collection, sets []attribute.Set) metricdata.Aggregation {
		points := make([]metricdata.HistogramDataPoint[float64], len(sets))
		bounds := make([][len(bulkhead.Histogram{}.Bounds)]float64, len(sets))
		for i, set := range sets {
			h := read(&c.stats[i])
			for j, bound := range h.Bounds {
				bounds[i][j] = bound.Seconds()
			}
			points[i] = metricdata.HistogramDataPoint[float64]{
				Attributes: set, StartTime: c.start, Time: c.now,
				Count: h.Count, Sum: h.Sum, Bounds: bounds[i][:], BucketCounts: h.Counts[:],
			}
		}
		return metricdata.Histogram[float64]{DataPoints: points, Temporality: metricdata.CumulativeTemporality}
	}}
}
