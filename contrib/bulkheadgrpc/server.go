package bulkheadgrpc

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/bulkhead/bulkhead"
)

// UnaryServerInterceptor runs each unary handler in a slot of b. The timeout
// ends the handler's context, and the slot is held until the handler returns. A
// panic frees the slot, and goes on to your recovery interceptor.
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
		err = serve(ctx, b, func(ctx context.Context) (err, blame error) {
			reply, err = handle(ctx, req)
			return err, outcome(ctx, err, nil)
		})
		return reply, err
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams. The timeout
// also ends the stream with DeadlineExceeded, so that a client which stops
// sending or receiving cannot keep its slot. So does a wait for the client that
// lasts [bulkhead.Config.IdleTimeout] while no message moves either way.
//
// Under [grpc.Server.ServeHTTP], or before grpc-go 1.69, gRPC may still be using
// the message of a SendMsg or RecvMsg that the end of the stream cut short. Do
// not reuse that message.
func StreamServerInterceptor(b *bulkhead.Bulkhead) grpc.StreamServerInterceptor {
	mustExist(b)
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if isHealthCheck(info.FullMethod) {
			return handle(srv, stream)
		}
		return serve(stream.Context(), b, func(ctx context.Context) (err, blame error) {
			s := newServerStream(ctx, stream, b.Config().IdleTimeout)
			defer s.stop()
			return s.result(handle(srv, s))
		})
	}
}

func isHealthCheck(method string) bool { return strings.HasPrefix(method, "/grpc.health.v1.Health/") }

// serve runs handle in a slot. Its first error is for the client, and its
// second for the permit.
func serve(rpc context.Context, b *bulkhead.Bulkhead, handle func(context.Context) (err, blame error)) error {
	ctx, cancel := withTrueDeadline(rpc)
	defer cancel()
	var err error
	ran := false
	refusal := b.Do(ctx, func(ctx context.Context) (blame error) {
		ran = true
		err, blame = handle(ctx)
		if rpc.Err() != nil {
			cancel() // the handler may have heard first, from its stream
		}
		return blame
	})
	if !ran {
		err = refusal
	} else if !errors.Is(err, bulkhead.ErrRejected) {
		return err
	}
	_ = grpc.SetTrailer(rpc, refusalTrailer(rpc, err, ran)) // fails only if there is no client to tell
	s := statusOf(err)
	return &statusError{s.Err(), s, err}
}

// refusalTrailer says whether it is safe to try again after err, and when.
func refusalTrailer(ctx context.Context, err error, ran bool) metadata.MD {
	trailer := metadata.MD{}
	rejection, ok := errors.AsType[*bulkhead.RejectedError](err)
	if !ok {
		return trailer
	}
	// If gRPC is retrying the call, an earlier attempt may have run.
	if !ran && len(metadata.ValueFromIncomingContext(ctx, "grpc-previous-rpc-attempts")) == 0 {
		trailer.Set(rejectedTrailer, "1")
	}
	if wait := rejection.RetryAfter; wait > 0 {
		pushback := wait.Milliseconds()
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= wait {
			pushback = doNotRetry // grpc-go would sleep until the deadline, and then fail
		}
		trailer.Set(pushbackTrailer, strconv.FormatInt(pushback, 10))
	}
	return trailer
}

// A cancellation in the last tenth of a call's time is taken for its deadline.
// The two are apart only by the network's jitter, which maxDeadlineSkew bounds.
const (
	deadlineSkewDivisor = 10
	maxDeadlineSkew     = 100 * time.Millisecond
)

// withTrueDeadline returns a context that ends with DeadlineExceeded when the
// client's deadline passes. That of gRPC is often canceled a moment earlier, by
// the client, and a permit would ignore the stuck call as one that was given up.
func withTrueDeadline(rpc context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := rpc.Deadline()
	if !ok || rpc.Err() != nil {
		return rpc, func() {}
	}
	skew := min(time.Until(deadline)/deadlineSkewDivisor, maxDeadlineSkew)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(rpc), deadline)
	unwatch := context.AfterFunc(rpc, func() {
		if time.Until(deadline) > skew {
			cancel()
		}
	})
	return ctx, func() {
		unwatch()
		if time.Until(deadline) > 0 { // or else its timer is about to run
			cancel()
		}
	}
}
