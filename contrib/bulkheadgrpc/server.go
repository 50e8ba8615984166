package bulkheadgrpc

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
)

// UnaryServerInterceptor runs each unary handler in a slot of b. The timeout
// ends the handler's context, and the slot is held until the handler returns.
//
// If a handler returns a rejection from further down, the client gets a status
// that names no dependency and does not match [bulkhead.ErrRejected], since the
// handler ran. The standard health service is exempt, so that a server is not
// restarted for being busy.
func UnaryServerInterceptor(b *bulkhead.Bulkhead) grpc.UnaryServerInterceptor {
	mustExist(b)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
		if isHealthCheck(info.FullMethod) {
			return handle(ctx, req)
		}
		err = serve(ctx, b, func(ctx context.Context) (err error) {
			reply, err = handle(ctx, req)
			return err
		})
		return reply, err
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams. The timeout
// also ends the stream with DeadlineExceeded, so that a client which stops
// sending or receiving cannot keep its slot.
func StreamServerInterceptor(b *bulkhead.Bulkhead) grpc.StreamServerInterceptor {
	mustExist(b)
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if isHealthCheck(info.FullMethod) {
			return handle(srv, stream)
		}
		return serve(stream.Context(), b, func(ctx context.Context) error {
			defer context.AfterFunc(ctx, func() { abortIfLate(ctx) })()
			return handle(srv, &serverStream{stream, ctx})
		})
	}
}

func isHealthCheck(method string) bool { return strings.HasPrefix(method, "/grpc.health.v1.Health/") }

func serve(ctx context.Context, b *bulkhead.Bulkhead, handle func(context.Context) error) error {
	ran, err := run(ctx, b, handle)
	rejected := errors.Is(err, bulkhead.ErrRejected)
	if ran && !rejected {
		return err
	}
	// If gRPC is retrying the call, an earlier attempt may have run.
	if !ran && rejected && len(metadata.ValueFromIncomingContext(ctx, "grpc-previous-rpc-attempts")) == 0 {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(rejectedTrailer, "1")) // fails only if there is no client to tell
	}
	s := statusOf(err)
	return &statusError{s.Err(), s, err}
}

// abortIfLate ends the stream of ctx if its deadline has passed.
//
// RecvMsg and SendMsg block on the transport's context, which no interceptor can
// replace, and gRPC's interfaces have no way to end a stream before its handler
// returns. Its transport does. The alternative, a goroutine for each message,
// would go on using the message after the call had returned.
func abortIfLate(ctx context.Context) {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ WriteStatus(*status.Status) error })
	if ok && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		_ = stream.WriteStatus(statusOf(ctx.Err())) // fails only if the stream has ended
	}
}

type serverStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *serverStream) Context() context.Context { return s.ctx }
