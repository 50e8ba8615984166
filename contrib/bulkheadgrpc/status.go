package bulkheadgrpc

import (
	"errors"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/bulkhead/bulkhead"
)

// rejectedTrailer is the server's word that no handler ran. A status detail
// would not do: a handler that returns the error of a call it made passes the
// details on, and its own caller would take the work for not done.
const rejectedTrailer = "bulkhead-rejected"

// pushbackTrailer is how many milliseconds gRPC's own retries wait, or doNotRetry.
const (
	pushbackTrailer = "grpc-retry-pushback-ms"
	doNotRetry      = -1
)

// statusOf returns the status for a rejection, or for the error of a context.
// It may go on the wire, so it names no bulkhead.
func statusOf(err error) *status.Status {
	if !errors.Is(err, bulkhead.ErrRejected) {
		return status.FromContextError(err)
	}
	const text = "temporarily unavailable, please try again"
	rejection, ok := errors.AsType[*bulkhead.RejectedError](err)
	if !ok { // a server's, further down
		return status.New(codes.Unavailable, text)
	}
	switch rejection.Reason {
	case bulkhead.ReasonCircuitOpen, bulkhead.ReasonShutdown, bulkhead.ReasonDisabled:
		return withRetryInfo(status.New(codes.Unavailable, text), rejection)
	default:
		return status.New(codes.ResourceExhausted, text)
	}
}

func withRetryInfo(s *status.Status, rejection *bulkhead.RejectedError) *status.Status {
	if rejection.RetryAfter > 0 {
		if detailed, err := s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(rejection.RetryAfter)}); err == nil {
			return detailed
		}
	}
	return s
}

// statusError is an error with a status, which also matches one more error.
// Wrapping with fmt.Errorf would make gRPC replace the status's message.
type statusError struct {
	error
	status *status.Status
	also   error
}

func (e *statusError) GRPCStatus() *status.Status { return e.status }
func (e *statusError) Unwrap() error              { return e.error }
func (e *statusError) Is(target error) bool       { return errors.Is(e.also, target) }
