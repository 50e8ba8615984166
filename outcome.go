package bulkhead

import (
	"context"
	"errors"
	"net"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// outcome is what a finished call says about the dependency. From failed on,
// all are failures.
type outcome uint8

const (
	noOutcome outcome = iota
	succeeded
	ignored
	failed
	overloaded // the dependency was too slow, or asked for less load
	timedOut   // by Config.Timeout
	panicked   // or left by runtime.Goexit
)

// judge classifies the error of a call. Whether the caller gave up is read from
// its context and not from err, which drivers wrap or replace.
func judge(ctx context.Context, s *settings, start clock.Time, err error) outcome {
	if errors.Is(err, ErrRejected) || errors.Is(ctx.Err(), context.Canceled) {
		return ignored
	}
	if now := clock.Now(); now >= clock.DeadlineOf(ctx) {
		// One impatient caller must not open everyone's circuit.
		if now.Sub(start) < s.breaker.SlowCall {
			return ignored
		}
		return overloaded
	}
	if isFailure := s.IsFailure; isFailure != nil && !isFailure(err) {
		return succeeded
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() || errors.Is(err, ErrOverloaded) {
		return overloaded
	}
	return failed
}

// mergeNested merges the outcomes of two borrowers in a row. The later one stands, as
// a retry that succeeds should, unless it says nothing.
func (o outcome) mergeNested(later outcome) outcome {
	if o >= timedOut || later == ignored && o != noOutcome {
		return o
	}
	return later
}

// withNested lets the borrowers, who saw the dependency's own answer, speak for the owner.
func (o outcome) withNested(borrowed outcome) outcome {
	if o >= timedOut || borrowed == noOutcome {
		return o
	}
	return borrowed
}

func (o outcome) overload() bool { return o == overloaded || o == timedOut }

func (o outcome) result() circuit.Result {
	switch o {
	case succeeded:
		return circuit.Success
	case ignored:
		return circuit.Ignored
	default:
		return circuit.Failure
	}
}

func (o outcome) counter() stats.Counter {
	return [...]stats.Counter{
		succeeded: stats.Succeeded, ignored: stats.Ignored, failed: stats.Failed, overloaded: stats.Failed,
		timedOut: stats.TimedOut, panicked: stats.Panicked,
	}[o]
}
