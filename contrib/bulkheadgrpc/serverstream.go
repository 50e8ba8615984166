package bulkheadgrpc

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/stream"
)

// serverStream keeps a client from holding a slot past a timeout, and from
// having its slowness counted against the handler.
//
// RecvMsg and SendMsg block on the transport's context, which no interceptor can
// replace. They are freed by ending the stream through grpc-go's own transport.
// Where that cannot be done, they run on a goroutine that can be left behind.
type serverStream struct {
	grpc.ServerStream
	ctx        context.Context
	client     stream.CallerSide
	idle       *stream.Timer // nil without an IdleTimeout
	detach     bool
	unwatch    func() bool // stops the ending of the stream at a timeout
	badMessage atomic.Bool
}

var errClientIdle = errors.New("bulkheadgrpc: the client was silent for IdleTimeout")

func newServerStream(ctx context.Context, rpc grpc.ServerStream, idleTimeout time.Duration) *serverStream {
	s := &serverStream{ServerStream: rpc, ctx: ctx, client: stream.CallerOf(ctx)}
	if idleTimeout > 0 {
		var cancel context.CancelCauseFunc
		s.ctx, cancel = context.WithCancelCause(ctx) // it ends with the permit
		s.idle = new(stream.Timer)
		s.idle.Start(clock.Now(), idleTimeout, func() { cancel(errClientIdle) })
	}
	// The method is there from grpc-go 1.69, unless an interceptor has hidden it.
	// Under ServeHTTP it would queue behind the write that is blocked.
	transport, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ WriteStatus(*status.Status) error })
	s.detach = !ok || ctx.Value(http.ServerContextKey) != nil
	s.unwatch = context.AfterFunc(s.ctx, func() {
		if !s.detach && s.timedOut() {
			_ = transport.WriteStatus(statusOf(context.DeadlineExceeded)) // fails only if the stream has ended
		}
	})
	return s
}

func (s *serverStream) stop() {
	s.unwatch()
	if s.idle != nil {
		s.idle.Stop(clock.Now())
	}
}

func (s *serverStream) Context() context.Context { return s.ctx }

func (s *serverStream) idled() bool { return errors.Is(context.Cause(s.ctx), errClientIdle) }

func (s *serverStream) timedOut() bool {
	return errors.Is(ended(s.ctx), context.DeadlineExceeded) || s.idled()
}

func (s *serverStream) SendMsg(m any) error {
	err := s.waitForClient(grpc.ServerStream.SendMsg, m)
	if err == nil {
		s.client.Streaming()
	}
	return err
}

func (s *serverStream) RecvMsg(m any) error {
	err := s.waitForClient(grpc.ServerStream.RecvMsg, m)
	if err != nil && status.Code(err) == codes.Internal {
		s.badMessage.Store(true)
	}
	return err
}

func (s *serverStream) waitForClient(op func(grpc.ServerStream, any) error, m any) error {
	s.client.Start()
	defer s.client.Stop()
	if s.idle != nil { // to this timer, the client is what the call depends on
		s.idle.Begin(stream.Dependency, clock.Now())
		defer func() { s.idle.End(stream.Dependency, clock.Now()) }()
	}
	if !s.detach {
		return op(s.ServerStream, m)
	}
	return untilDone(s.ctx, func() error { return op(s.ServerStream, m) })
}

// untilDone returns when op does, or when ctx ends. A panic of op is raised again.
func untilDone(ctx context.Context, op func() error) error {
	if ctx.Err() == nil { // else an earlier op may still be using the stream
		var err error
		done := make(chan any, 1)
		go func() {
			defer func() { done <- recover() }()
			err = op()
		}()
		select {
		case panicked := <-done:
			if panicked != nil {
				panic(panicked)
			}
			return err
		case <-ctx.Done():
		}
	}
	return statusOf(ctx.Err()).Err()
}

// result turns the handler's error into one for the client and one for the permit.
func (s *serverStream) result(handled error) (err, blame error) {
	err, blame = handled, outcome(s.ctx, handled, nil)
	if s.timedOut() {
		err, blame = statusOf(context.DeadlineExceeded).Err(), context.DeadlineExceeded // with OK, a cut stream would look whole
	}
	if s.idled() || err != nil && s.badMessage.Load() {
		blame = bulkhead.ErrIgnored
	}
	return err, blame
}
