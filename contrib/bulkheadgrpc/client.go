package bulkheadgrpc

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
)

// UnaryClientInterceptor runs each unary call in a slot of b, under its timeouts.
//
// A rejection by b is a [*bulkhead.RejectedError]. One by the server's bulkhead
// only matches [bulkhead.ErrRejected], and counts against the server as HTTP 503
// would. The code DeadlineExceeded matches [context.DeadlineExceeded]. All of
// these keep their gRPC status.
func UnaryClientInterceptor(b *bulkhead.Bulkhead) grpc.UnaryClientInterceptor {
	mustExist(b)
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		permit, err := b.Acquire(ctx)
		if err != nil {
			return notSent(err)
		}
		ctx = permit.Context()
		var header, trailer metadata.MD
		_ = permit.Await(func() error {
			err = invoke(ctx, method, req, reply, cc, append(slices.Clip(opts), grpc.Header(&header), grpc.Trailer(&trailer))...)
			return errNotStreaming
		})
		if len(header)+len(trailer) == 0 {
			permit.Release(sendOutcome(ctx, err))
		} else {
			permit.Release(outcome(ctx, err, trailer))
		}
		return explain(ctx, err, trailer)
	}
}

// errNotStreaming keeps Await from taking the end of a wait for the start of a
// stream of replies. A send returns at once, even if the server hangs.
var errNotStreaming = errors.New("bulkheadgrpc: no streamed reply")

// StreamClientInterceptor runs each stream in a slot of b. Errors are as for
// [UnaryClientInterceptor]; a rejection by the server arrives at the first receive.
//
// The slot is held until the first of these:
//   - a receive returns [io.EOF], an error, or the one reply of a client-streaming call;
//   - a send fails with an error other than io.EOF, or Header finds the stream over;
//   - the context ends, a timeout passes, or the ClientConn is closed;
//   - a codec or a later interceptor panics.
//
// CloseSend does not end it. After a cancellation the slot is returned on another
// goroutine, so receive once more if the next call needs it at once.
func StreamClientInterceptor(b *bulkhead.Bulkhead) grpc.StreamClientInterceptor {
	mustExist(b)
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		permit, err := b.Acquire(ctx)
		if err != nil {
			return nil, notSent(err)
		}
		return openStream(permit, desc, func(onFinish grpc.CallOption) (grpc.ClientStream, error) {
			return open(permit.Context(), desc, cc, method, append(slices.Clip(opts), onFinish)...)
		})
	}
}

// mustExist fails at set-up, where a nil would otherwise panic in the first call.
func mustExist(b *bulkhead.Bulkhead) {
	if b == nil {
		panic("bulkheadgrpc: the bulkhead is nil")
	}
}

// notSent gives a status to the error of a call that was not admitted.
func notSent(err error) error { return &statusError{error: err, status: statusOf(err)} }

// explain makes the error of a call that was sent match what it stands for.
func explain(ctx context.Context, err error, trailer metadata.MD) error {
	switch {
	case err == nil:
		return nil
	case len(trailer[rejectedTrailer]) > 0 && err != io.EOF: //nolint:errorlint // only the bare EOF ends a stream well
		return &statusError{err, status.Convert(err), bulkhead.ErrRejected}
	case status.Code(err) == codes.DeadlineExceeded:
		return &statusError{err, status.Convert(err), context.DeadlineExceeded}
	case status.Code(err) == codes.Canceled && errors.Is(ctx.Err(), context.DeadlineExceeded): // IdleTimeout
		return &statusError{error: context.Cause(ctx), status: statusOf(context.DeadlineExceeded)}
	default:
		return err
	}
}
