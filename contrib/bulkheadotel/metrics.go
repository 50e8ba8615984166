package bulkheadotel

import (
	"fmt"

	"go.opentelemetry.io/otel/attribute"

	"github.com/bulkhead/bulkhead"
)

var instruments = []instrument{
	scalar(upDown, "bulkhead.limit", "{slot}", "Slots in force.",
		func(s *stats) int64 { return int64(s.Limit) }),
	scalar(upDown, "bulkhead.configured_limit", "{slot}", "Slots before an adaptive limit or a quota lowers them.",
		func(s *stats) int64 { return int64(s.ConfiguredLimit) }),
	scalar(upDown, "bulkhead.ceiling", "{slot}", "The most slots that this process may ever hold.",
		func(s *stats) int64 { return ifSet(int64(s.Ceiling)) }),
	scalar(gauge, "bulkhead.timeout", "s", "How long an admitted call may run.",
		func(s *stats) float64 { return ifSet(s.Timeout.Seconds()) }),
	scalar(gauge, "bulkhead.critical", "{bulkhead}", "1 if the bulkhead is critical.",
		func(s *stats) int64 { return oneIf(s.Critical) }),
	scalar(gauge, "bulkhead.dry_run", "{bulkhead}", "1 if the bulkhead admits the calls that it would reject.",
		func(s *stats) int64 { return oneIf(s.DryRun) }),
	scalar(upDown, "bulkhead.in_flight_calls", "{call}", "Calls that are running.",
		func(s *stats) int64 { return int64(s.InFlight) }),
	scalar(upDown, "bulkhead.waiting_calls", "{call}", "Calls that are waiting for a slot.",
		func(s *stats) int64 { return int64(s.Waiting) }),
	split(upDown, "bulkhead.circuit.state", "{circuit}", "1 for the state that the circuit is in, and 0 for the others.",
		enum("bulkhead.circuit.state", bulkhead.CircuitForcedOpen+1),
		func(s *stats, state int) int64 { return oneIf(int(s.Circuit) == state) }),

	scalar(counter, "bulkhead.saturated_time", "s", "Time with every slot taken. Its rate is the share of time at capacity.",
		func(s *stats) float64 { return s.SaturatedTime.Seconds() }),
	scalar(counter, "bulkhead.admissions", "{call}", "Calls that were admitted.",
		func(s *stats) int64 { return int64(s.Admitted) }),
	split(counter, "bulkhead.rejections", "{call}", "Calls that were turned away, by reason.",
		enum("bulkhead.rejection.reason", bulkhead.Reason(len(stats{}.RejectedBy))),
		func(s *stats, reason int) int64 { return int64(s.RejectedBy[reason]) }),
	scalar(counter, "bulkhead.cancellations", "{call}", "Calls whose context ended before admission.",
		func(s *stats) int64 { return int64(s.Canceled) }),
	// Stats counts timeouts and panics inside Failed. Here they are apart, so that the outcomes add up.
	split(counter, "bulkhead.calls", "{call}", "Admitted calls that have ended, by outcome.",
		[]attribute.KeyValue{outcome("success"), outcome("error"), outcome("timeout"), outcome("panic"), outcome("ignored")},
		func(s *stats, i int) int64 {
			return int64([...]uint64{s.Succeeded, s.Failed - s.TimedOut - s.Panicked, s.TimedOut, s.Panicked, s.Ignored}[i])
		}),
	scalar(counter, "bulkhead.dry_run_rejections", "{call}", "Calls that only a dry run let in.",
		func(s *stats) int64 { return int64(s.WouldReject) }),
	scalar(counter, "bulkhead.fallbacks", "{call}", "Calls that went to their fallbacks.",
		func(s *stats) int64 { return int64(s.Fallbacks) }),
	scalar(counter, "bulkhead.skips", "{call}", "Rejections that DoOrSkip swallowed.",
		func(s *stats) int64 { return int64(s.Skipped) }),
	scalar(counter, "bulkhead.abandoned_bodies", "{body}", "Response bodies left open until their context ended.",
		func(s *stats) int64 { return int64(s.AbandonedBodies) }),

	histogram("bulkhead.call.duration", "How long calls held a slot.",
		func(s *stats) *bulkhead.Histogram { return &s.Latency }),
	histogram("bulkhead.wait.duration", "How long calls waited for a slot, of those that had to.",
		func(s *stats) *bulkhead.Histogram { return &s.Wait }),
}

var outcome = attribute.Key("bulkhead.call.outcome").String

// enum returns an attribute for each value below end.
func enum[E interface {
	~int8 | ~uint8
	fmt.Stringer
}](key attribute.Key, end E) (all []attribute.KeyValue) {
	for v := E(0); v < end; v++ {
		all = append(all, key.String(v.String()))
	}
	return all
}

func ifSet[N int64 | float64](v N) N {
	if v > 0 {
		return v
	}
	return absent
}

func oneIf(ok bool) int64 {
	if ok {
		return 1
	}
	return 0
}
