package bulkhead

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"time"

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
	if now < p.deadline() {
		return nil
	}
	if cause := context.Cause(p.own.Load().ctx); cause != nil && !errors.Is(cause, p.settings.errTimeout) {
		return nil
	}
	return p.settings.errTimeout
}
