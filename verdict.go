package bulkhead

import (
	"context"
	"errors"
	"net"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/clock"
)

// verdict is what a finished call says about the dependency. From failed on,
// all are failures.
type verdict uint8

const (
	noVerdict verdict = iota
	succeeded
	ignored
	failed
	overloaded // the dependency was too slow, or asked for less load
	timedOut   // by Config.Timeout
	panicked   // or left by runtime.Goexit
	numVerdicts
)

// judge classifies the error of a call. Whether the caller gave up is read from
// its context and not from err, which drivers wrap or replace.
func (p *Permit) judge(err error) verdict {
	if errors.Is(err, ErrRejected) || errors.Is(p.parent.Err(), context.Canceled) {
		return ignored
	}
	if now := clock.Now(); now >= deadlineOf(p.parent) {
		// One impatient caller must not open everyone's circuit.
		if now.Sub(p.start) < p.b.slowCall {
			return ignored
		}
		return overloaded
	}
	if isFailure := p.b.cfg.IsFailure; isFailure != nil && !isFailure(err) {
		return succeeded
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() || errors.Is(err, ErrOverloaded) {
		return overloaded
	}
	return failed
}

// timedOut reports whether the bulkhead's timeout came before any cancellation.
// It trusts the clock, because the context's timer may not have run yet.
func (p *Permit) timedOut(now clock.Time) bool {
	if now < p.deadline {
		return false
	}
	cause := context.Cause(p.ctx)
	return cause == nil || errors.Is(cause, p.b.errTimeout)
}

// then merges the verdicts of two borrowers in a row. The later one stands, as
// a retry that succeeds should, unless it says nothing.
func (v verdict) then(later verdict) verdict {
	if v >= timedOut || later == ignored && v != noVerdict {
		return v
	}
	return later
}

// given lets the borrowers, who saw the dependency's own answer, speak for the owner.
func (v verdict) given(borrowed verdict) verdict {
	if v >= timedOut || borrowed == noVerdict {
		return v
	}
	return borrowed
}

func (v verdict) overload() bool { return v == overloaded || v == timedOut }

func (v verdict) result() circuit.Result {
	switch v {
	case succeeded:
		return circuit.Success
	case ignored:
		return circuit.Ignored
	default:
		return circuit.Failure
	}
}
