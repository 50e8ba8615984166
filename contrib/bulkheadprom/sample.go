package bulkheadprom

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/export"
)

// The samples here do the work of prometheus.NewConstMetric and NewConstHistogram.
// Those allocate every number of a protobuf message on its own, which comes to
// over 200 allocations for a bulkhead. A sample has room for its whole message.

type scalarSample struct {
	desc    *prometheus.Desc
	kind    export.Kind
	value   float64
	counter dto.Counter
	gauge   dto.Gauge
}

func (s *scalarSample) set(desc *prometheus.Desc, kind export.Kind, value float64, created *timestamppb.Timestamp) prometheus.Metric {
	s.desc, s.kind, s.value = desc, kind, value
	s.counter.Value, s.gauge.Value = &s.value, &s.value
	s.counter.CreatedTimestamp = created
	return s
}

func (s *scalarSample) Desc() *prometheus.Desc { return s.desc }

func (s *scalarSample) Write(out *dto.Metric) error {
	out.Label = prometheus.MakeLabelPairs(s.desc, nil)
	if s.kind == export.Counter {
		out.Counter = &s.counter
	} else {
		out.Gauge = &s.gauge
	}
	return nil
}

const numBounds = len(bulkhead.Histogram{}.Bounds)

type histogramSample struct {
	desc     *prometheus.Desc
	message  dto.Histogram
	pointers [numBounds]*dto.Bucket
	buckets  [numBounds]struct {
		message dto.Bucket
		bound   float64
		count   uint64
	}
}

// set keeps pointers into h.
func (s *histogramSample) set(desc *prometheus.Desc, h *bulkhead.Histogram, created *timestamppb.Timestamp) prometheus.Metric {
	var total uint64
	for i := range s.buckets {
		total += h.Counts[i]
		b := &s.buckets[i]
		b.bound, b.count = h.Bounds[i].Seconds(), total
		b.message.UpperBound, b.message.CumulativeCount = &b.bound, &b.count
		s.pointers[i] = &b.message
	}
	s.desc, s.message.CreatedTimestamp = desc, created
	s.message.SampleCount, s.message.SampleSum, s.message.Bucket = &h.Count, &h.Sum, s.pointers[:]
	return s
}

func (s *histogramSample) Desc() *prometheus.Desc { return s.desc }

func (s *histogramSample) Write(out *dto.Metric) error {
	out.Label, out.Histogram = prometheus.MakeLabelPairs(s.desc, nil), &s.message
	return nil
}
