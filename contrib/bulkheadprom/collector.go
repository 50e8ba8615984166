// Package bulkheadprom exports bulkheads to Prometheus:
//
//	prometheus.MustRegister(bulkheadprom.NewCollector(payments, kyc))
//
// The collector reads [bulkhead.Bulkhead.Stats] when it is scraped, so it adds
// nothing to a call. Each series has the label bulkhead, with the name; other
// labels take their values from fixed sets. The file alerts.yml in this module
// has alert rules for these metrics.
package bulkheadprom

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhead/bulkhead"
)

// NewCollector returns a collector of the bulkheads' metrics. A registry takes
// any number of them.
//
// Registering it fails if a bulkhead is nil, or has the same name as another in
// this collector or in one that is already registered.
func NewCollector(bulkheads ...*bulkhead.Bulkhead) prometheus.Collector {
	c := &collector{sources: make([]source, len(bulkheads))}
	seen := make(map[string]bool, len(bulkheads))
	for i, b := range bulkheads {
		if b == nil {
			return invalid(fmt.Errorf("bulkheadprom: bulkhead %d of %d is nil", i+1, len(bulkheads)))
		}
		name := b.Stats().Name
		if seen[name] {
			return invalid(fmt.Errorf("bulkheadprom: two bulkheads are named %q", name))
		}
		seen[name] = true
		c.sources[i] = newSource(b, name)
	}
	return c
}

type collector struct{ sources []source }

// source is a bulkhead and a descriptor for each of its series. Every label is
// a constant one: that is how a registry tells that two collectors share a name,
// and it leaves no labels to build during a scrape.
type source struct {
	bulkhead   *bulkhead.Bulkhead
	scalars    []*prometheus.Desc // in step with the package's scalars
	histograms []*prometheus.Desc // likewise
}

func newSource(b *bulkhead.Bulkhead, name string) source {
	s := source{bulkhead: b}
	for _, m := range scalars {
		s.scalars = append(s.scalars, m.desc(name))
	}
	for _, m := range histograms {
		s.histograms = append(s.histograms, m.desc(name))
	}
	return s
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, s := range c.sources {
		for _, d := range s.scalars {
			ch <- d
		}
		for _, d := range s.histograms {
			ch <- d
		}
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for _, s := range c.sources {
		// The registry keeps pointers into both, so they are new for each scrape.
		snap, samples := &snapshot{stats: s.bulkhead.Stats()}, make([]scalarSample, len(scalars))
		for i, m := range scalars {
			if v := m.read(&snap.stats); v > 0 || !m.optional {
				ch <- samples[i].set(s.scalars[i], m.kind, v)
			}
		}
		for i, m := range histograms {
			ch <- snap.histograms[i].set(s.histograms[i], m.read(&snap.stats))
		}
	}
}

type snapshot struct {
	stats      bulkhead.Stats
	histograms [len(histograms)]histogramSample
}

// invalid returns a collector that no registry accepts, which is how
// client_golang's own constructors report bad arguments.
func invalid(err error) prometheus.Collector {
	return invalidCollector{prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)}
}

type invalidCollector struct{ metric prometheus.Metric }

func (c invalidCollector) Describe(ch chan<- *prometheus.Desc) { ch <- c.metric.Desc() }
func (c invalidCollector) Collect(ch chan<- prometheus.Metric) { ch <- c.metric }
