package bulkhead

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/stats"
)

var (
	// ErrRejected matches every [*RejectedError], with [errors.Is].
	ErrRejected = errors.New("bulkhead: call rejected")

	// ErrOverloaded marks an error by which a dependency asks for less load.
	// Wrap it in what a call returns to make an adaptive limit back off.
	// Timeouts, and the client's responses with status 429 or 503, need no such mark.
	ErrOverloaded = errors.New("dependency overloaded")

	// ErrIgnored marks an error that says nothing about the dependency, such as
	// bad input. A call that returns an error which wraps it is counted as ignored,
	// whatever else happened in it but a panic.
	ErrIgnored = errors.New("not the dependency's fault")
)

// Reason says why a call was rejected.
type Reason int8

// The reasons for a rejection.
const (
	ReasonFull        Reason = iota // no slot was free, and the call may not wait
	ReasonQueueFull                 // no slot was free, and no place in the queue
	ReasonWaitTimeout               // no slot came free within MaxWait
	ReasonCircuitOpen               // the circuit is open
	ReasonShutdown                  // the bulkhead or backlog is shut down
	ReasonDisabled                  // the limit was set to 0
	ReasonReserved                  // the free slots are kept from Background calls
	ReasonKeyFull                   // the call's key holds PerKey slots, or must give way to keys that use less
	ReasonDeadline                  // given the wait, the call could not finish before its deadline
	ReasonBacklogFull               // the backlog holds all that it may
)

const (
	numReasons = ReasonBacklogFull + 1
	noReason   = Reason(-1) // not rejected
)

var reasons = [numReasons]struct {
	label, text string
	cause       stats.Cause
}{
	ReasonFull:        {"full", "at capacity", stats.PoolFull},
	ReasonQueueFull:   {"queue_full", "at capacity and the queue is full", stats.PoolFull},
	ReasonWaitTimeout: {"wait_timeout", "timed out waiting for a slot", stats.PoolFull},
	ReasonCircuitOpen: {"circuit_open", "circuit open", stats.Policy},
	ReasonShutdown:    {"shutdown", "shut down", stats.Policy},
	ReasonDisabled:    {"disabled", "disabled (limit 0)", stats.Policy},
	ReasonReserved:    {"reserved", "the free slots are reserved", stats.Policy},
	ReasonKeyFull:     {"key_full", "this key is at capacity", stats.Policy},
	ReasonDeadline:    {"deadline", "the wait would outlast the deadline", stats.Policy},
	ReasonBacklogFull: {"backlog_full", "backlog full", stats.NotOffered},
}

func reasonCauses() []stats.Cause {
	causes := make([]stats.Cause, numReasons)
	for i, r := range reasons {
		causes[i] = r.cause
	}
	return causes
}

// String returns a stable metric label, such as "queue_full".
func (r Reason) String() string {
	if r < 0 || r >= numReasons {
		return fmt.Sprintf("Reason(%d)", int(r))
	}
	return reasons[r].label
}

// poolFull reports whether r means that every slot was taken.
func (r Reason) poolFull() bool { return reasons[r].cause == stats.PoolFull }

// RejectedError is the error of a call that was never started. Do not modify it:
// the same value may be returned to other callers.
type RejectedError struct {
	// Name is the name of the bulkhead.
	Name string
	// Reason says why the call was turned away.
	Reason Reason
	// Limit is the limit that was in force.
	Limit int
	// RetryAfter is the rest of the circuit's cooldown, rounded up to a
	// millisecond. It is 0 when there is no telling.
	RetryAfter time.Duration
}

// Error returns a text such as "bulkhead kyc: at capacity (10/10)".
func (e *RejectedError) Error() string {
	if e.Reason < 0 || e.Reason >= numReasons {
		return fmt.Sprintf("bulkhead %s: %v", e.Name, e.Reason)
	}
	prefix, text := "bulkhead "+e.Name+": ", reasons[e.Reason].text
	switch {
	case !e.Reason.poolFull():
		return prefix + text
	case e.Limit == 0: // only a Quota leaves no slots without disabling the bulkhead
		return prefix + "this replica has no lease on a share of the shared ceiling"
	default:
		return fmt.Sprintf("%s%s (%d/%d)", prefix, text, e.Limit, e.Limit)
	}
}

// Is reports whether target is [ErrRejected].
func (e *RejectedError) Is(target error) bool { return target == ErrRejected }

// RetryableError returns false. The AWS SDK asks this, and would otherwise retry
// each rejection, and use up the retries that it keeps for real faults.
func (e *RejectedError) RetryableError() bool { return false }

// rejections keeps the latest error for each reason, so that a rejection need
// not allocate one.
type rejections [numReasons]atomic.Pointer[RejectedError]

func (r *rejections) errorFor(name string, reason Reason, limit int, retryAfter time.Duration) *RejectedError {
	if retryAfter > 0 {
		retryAfter = max(retryAfter, (retryAfter + time.Millisecond - 1).Truncate(time.Millisecond)) // round up, short of overflow
	}
	err := r[reason].Load()
	if err == nil || err.Limit != limit || err.RetryAfter != retryAfter {
		err = &RejectedError{Name: name, Reason: reason, Limit: limit, RetryAfter: retryAfter}
		r[reason].Store(err)
	}
	return err
}

// retryAfterError is an error by which a dependency says when to come back.
type retryAfterError interface {
	error
	RetryAfter() time.Duration
}

// timeoutError is the cause of a context that Timeout or IdleTimeout ended. It is a
// net.Error, because url.Error asks only its direct child about timeouts.
type timeoutError struct {
	name, what string
	after      time.Duration
}

func (e *timeoutError) Error() string {
	return fmt.Sprintf("bulkhead %s: %s %v: %v", e.name, e.what, e.after, context.DeadlineExceeded)
}
func (e *timeoutError) Unwrap() error   { return context.DeadlineExceeded }
func (e *timeoutError) Timeout() bool   { return true }
func (e *timeoutError) Temporary() bool { return true }
