// Package outcome names the ways in which a call can end, and says what each means
// to the counters, the circuits and the adaptive limit.
package outcome

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/stats"
)

// Outcome is what a finished call says about the dependency.
type Outcome uint8

// The outcomes, in three groups: successes, calls that say nothing, and failures.
const (
	None Outcome = iota

	Succeeded
	AnsweredNo // the dependency worked, and declined: a 4xx other than 429
	Redirected // a success, unless the redirect is followed

	Ignored       // its caller gave up, or it met a rejection further down
	CallerSlow    // it ran into Timeout, mostly by waiting for its own caller
	CutShort      // its caller's deadline came before anything could be told
	MarkedIgnored // it returned ErrIgnored

	CutOverdue // its caller's deadline came after the normal latency, and nothing succeeded meanwhile
	Failed
	Overloaded // the dependency was too slow, or asked for less load
	TimedOut   // by Timeout or IdleTimeout
	Panicked   // or left by runtime.Goexit
)

// IsNo reports whether an HTTP status says that the request, not the server, is at fault.
func IsNo(status int) bool { return status/100 == 4 && status != 429 }

// Delivering reports whether a call that ran for took was a stream in progress,
// and not one long wait.
func Delivering(latency, took time.Duration) bool { return latency < took/2 }

// IsSuccess reports whether the dependency worked.
func (o Outcome) IsSuccess() bool { return o >= Succeeded && o <= Redirected }

// IsFailure reports whether the call counts against the dependency.
func (o Outcome) IsFailure() bool { return o >= CutOverdue }

// OutranksTimeout reports whether o stands even if the call ran out of time.
func (o Outcome) OutranksTimeout() bool { return o == MarkedIgnored || o == TimedOut || o == Panicked }

// MergeNested merges the outcomes of two nested calls in a row. The later one
// stands, as a retry that succeeds should, unless it says nothing.
func (o Outcome) MergeNested(later Outcome) Outcome {
	earlierSpoke := o != None && o != Redirected
	if o == Panicked || earlierSpoke && !later.IsSuccess() && !later.IsFailure() {
		return o
	}
	return later
}

// WithNested lets the nested calls, which saw the dependency's own answers, speak
// for the call that made them.
func (o Outcome) WithNested(nested Outcome, isFailureSet bool) Outcome {
	switch {
	case nested == Panicked:
		return nested
	case nested == None, o.OutranksTimeout():
		return o
	case o == CallerSlow && nested != Failed && nested != Overloaded: // a failing answer stands
		return o
	case o == Overloaded && nested.IsSuccess(), o == Failed && nested == Succeeded && isFailureSet:
		return o
	default:
		return nested
	}
}

// Counter returns where a call with this outcome is counted.
func (o Outcome) Counter() stats.Counter {
	switch {
	case o.IsSuccess():
		return stats.Succeeded
	case o == TimedOut:
		return stats.TimedOut
	case o == Panicked:
		return stats.Panicked
	case o.IsFailure():
		return stats.Failed
	default:
		return stats.Ignored
	}
}
