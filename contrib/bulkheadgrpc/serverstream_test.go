package bulkheadgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
)

// connector serves handle behind b, and returns a connection to it.
type connector func(b *bulkhead.Bulkhead, handle func(grpc.ServerStream) error, opts ...grpc.ServerOption) *grpc.ClientConn

// eachTransport runs test in virtual time, for each way to serve gRPC.
func eachTransport(t *testing.T, test func(*testing.T, connector)) {
	runVirtual(t, "Serve", func(t *testing.T) {
		test(t, func(b *bulkhead.Bulkhead, handle func(grpc.ServerStream) error, opts ...grpc.ServerOption) *grpc.ClientConn {
			return dialInMemory(t, nil, newServer(t, b, succeed, append(opts, onStream(handle))...))
		})
	})
	runVirtual(t, "Serve, with the transport hidden", func(t *testing.T) {
		test(t, func(b *bulkhead.Bulkhead, handle func(grpc.ServerStream) error, opts ...grpc.ServerOption) *grpc.ClientConn {
			return dialInMemory(t, nil, newServer(t, b, succeed, append(opts, onStream(handle), grpc.ChainStreamInterceptor(hideTransport))...))
		})
	})
	runVirtual(t, "ServeHTTP", func(t *testing.T) {
		test(t, func(b *bulkhead.Bulkhead, handle func(grpc.ServerStream) error, opts ...grpc.ServerOption) *grpc.ClientConn {
			server := &http.Server{Handler: newServer(t, b, succeed, append(opts, onStream(handle))...), Protocols: new(http.Protocols)}
			server.Protocols.SetUnencryptedHTTP2(true)
			t.Cleanup(func() { _ = server.Close() })
			return dialInMemory(t, nil, server)
		})
	})
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

func hideTransport(srv any, s grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	wrapped := struct{ grpc.ServerTransportStream }{grpc.ServerTransportStreamFromContext(s.Context())}
	return handle(srv, streamWithContext{s, grpc.NewContextWithServerTransportStream(s.Context(), wrapped)})
}

// stalls are handlers that a client blocks by doing nothing.
var stalls = map[string]func(grpc.ServerStream) error{
	"in Recv":               func(s grpc.ServerStream) error { return receive(s, 0) },
	"in Send":               func(s grpc.ServerStream) error { return send(s, 10, overWindow, 0) },
	"in Recv behind a Send": func(s grpc.ServerStream) error { return errors.Join(send(s, 1, overWindow, 0), receive(s, 0)) },
}

func TestStalledClientLosesItsSlotAndIsNotTheHandlersFailure(t *testing.T) {
	const timeout = 10 * time.Second
	t.Run("Timeout", func(t *testing.T) { testStalls(t, bulkhead.Config{Timeout: timeout}, time.Hour, timeout) })
	t.Run("IdleTimeout", func(t *testing.T) { testStalls(t, bulkhead.Config{IdleTimeout: timeout}, time.Hour, timeout) })
	t.Run("its own deadline", func(t *testing.T) { testStalls(t, bulkhead.Config{Timeout: timeout + time.Second}, timeout, timeout) })
}

func testStalls(t *testing.T, cfg bulkhead.Config, deadline, timeout time.Duration) {
	for name, handle := range stalls {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T, connect connector) {
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()
				b := newBulkhead(cfg)
				stream := openAny(ctx, t, connect(b, handle))

				time.Sleep(timeout - time.Millisecond)
				assert.Equal(t, 1, b.Stats().InFlight)
				time.Sleep(2 * time.Millisecond)
				require.Zero(t, b.Stats().InFlight)
				assert.Equal(t, tally{ignored: 1}, settled(t, b))
				assert.Equal(t, codes.DeadlineExceeded, status.Code(receive(stream, 0)))
			})
		})
	}
}

func TestTimeoutOfAServerStreamCountsAgainstTheSlowerSide(t *testing.T) {
	for clientTakes, want := range map[time.Duration]tally{
		4 * time.Second: {failed: 1, timedOut: 1},
		6 * time.Second: {ignored: 1},
	} {
		t.Run(fmt.Sprint("the client takes ", clientTakes), func(t *testing.T) {
			eachTransport(t, func(t *testing.T, connect connector) {
				b := newBulkhead(bulkhead.Config{Timeout: 10 * time.Second})
				stream := openAny(t.Context(), t, connect(b, func(s grpc.ServerStream) error {
					assert.NoError(t, s.RecvMsg(new(pb.Payload)))
					assert.NoError(t, send(s, 1, 1, 0))
					<-s.Context().Done()
					return nil
				}))
				require.NoError(t, send(stream, 1, 1, clientTakes))

				assert.Equal(t, codes.DeadlineExceeded, status.Code(receive(stream, 0)), "a stream that was cut must not look whole")
				assert.Equal(t, want, settled(t, b))
			})
		})
	}
}

func TestServerStreamIsNotIdleWhileItsHandlerWorksOrSends(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect connector) {
		b := newBulkhead(bulkhead.Config{IdleTimeout: 10 * time.Second})
		stream := openAny(t.Context(), t, connect(b, func(s grpc.ServerStream) error {
			time.Sleep(time.Minute)
			go func() { _ = receive(s, 0) }()
			return send(s, 5, 1, 9*time.Second)
		}))
		assert.NoError(t, receive(stream, 0))
		assert.Equal(t, tally{succeeded: 1}, settled(t, b))
	})
}

func TestHandlerStuckAfterAMessageUntilTheClientsDeadlineIsAFailure(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect connector) {
		b := newBulkhead(bulkhead.Config{Timeout: 10 * time.Second})
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		stream := openAny(ctx, t, connect(b, thenHang(func(s grpc.ServerStream) error { return s.RecvMsg(new(pb.Payload)) })))
		require.NoError(t, send(stream, 1, 1, 0))

		require.Error(t, receive(stream, 0))
		assert.Equal(t, tally{failed: 1}, settled(t, b))
	})
}

func TestClientThatLeavesOrSendsGarbageIsNotTheHandlersFailure(t *testing.T) {
	for name, misbehave := range map[string]func(grpc.ClientStream, context.CancelFunc){
		"leaves":        func(_ grpc.ClientStream, cancel context.CancelFunc) { cancel() },
		"sends garbage": func(s grpc.ClientStream, _ context.CancelFunc) { _ = s.SendMsg(&pb.Payload{Body: []byte{0xff}}) },
	} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T, connect connector) {
				b := newBulkhead(bulkhead.Config{})
				cc := connect(b, func(s grpc.ServerStream) error {
					return errors.New(s.RecvMsg(new(pb.EchoStatus)).Error()) // the code is lost
				})
				const streams = 50 // each is a race between the stream and its context
				for range streams {
					ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
					stream := openAny(ctx, t, cc)
					time.Sleep(time.Second)
					misbehave(stream, cancel)
					time.Sleep(time.Second)
					cancel()
				}
				assert.Equal(t, tally{ignored: streams}, settled(t, b))
			})
		})
	}
}

func TestPanicInACodecReachesTheHandler(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect connector) {
		cc := connect(adaptive(), func(s grpc.ServerStream) error {
			assert.PanicsWithValue(t, "boom", func() { _ = s.SendMsg(new(pb.Empty)) })
			return nil
		}, grpc.ForceServerCodec(panickyCodec{onSend: true}))
		assert.NoError(t, receive(openAny(t.Context(), t, cc), 0))
	})
}
