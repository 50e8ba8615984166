package bulkheadgrpc

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
)

// errAnsweredNo tells a permit that the server works, and declined this request.
const errAnsweredNo = bulkhead.StatusError(http.StatusBadRequest)

// outcome turns the error of a call into the one that its permit is released
// with. ctx is the permit's, and trailer may be nil.
func outcome(ctx context.Context, err error, trailer metadata.MD) error {
	if err == nil {
		return nil
	}
	switch s := status.Convert(err); s.Code() {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.Unauthenticated,
		codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.Unimplemented:
		return errAnsweredNo
	case codes.Canceled: // closing the ClientConn gives this code while the context lives
		return cmp.Or(ended(ctx), bulkhead.ErrIgnored)
	case codes.DeadlineExceeded:
		return cmp.Or[error](ended(ctx), &overloadError{error: err})
	case codes.ResourceExhausted, codes.Unavailable:
		if s.Code() == codes.ResourceExhausted && mentions(s, tooLargeTexts) {
			return errAnsweredNo
		}
		return &overloadError{err, retryAfter(s, trailer)}
	default:
		return err
	}
}

// ended returns the error of ctx, from which a permit can tell who is to blame.
// It reads the clock too, because gRPC may see a deadline pass before ctx does.
func ended(ctx context.Context) error {
	err := ctx.Err()
	if deadline, ok := ctx.Deadline(); err == nil && ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return err
}

// overloadError is a status by which a server asks for less load.
type overloadError struct {
	error
	retryAfter time.Duration
}

func (e *overloadError) Unwrap() []error           { return []error{bulkhead.ErrOverloaded, e.error} }
func (e *overloadError) RetryAfter() time.Duration { return e.retryAfter }

// retryAfter returns how long a server asked to be left alone, or 0.
func retryAfter(s *status.Status, trailer metadata.MD) time.Duration {
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return max(info.GetRetryDelay().AsDuration(), 0)
		}
	}
	ms, _ := strconv.ParseUint(strings.Join(trailer[pushbackTrailer], ","), 10, 32) // 0 unless it is one number
	return time.Duration(ms) * time.Millisecond
}

// tooLargeTexts tell an oversized request from overload. gRPC gives both the
// same code, and one caller's payloads must not open everyone's circuit.
var tooLargeTexts = []string{
	"larger than max",                             // Go, Node, and the C core of C++, Python and Ruby
	"gRPC message exceeds maximum size",           // Java
	"exceeds the maximum configured message size", // .NET
	"received metadata size exceeds",              // the C core
}

// unsendableTexts are what grpc-go says of a request that it cannot send. It
// has no error values for these, and their codes are those of a broken server.
var unsendableTexts = []string{
	"grpc: error while marshaling",
	"grpc: error while compressing",
	"grpc: message too large",
	"trying to send message larger than max",
	"SendMsg called after CloseSend",
	"header key ",
	"there is an empty key in the header",
	"header list size to send violates",
	"per-RPC creds",
	"grpc: Compressor is not installed",
	"no codec registered",
}

// sendOutcome is [outcome] for an error that came before any word from the
// server. A server can send the same texts about its own reply.
func sendOutcome(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil && mentions(status.Convert(err), unsendableTexts) {
		return bulkhead.ErrIgnored
	}
	return outcome(ctx, err, nil)
}

func mentions(s *status.Status, texts []string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(s.Message(), text) })
}
