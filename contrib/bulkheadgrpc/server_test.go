package bulkheadgrpc_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
)

func TestReplyReachesTheCaller(t *testing.T) {
	reply, err := pb.NewTestServiceClient(dial(t, adaptive(), serve(t, adaptive(), succeed))).UnaryCall(t.Context(), &pb.SimpleRequest{})
	require.NoError(t, err)
	assert.Equal(t, "reply", reply.GetUsername())
}

func TestServerTimeoutEndsTheContextButNotTheSlot(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		b := newBulkhead(bulkhead.Config{Timeout: 20 * time.Millisecond})
		late, resume, result := make(chan struct{}), make(chan struct{}), make(chan error)
		cc := dial(t, nil, serve(t, b, func(ctx context.Context) error {
			err := hang(ctx)
			close(late)
			<-resume
			return err
		}))
		go func() { result <- call(t.Context(), cc) }()

		<-late
		assert.Equal(t, codes.ResourceExhausted, status.Code(call(t.Context(), cc)))
		close(resume)
		assert.Equal(t, codes.DeadlineExceeded, status.Code(<-result))
		assert.Equal(t, tally{failed: 1, timedOut: 1}, settled(t, b))
	})
}

func TestStalledClientCannotKeepAServerSlot(t *testing.T) {
	type stream = interface {
		Recv() (*pb.StreamingOutputCallResponse, error)
	}
	for name, stall := range map[string]func(context.Context, pb.TestServiceClient) (stream, error){
		"never sends": func(ctx context.Context, c pb.TestServiceClient) (stream, error) { return c.FullDuplexCall(ctx) },
		"never receives": func(ctx context.Context, c pb.TestServiceClient) (stream, error) {
			return c.StreamingOutputCall(ctx, replies(100, 1<<20))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, started := newBulkhead(bulkhead.Config{Timeout: 100 * time.Millisecond}), make(chan struct{})
			cc := dial(t, nil, serve(t, b, func(context.Context) error { close(started); return nil }))
			stream, err := stall(t.Context(), pb.NewTestServiceClient(cc))
			require.NoError(t, err)

			<-started
			assert.Equal(t, tally{failed: 1, timedOut: 1}, settled(t, b))
			assert.Equal(t, codes.DeadlineExceeded, status.Code(drain(stream.Recv)))
		})
	}
}

func TestPanicOnTheServerFreesTheSlotAndTravels(t *testing.T) {
	recovered := func(err *error) { *err = status.Errorf(codes.Internal, "%v", recover()) }
	recovery := []grpc.ServerOption{
		grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (_ any, err error) {
			defer recovered(&err)
			return handle(ctx, req)
		}),
		grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
			defer recovered(&err)
			return handle(srv, stream)
		}),
	}
	eachKind(t, func(t *testing.T, call call) {
		b := adaptive()
		err := call(t.Context(), dial(t, nil, serve(t, b, func(context.Context) error { panic("boom") }, recovery...)))
		assert.ErrorIs(t, err, status.Error(codes.Internal, "boom"))
		assert.Equal(t, tally{failed: 1}, settled(t, b))
		assert.EqualValues(t, 1, b.Stats().Panicked)
	})
}

func TestFullServerStillAnswersHealthChecks(t *testing.T) {
	client := grpc_health_v1.NewHealthClient(dial(t, nil, serve(t, full(t), succeed)))
	_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)

	watch, err := client.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	_, err = watch.Recv()
	assert.NoError(t, err)
}
