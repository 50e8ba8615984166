package bulkheadgrpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
)

// clientStream runs each wait for the server under a permit, and releases the
// permit when the stream ends.
type clientStream struct {
	grpc.ClientStream
	permit   *bulkhead.Permit
	ctx      context.Context // the permit's
	oneReply bool
	unwatch  func() bool           // stops the release at the end of the context
	result   atomic.Pointer[error] // as gRPC last reported it
	once     sync.Once             // makes the losers of a race to release wait for the slot

	start    time.Time
	moved    atomic.Int64 // how long after start a wait last ended
	onSender atomic.Int64 // the pauses before the sends, in all
}

func openStream(permit *bulkhead.Permit, desc *grpc.StreamDesc, open func(onFinish grpc.CallOption) (grpc.ClientStream, error)) (grpc.ClientStream, error) {
	ctx := permit.Context()
	s := &clientStream{permit: permit, ctx: ctx, oneReply: !desc.ServerStreams, start: time.Now()}
	s.unwatch = context.AfterFunc(ctx, func() { s.release(ctx.Err()) })
	var err error
	s.await(func() (replied bool) {
		s.ClientStream, err = open(grpc.OnFinish(s.finished))
		return false
	})
	if err != nil {
		s.end(sendOutcome(ctx, err))
		return nil, explain(ctx, err, nil)
	}
	return s, nil
}

func (s *clientStream) RecvMsg(m any) (err error) {
	s.await(func() (replied bool) {
		err = s.ClientStream.RecvMsg(m)
		return err == nil
	})
	switch {
	case err == nil && !s.oneReply:
		return nil
	case err == nil, err == io.EOF: //nolint:errorlint // only the bare EOF ends a stream well
		s.end(nil) // after the one reply nobody receives again, so there will be no EOF
		return err
	default:
		trailer := s.Trailer()
		s.end(outcome(s.ctx, err, trailer))
		return explain(s.ctx, err, trailer)
	}
}

func (s *clientStream) SendMsg(m any) (err error) {
	s.onSender.Add(int64(time.Since(s.start)) - s.moved.Load())
	s.await(func() (replied bool) {
		err = s.ClientStream.SendMsg(m)
		return false
	})
	if err != nil && !errors.Is(err, io.EOF) { // after EOF, the status is yet to be received
		s.end(sendOutcome(s.ctx, err))
	}
	return explain(s.ctx, err, nil)
}

func (s *clientStream) Header() (md metadata.MD, err error) {
	s.await(func() (replied bool) {
		md, err = s.ClientStream.Header()
		return md != nil
	})
	if err != nil {
		s.end(outcome(s.ctx, err, nil))
	} else if result := s.result.Load(); md == nil && result != nil {
		s.end(outcome(s.ctx, *result, s.Trailer())) // it ended without headers, which gRPC does not report as an error
	}
	return md, explain(s.ctx, err, nil)
}

// await runs op as a wait for the server.
func (s *clientStream) await(op func() (replied bool)) {
	_ = s.permit.Await(func() error {
		if op() && !s.oneReply {
			return nil
		}
		return errNotStreaming
	})
	s.moved.Store(int64(time.Since(s.start)))
}

// finished hears of every end that gRPC sees, and acts on those that can come
// while nobody is using the stream: a closed ClientConn, or a timeout from the
// service config. The others are left to the methods above, because an
// interceptor further in may still retry them.
func (s *clientStream) finished(err error) {
	s.result.Store(&err)
	if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded {
		s.end(outcome(s.ctx, err, nil))
	}
}

func (s *clientStream) end(blame error) {
	s.unwatch()
	s.release(blame)
}

// release excuses the server if a deadline passed mostly in pauses between sends.
// The permit cannot see those while another goroutine is waiting for a reply.
func (s *clientStream) release(blame error) {
	s.once.Do(func() {
		if deadline, ok := s.ctx.Deadline(); ok && errors.Is(blame, context.DeadlineExceeded) && time.Until(deadline) <= 0 &&
			time.Duration(s.onSender.Load()) > time.Since(s.start)/2 {
			blame = bulkhead.ErrIgnored
		}
		s.permit.Release(blame)
	})
}
