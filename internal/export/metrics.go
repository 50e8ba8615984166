package export

import (
	"fmt"

	"github.com/bulkhead/bulkhead"
)

type snapshot = bulkhead.Stats

// A Name is what Prometheus and OpenTelemetry each call one thing.
type Name struct{ Prom, OTel string }

// NameLabel is the label that holds a bulkhead's name.
var NameLabel = Name{"bulkhead", "bulkhead.name"}

// A Label splits a metric into a series for each of a fixed set of values. All
// are exported from the start, because increase() cannot see the first step of
// a series that appears later.
type Label struct {
	Name
	Values []string
}

// The labels.
var (
	Reason  = &Label{Name{"reason", "bulkhead.rejection.reason"}, valuesBelow(bulkhead.Reason(len(snapshot{}.RejectedBy)))}
	State   = &Label{Name{"state", "bulkhead.circuit.state"}, valuesBelow(bulkhead.CircuitForcedOpen + 1)}
	Outcome = &Label{Name{"outcome", "bulkhead.call.outcome"}, []string{"success", "error", "timeout", "panic", "ignored"}}

	Labels = []*Label{Reason, State, Outcome}
)

func valuesBelow[E interface {
	~int8 | ~uint8
	fmt.Stringer
}](end E) (all []string) {
	for v := E(0); v < end; v++ {
		all = append(all, v.String())
	}
	return all
}

// Kind says how a metric's values combine.
type Kind int

// The kinds.
const (
	Counter Kind = iota
	Amount       // goes up and down, and adds up across replicas
	Gauge        // does not add up
)

// Seconds is the unit of a duration. A metric in any other unit is a whole number.
const Seconds = "s"

// A Scalar is a metric with one number for each bulkhead and value of its label.
type Scalar struct {
	Name
	Kind       Kind
	Unit, Help string
	Label      *Label // nil if there is none
	// Read takes the index of the label's value. It returns Absent for a setting that was not made.
	Read func(s *snapshot, value int) float64
}

// Absent is the value of a series that is left out.
const Absent = -1

// A Histogram is a metric with a distribution of seconds for each bulkhead.
type Histogram struct {
	Name
	Help string
	Read func(*snapshot) *bulkhead.Histogram
}

// Scalars and Histograms are all the metrics.
var (
	Scalars = []Scalar{
		scalar(Amount, "limit", "limit", "{slot}", "Slots in force.",
			func(s *snapshot) int { return s.Limit }),
		scalar(Amount, "configured_limit", "configured_limit", "{slot}", "Slots before an adaptive limit or a quota lowers them.",
			func(s *snapshot) int { return s.ConfiguredLimit }),
		scalar(Amount, "ceiling", "ceiling", "{slot}", "The most slots that this process may ever hold.",
			func(s *snapshot) int { return ifSet(s.Ceiling) }),
		scalar(Gauge, "timeout_seconds", "timeout", Seconds, "How long an admitted call may run.",
			func(s *snapshot) float64 { return ifSet(s.Timeout.Seconds()) }),
		scalar(Gauge, "critical", "critical", "{bulkhead}", "1 if the bulkhead is critical.",
			func(s *snapshot) int { return oneIf(s.Critical) }),
		scalar(Gauge, "dry_run", "dry_run", "{bulkhead}", "1 if the bulkhead admits the calls that it would reject.",
			func(s *snapshot) int { return oneIf(s.DryRun) }),
		scalar(Amount, "in_flight_calls", "in_flight_calls", "{call}", "Calls that are running.",
			func(s *snapshot) int { return s.InFlight }),
		scalar(Amount, "waiting_calls", "waiting_calls", "{call}", "Calls that are waiting for a slot.",
			func(s *snapshot) int { return s.Waiting }),
		scalar(Gauge, "oldest_call_age_seconds", "oldest_call_age", Seconds, "How long the oldest running call has held its slot.",
			func(s *snapshot) float64 { return s.Oldest.Seconds() }),
		scalar(Amount, "overdue_calls", "overdue_calls", "{call}", "Calls that still hold a slot past their timeout.",
			func(s *snapshot) int { return s.Overdue }),
		scalar(Amount, "open_keys", "open_keys", "{key}", "Keys whose own circuit is open.",
			func(s *snapshot) int { return s.OpenKeys }),
		split(Amount, "circuit_state", "circuit.state", "{circuit}", "1 for the state that the circuit is in, and 0 for the others.",
			State, func(s *snapshot, state int) int { return oneIf(int(s.Circuit) == state) }),

		scalar(Counter, "saturated_seconds_total", "saturated_time", Seconds, "Time with every slot taken. Its rate is the share of time at capacity.",
			func(s *snapshot) float64 { return s.SaturatedTime.Seconds() }),
		scalar(Counter, "admissions_total", "admissions", "{call}", "Calls that were admitted.",
			func(s *snapshot) uint64 { return s.Admitted }),
		split(Counter, "rejections_total", "rejections", "{call}", "Calls that were turned away, by reason.",
			Reason, func(s *snapshot, reason int) uint64 { return s.RejectedBy[reason] }),
		scalar(Counter, "cancellations_total", "cancellations", "{call}", "Calls whose context ended before admission.",
			func(s *snapshot) uint64 { return s.Canceled }),
		split(Counter, "calls_total", "calls", "{call}", "Admitted calls that have ended, by outcome.",
			Outcome, func(s *snapshot, outcome int) uint64 {
				// Stats counts timeouts and panics inside Failed. Here they are apart, so that the outcomes add up.
				return [...]uint64{s.Succeeded, s.Failed - s.TimedOut - s.Panicked, s.TimedOut, s.Panicked, s.Ignored}[outcome]
			}),
		scalar(Counter, "dry_run_rejections_total", "dry_run_rejections", "{call}", "Calls that only a dry run let in.",
			func(s *snapshot) uint64 { return s.WouldReject }),
		scalar(Counter, "fallbacks_total", "fallbacks", "{call}", "Calls that went to their fallbacks.",
			func(s *snapshot) uint64 { return s.Fallbacks }),
		scalar(Counter, "skips_total", "skips", "{call}", "Rejections that DoOrSkip swallowed.",
			func(s *snapshot) uint64 { return s.Skipped }),
		scalar(Counter, "abandoned_bodies_total", "abandoned_bodies", "{body}", "Response bodies left open until their context ended.",
			func(s *snapshot) uint64 { return s.AbandonedBodies }),
	}

	Histograms = [...]Histogram{
		{prefixed("call_duration_seconds", "call.duration"), "How long calls held a slot.",
			func(s *snapshot) *bulkhead.Histogram { return &s.Latency }},
		{prefixed("wait_duration_seconds", "wait.duration"), "How long calls waited for a slot, of those that had to.",
			func(s *snapshot) *bulkhead.Histogram { return &s.Wait }},
	}
)

type number interface{ int | uint64 | float64 }

func prefixed(prom, otel string) Name { return Name{"bulkhead_" + prom, "bulkhead." + otel} }

func scalar[N number](kind Kind, prom, otel, unit, help string, read func(*snapshot) N) Scalar {
	return split(kind, prom, otel, unit, help, nil, func(s *snapshot, _ int) N { return read(s) })
}

func split[N number](kind Kind, prom, otel, unit, help string, label *Label, read func(*snapshot, int) N) Scalar {
	return Scalar{prefixed(prom, otel), kind, unit, help, label, func(s *snapshot, value int) float64 { return float64(read(s, value)) }}
}

func ifSet[N int | float64](v N) N {
	if v > 0 {
		return v
	}
	return Absent
}

func oneIf(ok bool) int {
	if ok {
		return 1
	}
	return 0
}
