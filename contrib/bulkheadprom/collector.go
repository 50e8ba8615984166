// Package bulkheadprom exports bulkheads to Prometheus:
//
//	prometheus.MustRegister(bulkheadprom.NewCollector(payments, kyc))
//
// The collector reads [bulkhead.Bulkhead.Stats] when it is scraped, so it adds
// nothing to a call. Each series has the label bulkhead, with the name; other
// labels take their values from fixed sets. This module also has alert rules
// for these metrics, in alerts.yml, and a Grafana board, in grafana.json.
package bulkheadprom

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/export"
)

// NewCollector returns a collector of the bulkheads' metrics. A registry takes
// any number of them.
//
// Registering it fails if a bulkhead is nil, or has the same name as another in
// this collector or in one that is already registered.
func NewCollector(bulkheads ...*bulkhead.Bulkhead) prometheus.Collector {
	if err := export.CheckNames(bulkheads); err != nil {
		return invalid(fmt.Errorf("bulkheadprom: %w", err))
	}
	return &fixedCollector{collector{export.Follow(export.Fixed(bulkheads), newSource)}}
}

// NewCollectorFor returns a collector of the bulkheads that are in r at each
// scrape. The series of a removed bulkhead end with it.
//
// Its series cannot be known beforehand, so it is an unchecked collector: it
// cannot be unregistered, and a name that another collector exports too is an
// error of the scrape. Registering it fails if r is nil.
func NewCollectorFor(r *bulkhead.Registry) prometheus.Collector {
	if r == nil {
		return invalid(errors.New("bulkheadprom: the registry is nil"))
	}
	return &collector{export.Follow(r.All(), newSource)}
}

// collector describes nothing, which tells a registry that its series may change.
type collector struct{ sources *export.Follower[*source] }

// fixedCollector has the same bulkheads for good, so a registry can check its series.
type fixedCollector struct{ collector }

// source is a bulkhead and a descriptor for each of its series. Every label is
// a constant one: that is how a registry tells that two collectors share a name,
// and it leaves no labels to build during a scrape.
type source struct {
	bulkhead   *bulkhead.Bulkhead
	created    *timestamppb.Timestamp
	scalars    []series
	histograms []*prometheus.Desc // in step with export.Histograms
}

type series struct {
	desc   *prometheus.Desc
	metric *export.Scalar
	value  int // the index of its label's value
}

func newSource(b *bulkhead.Bulkhead) *source {
	s, name := &source{bulkhead: b, created: timestamppb.New(export.Created(b))}, b.Name()
	byName := prometheus.Labels{export.NameLabel.Prom: name}
	for i := range export.Scalars {
		m := &export.Scalars[i]
		if m.Label == nil {
			s.scalars = append(s.scalars, series{prometheus.NewDesc(m.Prom, m.Help, nil, byName), m, 0})
			continue
		}
		for j, value := range m.Label.Values {
			labels := prometheus.Labels{export.NameLabel.Prom: name, m.Label.Prom: value}
			s.scalars = append(s.scalars, series{prometheus.NewDesc(m.Prom, m.Help, nil, labels), m, j})
		}
	}
	for _, m := range export.Histograms {
		s.histograms = append(s.histograms, prometheus.NewDesc(m.Prom, m.Help, nil, byName))
	}
	return s
}

func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *fixedCollector) Describe(ch chan<- *prometheus.Desc) {
	for _, s := range c.sources.Current() {
		for _, one := range s.scalars {
			ch <- one.desc
		}
		for _, desc := range s.histograms {
			ch <- desc
		}
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for _, s := range c.sources.Current() {
		// The registry keeps pointers into both, so they are new for each scrape.
		snap, samples := &snapshot{stats: s.bulkhead.Stats()}, make([]scalarSample, len(s.scalars))
		for i, one := range s.scalars {
			if v := one.metric.Read(&snap.stats, one.value); v != export.Absent {
				ch <- samples[i].set(one.desc, one.metric.Kind, v, s.created)
			}
		}
		for i, m := range export.Histograms {
			ch <- snap.histograms[i].set(s.histograms[i], m.Read(&snap.stats), s.created)
		}
	}
}

type snapshot struct {
	stats      bulkhead.Stats
	histograms [len(export.Histograms)]histogramSample
}

// invalid returns a collector that no registry accepts, which is how
// client_golang's own constructors report bad arguments.
func invalid(err error) prometheus.Collector {
	return invalidCollector{prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)}
}

type invalidCollector struct{ metric prometheus.Metric }

func (c invalidCollector) Describe(ch chan<- *prometheus.Desc) { ch <- c.metric.Desc() }
func (c invalidCollector) Collect(ch chan<- prometheus.Metric) { ch <- c.metric }
