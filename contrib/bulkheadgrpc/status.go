package bulkheadgrpc

import (
	"context"
	"errors"
	"fmt"
	"strings"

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

// run calls fn in a slot. The error is that of fn if it ran, and otherwise that
// of admission.
func run(ctx context.Context, b *bulkhead.Bulkhead, fn func(context.Context) error) (ran bool, err error) {
	refusal := b.Do(ctx, func(ctx context.Context) error {
		ran, err = true, fn(ctx)
		return outcome(err)
	})
	if !ran {
		return false, refusal
	}
	return true, err
}

// outcome turns the error of a call into the one that its permit is released with.
func outcome(err error) error {
	if err == nil {
		return nil
	}
	switch s := status.Convert(err); s.Code() {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.Unauthenticated,
		codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.Unimplemented:
		return nil
	case codes.Canceled:
		// Closing the ClientConn gives this code while the caller's context lives.
		// A rejection is the one error that a permit ignores even then.
		return bulkhead.ErrRejected
	case codes.ResourceExhausted:
		// gRPC gives an oversized message this code too, and only the text tells
		// them apart. One caller's payloads must not open everyone's circuit.
		if strings.Contains(s.Message(), "larger than max") {
			return nil
		}
		fallthrough
	case codes.Unavailable, codes.DeadlineExceeded:
		return fmt.Errorf("%w: %w", bulkhead.ErrOverloaded, err)
	default:
		return err
	}
}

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
