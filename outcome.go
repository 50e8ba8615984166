package bulkhead

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"time"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// outcome is what a finished call says about the dependency. The constants are in
// three groups: successes, calls that say nothing, and failures.
type outcome uint8

const (
	noOutcome outcome = iota

	succeeded
	answeredNo // the dependency worked, and declined: a 4xx other than 429
	redirected // a success, unless the redirect is followed

	ignored       // its caller gave up, or it met a rejection further down
	callerSlow    // it ran into Timeout, mostly by waiting for its own caller
	cutShort      // its caller's deadline came before anything could be told
	markedIgnored // it returned ErrIgnored

	cutOverdue // its caller's deadline came after the normal latency, and nothing succeeded meanwhile
	failed
	overloaded // the dependency was too slow, or asked for less load
	timedOut   // by Timeout or IdleTimeout
	panicked   // or left by runtime.Goexit
)

// classify judges the error of a call whose caller was still waiting for it.
func classify(err error, isFailure func(error) bool) outcome {
	if status, ok := errors.AsType[StatusError](err); ok && isNo(int(status)) {
		return answeredNo
	}
	if isFailure != nil && !isFailure(err) || isFailure == nil && errors.Is(err, sql.ErrNoRows) {
		return succeeded
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() || errors.Is(err, ErrOverloaded) {
		return overloaded
	}
	return failed
}

// isNo reports whether an HTTP status says that the request, not the server, is at fault.
func isNo(status int) bool { return status/100 == 4 && status != 429 }

// delivering reports whether a call that ran for took was a stream in progress,
// and not one long wait.
func delivering(latency, took time.Duration) bool { return latency < took/2 }

func (o outcome) success() bool  { return o >= succeeded && o <= redirected }
func (o outcome) failure() bool  { return o >= cutOverdue }
func (o outcome) overload() bool { return o == overloaded || o == timedOut }

// outranksTimeout reports whether o stands even if the call ran out of time.
func (o outcome) outranksTimeout() bool { return o == markedIgnored || o == timedOut || o == panicked }

// mergeNested merges the outcomes of two nested calls in a row. The later one
// stands, as a retry that succeeds should, unless it says nothing.
func (o outcome) mergeNested(later outcome) outcome {
	earlierSpoke := o != noOutcome && o != redirected
	if o == panicked || earlierSpoke && !later.success() && !later.failure() {
		return o
	}
	return later
}

// withNested lets the nested calls, which saw the dependency's own answers, speak
// for the call that made them.
func (o outcome) withNested(nested outcome, isFailureSet bool) outcome {
	switch {
	case nested == panicked:
		return nested
	case nested == noOutcome, o.outranksTimeout():
		return o
	case o == callerSlow && nested != failed && nested != overloaded: // a failing answer stands
		return o
	case o == overloaded && nested.success(), o == failed && nested == succeeded && isFailureSet:
		return o
	default:
		return nested
	}
}

func (o outcome) counter() stats.Counter {
	switch {
	case o.success():
		return stats.Succeeded
	case o == timedOut:
		return stats.TimedOut
	case o == panicked:
		return stats.Panicked
	case o.failure():
		return stats.Failed
	default:
		return stats.Ignored
	}
}

// ending is all that is known of a call that has ended.
type ending struct {
	circuit.Call
	outcome   outcome
	took      time.Duration // how long it held its slot
	onCaller  time.Duration // how much of that it waited for its own caller
	answered  bool          // it was a stream that began well
	heldUp    bool          // some of its time was a nested call's wait for a slot
	nestedKey *string       // of a nested call, which has had its say with that key's circuit
}

// healthyStream reports whether the call was delivering when it ended. Callers end
// most such streams by leaving, which must not hide that the dependency works.
func (e *ending) healthyStream() bool { return e.answered && delivering(e.Latency, e.took) }

// forCircuits returns the ending as the breaker sees it.
func (e *ending) forCircuits(deferred bool) *circuit.Call {
	switch o := e.outcome; {
	case o == redirected:
		e.Result = circuit.Redirect
	case o.success(), (o == ignored || o == callerSlow) && e.healthyStream():
		e.Result = circuit.Success
	case o == ignored, o == callerSlow, o == markedIgnored:
		e.Result = circuit.Ignored
	case deferred, o == cutShort, o == cutOverdue:
		e.Result = circuit.Doubtful
	default:
		e.Result = circuit.Failure
	}
	e.Answered, e.Deferred = e.answered, deferred
	return &e.Call
}

// permitState is one word, so that exactly one of a racing owner and borrower
// sees that it was the last.
type permitState uint32

const (
	released permitState = 1 << iota // the owner is done
	lent                             // a borrower is running
	armed                            // ctx and cancel are set
	answered                         // the dependency has begun to answer
	idled                            // it ran into IdleTimeout
	reported                         // it was logged as overdue
	heldUp                           // a nested call had to wait for a slot of its own
	credited                         // the circuits took its redirect for a success

	ownShift    = 8  // the owner's outcome
	nestedShift = 16 // the borrowers' outcome
)

func (s permitState) ended() bool { return s&(released|lent) == released }

func (s permitState) outcome(isFailureSet bool) outcome {
	return outcome(s>>ownShift).withNested(outcome(s>>nestedShift), isFailureSet)
}

// judge classifies the error of a call. Whether the caller gave up is read from
// its context and not from err, which drivers wrap or replace.
func (p *Permit) judge(err error) outcome {
	now := clock.Now()
	switch {
	case errors.Is(err, ErrIgnored):
		return markedIgnored
	case errors.Is(err, ErrRejected) || errors.Is(p.parent.Err(), context.Canceled):
		return ignored
	case now < clock.DeadlineOf(p.parent):
		return classify(err, p.settings.IsFailure)
	}
	// The caller's deadline ended it. One impatient caller must not open everyone's circuit.
	switch latency := p.times(now).Latency; {
	case delivering(latency, now.Sub(p.start)):
		return ignored
	case latency >= p.settings.breaker.SlowCall:
		return overloaded
	case p.b.circuits.Outlasted(p.start, latency):
		return cutOverdue
	default:
		return cutShort
	}
}

// withTimeout returns the outcome of a call that ended as o, given its timeouts.
func (p *Permit) withTimeout(o outcome, now clock.Time) outcome {
	switch err := p.timeoutError(now); {
	case err == nil, o.outranksTimeout():
		return o
	case err == p.settings.errTimeout && p.times(now).OnCaller > now.Sub(p.start)/2:
		return callerSlow
	default:
		return timedOut
	}
}

// timeoutError returns the error of the timeout that came before any
// cancellation, or nil. It trusts the clock, because the context's timer may not
// have run yet.
func (p *Permit) timeoutError(now clock.Time) *timeoutError {
	if p.load()&idled != 0 {
		return p.settings.errIdle
	}
	if now < p.deadline {
		return nil
	}
	if cause := context.Cause(p.ctx); cause != nil && !errors.Is(cause, p.settings.errTimeout) {
		return nil
	}
	return p.settings.errTimeout
}
