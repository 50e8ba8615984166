package outcome

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/adaptive"
	"github.com/bulkhead/bulkhead/internal/circuit"
)

// Ending is all that is known of a call that has ended.
type Ending struct {
	circuit.Call // but for its Result, which ForCircuits fills in
	Outcome      Outcome
	Took         time.Duration // how long it held its slot
	OnCaller     time.Duration // how much of that it waited for its own caller
	HeldUp       bool          // some of its time was a nested call's wait for a slot
	NestedKey    *string       // of a nested call, which has had its say with that key's circuit
}

// healthyStream reports whether the call was delivering when it ended. Callers end
// most such streams by leaving, which must not hide that the dependency works.
func (e *Ending) healthyStream() bool { return e.Answered && Delivering(e.Latency, e.Took) }

// ForCircuits returns the ending as the breaker sees it.
func (e *Ending) ForCircuits() *circuit.Call {
	switch o := e.Outcome; {
	case o == Redirected:
		e.Result = circuit.Redirect
	case o.IsSuccess(), (o == Ignored || o == CallerSlow) && e.healthyStream():
		e.Result = circuit.Success
	case o == Ignored, o == CallerSlow, o == MarkedIgnored:
		e.Result = circuit.Ignored
	case e.Deferred, o == CutShort, o == CutOverdue:
		e.Result = circuit.Doubtful
	default:
		e.Result = circuit.Failure
	}
	return &e.Call
}

// ForAdaptive returns what the call says about the dependency's load.
func (e *Ending) ForAdaptive() adaptive.Outcome {
	switch o := e.Outcome; {
	case e.HeldUp:
		return adaptive.Unknown // it timed our own queue, and its nested calls speak for themselves
	case o == Succeeded, o == AnsweredNo:
		return adaptive.Succeeded
	case e.healthyStream() && (o == Ignored || o == CallerSlow || o == CutShort || o == CutOverdue || o == TimedOut):
		return adaptive.Succeeded // it was ended for its length
	case o == Overloaded, o == TimedOut:
		return adaptive.Overloaded
	case o == CutShort, o == CutOverdue:
		return adaptive.Abandoned
	default:
		return adaptive.Unknown
	}
}
