package bulkheadgrpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
)

// UnaryClientInterceptor runs each unary call in a slot of b, under its timeout.
//
// A rejection by b is a [*bulkhead.RejectedError]. One by the server's bulkhead
// only matches [bulkhead.ErrRejected], and counts against the server as HTTP 503
// would. The code DeadlineExceeded matches [context.DeadlineExceeded]. All of
// these keep their gRPC status.
func UnaryClientInterceptor(b *bulkhead.Bulkhead) grpc.UnaryClientInterceptor {
	mustExist(b)
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		var trailer metadata.MD
		ran, err := run(ctx, b, func(ctx context.Context) error {
			return invoke(ctx, method, req, reply, cc, append(slices.Clip(opts), grpc.Trailer(&trailer))...)
		})
		if !ran {
			return notSent(err)
		}
		return explain(err, trailer)
	}
}

// StreamClientInterceptor runs each stream in a slot of b. Errors are as for
// [UnaryClientInterceptor]; a rejection by the server arrives at the first receive.
//
// The slot is held until the stream ends: at the last reply or an error, when
// its context ends, or when the ClientConn is closed. The timeout of b covers the
// whole stream, so give long-lived ones a bulkhead with [bulkhead.NoTimeout].
func StreamClientInterceptor(b *bulkhead.Bulkhead) grpc.StreamClientInterceptor {
	mustExist(b)
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		permit, err := b.Acquire(ctx)
		if err != nil {
			return nil, notSent(err)
		}
		ctx = permit.Context()
		s := &clientStream{permit: permit, oneReply: !desc.ServerStreams}
		s.unwatch = context.AfterFunc(ctx, func() { s.release(ctx.Err()) })
		err = s.endOnError(func() (err error) {
			s.ClientStream, err = open(ctx, desc, cc, method, append(slices.Clip(opts), grpc.OnFinish(s.finished))...)
			return err
		})
		if err != nil {
			return nil, explain(err, nil)
		}
		return s, nil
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
func explain(err error, trailer metadata.MD) error {
	switch {
	case err == nil:
		return nil
	case len(trailer[rejectedTrailer]) > 0 && err != io.EOF: //nolint:errorlint // only the bare EOF ends a stream well
		return &statusError{err, status.Convert(err), bulkhead.ErrRejected}
	case status.Code(err) == codes.DeadlineExceeded:
		return &statusError{err, status.Convert(err), context.DeadlineExceeded}
	default:
		return err
	}
}

// clientStream releases a permit when its stream ends.
type clientStream struct {
	grpc.ClientStream
	permit   *bulkhead.Permit
	oneReply bool
	unwatch  func() bool           // stops the release at the end of the context
	result   atomic.Pointer[error] // as gRPC last reported it
	once     sync.Once             // makes the losers of a race to release wait for the slot
}

var errPanicked = errors.New("bulkheadgrpc: panic in a stream")

func (s *clientStream) RecvMsg(m any) error {
	err := s.endOnError(func() error { return s.ClientStream.RecvMsg(m) })
	if err != nil {
		return explain(err, s.Trailer())
	}
	if s.oneReply {
		s.end(nil) // nobody receives again, so there will be no EOF
	}
	return nil
}

func (s *clientStream) SendMsg(m any) (err error) {
	_ = s.endOnError(func() error {
		if err = s.ClientStream.SendMsg(m); errors.Is(err, io.EOF) {
			return nil // the status is yet to be received
		}
		return err
	})
	return explain(err, nil)
}

func (s *clientStream) Header() (md metadata.MD, err error) {
	err = s.endOnError(func() (err error) {
		md, err = s.ClientStream.Header()
		return err
	})
	if result := s.result.Load(); md == nil && result != nil {
		s.end(*result) // it ended without headers, which gRPC does not report as an error
	}
	return md, err
}

// finished hears of every end that gRPC sees, and acts on those that can come
// while nobody is using the stream: a closed ClientConn, or a timeout from the
// service config. The others are left to the methods above, because an
// interceptor further in may still retry them.
func (s *clientStream) finished(err error) {
	s.result.Store(&err)
	if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded {
		s.end(err)
	}
}

// endOnError ends the stream if op fails or panics.
func (s *clientStream) endOnError(op func() error) (err error) {
	err = errPanicked
	defer func() {
		if err != nil {
			s.end(err)
		}
	}()
	return op()
}

func (s *clientStream) end(err error) {
	s.unwatch()
	if err == io.EOF { //nolint:errorlint // only the bare EOF ends a stream well
		err = nil
	}
	s.release(outcome(err))
}

func (s *clientStream) release(err error) { s.once.Do(func() { s.permit.Release(err) }) }
