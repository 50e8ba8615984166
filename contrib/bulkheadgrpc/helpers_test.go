package bulkheadgrpc_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/test/bufconn"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadgrpc"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

// secret is the name of every bulkhead here, which must not reach a client.
const secret = "internal-ledger"

// newBulkhead fills in a limit of 1 and a timeout that no test reaches.
func newBulkhead(cfg bulkhead.Config) *bulkhead.Bulkhead {
	cfg.Name, cfg.Limit, cfg.Timeout = secret, cmp.Or(cfg.Limit, 1), cmp.Or(cfg.Timeout, time.Hour)
	return bulkhead.MustNew(cfg)
}

// full returns a bulkhead whose one slot is taken.
func full(t testing.TB) *bulkhead.Bulkhead {
	b := newBulkhead(bulkhead.Config{})
	permit, err := b.Acquire(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { permit.Release(nil) })
	return b
}

type tally struct{ succeeded, failed, ignored, timedOut uint64 }

// settled waits until b is idle, and returns its verdicts.
func settled(t *testing.T, b *bulkhead.Bulkhead) tally {
	t.Helper()
	require.Eventually(t, func() bool { return b.Stats().InFlight == 0 }, 20*time.Second, time.Millisecond, "a slot is still held")
	s := b.Stats()
	return tally{s.Succeeded, s.Failed, s.Ignored, s.TimedOut}
}

type handler func(context.Context) error

func succeed(context.Context) error { return nil }

func failWith(err error) handler { return func(context.Context) error { return err } }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// service runs handle at the start of every kind of call.
type service struct {
	pb.UnimplementedTestServiceServer
	handle handler
}

func (s service) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Username: "reply"}, s.handle(ctx)
}

func (s service) StreamingOutputCall(req *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	err := s.handle(stream.Context())
	for _, p := range req.GetResponseParameters() {
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: &pb.Payload{Body: make([]byte, p.GetSize())}})
		}
	}
	return err
}

func (s service) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	if err := s.handle(stream.Context()); err != nil {
		return err
	}
	if err := drain(stream.Recv); err != nil {
		return err
	}
	return stream.SendAndClose(&pb.StreamingInputCallResponse{})
}

func (s service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	if err := s.handle(stream.Context()); err != nil {
		return err
	}
	return drain(func() (*pb.StreamingOutputCallRequest, error) {
		req, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		return req, stream.Send(&pb.StreamingOutputCallResponse{Payload: req.GetPayload()})
	})
}

// drain receives until the end of a stream.
func drain[T any](recv func() (T, error)) error {
	for {
		if _, err := recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func replies(n int, size int32) *pb.StreamingOutputCallRequest {
	req := &pb.StreamingOutputCallRequest{}
	for range n {
		req.ResponseParameters = append(req.ResponseParameters, &pb.ResponseParameters{Size: size})
	}
	return req
}

// call makes one whole call.
type call func(context.Context, *grpc.ClientConn) error

func unary(ctx context.Context, cc *grpc.ClientConn) error {
	_, err := pb.NewTestServiceClient(cc).UnaryCall(ctx, &pb.SimpleRequest{})
	return err
}

func serverStreaming(ctx context.Context, cc *grpc.ClientConn) error {
	stream, err := pb.NewTestServiceClient(cc).StreamingOutputCall(ctx, replies(2, 1))
	if err != nil {
		return err
	}
	return drain(stream.Recv)
}

func clientStreaming(ctx context.Context, cc *grpc.ClientConn) error {
	stream, err := pb.NewTestServiceClient(cc).StreamingInputCall(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.StreamingInputCallRequest{}) // the status comes with the reply
	_, err = stream.CloseAndRecv()
	return err
}

func bidirectional(ctx context.Context, cc *grpc.ClientConn) error {
	stream, err := pb.NewTestServiceClient(cc).FullDuplexCall(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(replies(0, 0)) // the status comes with the replies
	_ = stream.CloseSend()
	return drain(stream.Recv)
}

func eachKind(t *testing.T, test func(*testing.T, call)) {
	for name, call := range map[string]call{
		"unary": unary, "server streaming": serverStreaming, "client streaming": clientStreaming, "bidirectional": bidirectional,
	} {
		t.Run(name, func(t *testing.T) { test(t, call) })
	}
}

// newServer returns a server that is behind b unless that is nil. Interceptors
// in opts come before the bulkhead's.
func newServer(t testing.TB, b *bulkhead.Bulkhead, handle handler, opts ...grpc.ServerOption) *grpc.Server {
	if b != nil {
		opts = append(opts, guardServer(b)...)
	}
	server := grpc.NewServer(append(opts, grpc.InitialWindowSize(window))...)
	pb.RegisterTestServiceServer(server, service{handle: handle})
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	t.Cleanup(server.Stop)
	return server
}

// serve starts a new server on loopback.
func serve(t testing.TB, b *bulkhead.Bulkhead, handle handler, opts ...grpc.ServerOption) (addr string) {
	server := newServer(t, b, handle, opts...)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(l) }()
	return l.Addr().String()
}

// dialInMemory starts server and connects to it without a socket, for virtual time.
func dialInMemory(t testing.TB, b *bulkhead.Bulkhead, server interface{ Serve(net.Listener) error }, opts ...grpc.DialOption) *grpc.ClientConn {
	l := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = l.Close() })
	return dial(t, b, "passthrough:///memory", append(opts, grpc.WithInitialWindowSize(window),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }))...)
}

// onStream makes handle serve the streams of openAny.
func onStream(handle func(grpc.ServerStream) error) grpc.ServerOption {
	return grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return handle(stream) })
}

func openAny(ctx context.Context, t testing.TB, cc *grpc.ClientConn) grpc.ClientStream {
	stream, err := cc.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test/Any")
	require.NoError(t, err)
	return stream
}

type anyStream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

// A window that is set does not grow, so flow control lets a message of size
// overWindow through only when it is read.
const window, overWindow = 1 << 16, 1 << 18

// send sends n messages, each after a pause.
func send(s anyStream, n, size int, pause time.Duration) error {
	for range n {
		time.Sleep(pause)
		if err := s.SendMsg(&pb.Payload{Body: make([]byte, size)}); err != nil {
			return err
		}
	}
	return nil
}

// receive reads to the end of s, with a pause before each message.
func receive(s anyStream, pause time.Duration) error {
	return drain(func() (any, error) {
		time.Sleep(pause)
		return nil, s.RecvMsg(new(pb.Payload))
	})
}

func runVirtual(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func guardServer(b *bulkhead.Bulkhead) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(bulkheadgrpc.UnaryServerInterceptor(b)),
		grpc.ChainStreamInterceptor(bulkheadgrpc.StreamServerInterceptor(b)),
	}
}

// dial connects through b unless that is nil. Interceptors in opts come after
// the bulkhead's.
func dial(t testing.TB, b *bulkhead.Bulkhead, addr string, opts ...grpc.DialOption) *grpc.ClientConn {
	if b != nil {
		opts = append(opts,
			grpc.WithUnaryInterceptor(bulkheadgrpc.UnaryClientInterceptor(b)),
			grpc.WithStreamInterceptor(bulkheadgrpc.StreamClientInterceptor(b)))
	}
	cc, err := grpc.NewClient(addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = cc.Close() })
	return cc
}
