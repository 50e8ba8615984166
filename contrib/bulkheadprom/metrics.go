package bulkheadprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhead/bulkhead"
)

type stats = bulkhead.Stats

// identity names one series of every bulkhead.
type identity struct {
	name, help   string
	label, value string // one more label, if any
}

func (id identity) desc(bulkheadName string) *prometheus.Desc {
	labels := prometheus.Labels{"bulkhead": bulkheadName}
	if id.label != "" {
		labels[id.label] = id.value
	}
	return prometheus.NewDesc("bulkhead_"+id.name, id.help, nil, labels)
}

type scalar struct {
	identity
	kind     prometheus.ValueType
	read     func(*stats) float64
	optional bool // a setting that is left out unless it is above 0
}

func gauge[T int | float64](name, help string, read func(*stats) T) scalar {
	return scalar{identity: identity{name: name, help: help}, kind: prometheus.GaugeValue,
		read: func(s *stats) float64 { return float64(read(s)) }}
}

func counter[T uint64 | float64](name, help string, read func(*stats) T) scalar {
	return scalar{identity: identity{name: name + "_total", help: help}, kind: prometheus.CounterValue,
		read: func(s *stats) float64 { return float64(read(s)) }}
}

func flag(name, help string, read func(*stats) bool) scalar {
	return gauge(name, help, func(s *stats) int {
		if read(s) {
			return 1
		}
		return 0
	})
}

func (m scalar) with(label, value string) scalar {
	m.label, m.value = label, value
	return m
}

func (m scalar) ifSet() scalar {
	m.optional = true
	return m
}

func outcome(value string, read func(*stats) uint64) scalar {
	return counter("calls", "Admitted calls that have ended, by outcome.", read).with("outcome", value)
}

// scalars has every value of every label, even those still at 0, because
// increase() cannot see the first step of a series that appears later.
var scalars = func() []scalar {
	all := []scalar{
		gauge("limit", "Slots in force.", func(s *stats) int { return s.Limit }),
		gauge("configured_limit", "Slots before an adaptive limit or a quota lowers them.", func(s *stats) int { return s.ConfiguredLimit }),
		gauge("ceiling", "The most slots that this process may ever hold.", func(s *stats) int { return s.Ceiling }).ifSet(),
		gauge("timeout_seconds", "How long an admitted call may run.", func(s *stats) float64 { return s.Timeout.Seconds() }).ifSet(),
		flag("critical", "1 if the bulkhead is critical.", func(s *stats) bool { return s.Critical }),
		flag("dry_run", "1 if the bulkhead admits the calls that it would reject.", func(s *stats) bool { return s.DryRun }),
		gauge("in_flight_calls", "Calls that are running.", func(s *stats) int { return s.InFlight }),
		gauge("waiting_calls", "Calls that are waiting for a slot.", func(s *stats) int { return s.Waiting }),

		counter("saturated_seconds", "Time with every slot taken. Its rate is the share of time at capacity.",
			func(s *stats) float64 { return s.SaturatedTime.Seconds() }),
		counter("admissions", "Calls that were admitted.", func(s *stats) uint64 { return s.Admitted }),
		counter("cancellations", "Calls whose context ended before admission.", func(s *stats) uint64 { return s.Canceled }),
		counter("dry_run_rejections", "Calls that only a dry run let in.", func(s *stats) uint64 { return s.WouldReject }),
		counter("fallbacks", "Calls that went to their fallbacks.", func(s *stats) uint64 { return s.Fallbacks }),
		counter("skips", "Rejections that DoOrSkip swallowed.", func(s *stats) uint64 { return s.Skipped }),
		counter("abandoned_bodies", "Response bodies left open until their context ended.", func(s *stats) uint64 { return s.AbandonedBodies }),

		// Stats counts timeouts and panics inside Failed. Here they are apart, so that the outcomes add up.
		outcome("success", func(s *stats) uint64 { return s.Succeeded }),
		outcome("error", func(s *stats) uint64 { return s.Failed - s.TimedOut - s.Panicked }),
		outcome("timeout", func(s *stats) uint64 { return s.TimedOut }),
		outcome("panic", func(s *stats) uint64 { return s.Panicked }),
		outcome("ignored", func(s *stats) uint64 { return s.Ignored }),
	}
	for reason := range bulkhead.Reason(len(stats{}.RejectedBy)) {
		all = append(all, counter("rejections", "Calls that were turned away, by reason.",
			func(s *stats) uint64 { return s.RejectedBy[reason] }).with("reason", reason.String()))
	}
	for state := range bulkhead.CircuitForcedOpen + 1 {
		all = append(all, flag("circuit_state", "1 for the state that the circuit is in, and 0 for the others.",
			func(s *stats) bool { return s.Circuit == state }).with("state", state.String()))
	}
	return all
}()

var histograms = [...]struct {
	identity
	read func(*stats) *bulkhead.Histogram
}{
	{identity{name: "call_duration_seconds", help: "How long calls held a slot."},
		func(s *stats) *bulkhead.Histogram { return &s.Latency }},
	{identity{name: "wait_duration_seconds", help: "How long calls waited for a slot, of those that had to."},
		func(s *stats) *bulkhead.Histogram { return &s.Wait }},
}
