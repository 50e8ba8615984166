package bulkheadgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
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

// The client's cancellation comes a moment before the server's own deadline.
func TestStuckHandlerThatTheClientsDeadlineEndsIsAFailure(t *testing.T) {
	const deadline = 8 * time.Second
	for _, tt := range []struct {
		cancelAfter, wantEnd time.Duration
		want                 tally
	}{
		{deadline - time.Millisecond, deadline, tally{failed: 1}},
		{time.Hour, deadline, tally{failed: 1}},
		{deadline - 200*time.Millisecond, deadline - 200*time.Millisecond, tally{ignored: 1}},
	} {
		t.Run(fmt.Sprint("canceled after ", tt.cancelAfter), func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				synctest.Test(t, func(t *testing.T) {
					b, start, ended := newBulkhead(bulkhead.Config{Timeout: 10 * time.Second}), time.Now(), make(chan time.Duration, 1)
					cc := dialInMemory(t, nil, newServer(t, b, func(ctx context.Context) error {
						<-ctx.Done()
						ended <- time.Since(start)
						return status.Error(codes.Canceled, "gave up")
					}))
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					defer cancel()
					defer time.AfterFunc(tt.cancelAfter, cancel).Stop()

					require.Error(t, call(ctx, cc))
					assert.Equal(t, tt.wantEnd, <-ended)
					assert.Equal(t, tt.want, settled(t, b))
				})
			})
		})
	}
}

func TestOpenCircuitTellsGRPCWhenToRetry(t *testing.T) {
	const cooldown = 20 * time.Second
	for name, tt := range map[string]struct {
		deadline, took time.Duration
		want           error
	}{
		"after the cooldown":              {time.Minute, cooldown, nil},
		"never, if that will be too late": {cooldown / 2, 0, bulkhead.ErrRejected},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				synctest.Test(t, func(t *testing.T) {
					b := newBulkhead(bulkhead.Config{Breaker: &bulkhead.BreakerConfig{MinCalls: 1, Cooldown: cooldown}})
					require.Error(t, b.Do(t.Context(), failWith(errors.New("broken"))))
					server := newServer(t, b, succeed, guardServer(adaptive())...) // gRPC would not follow two pushbacks
					cc := dialInMemory(t, newBulkhead(bulkhead.Config{Timeout: tt.deadline}), server, retryUnavailable)

					start := time.Now()
					assert.ErrorIs(t, call(t.Context(), cc), tt.want)
					assert.Equal(t, tt.took, time.Since(start))
					assert.EqualValues(t, 1, b.Stats().Rejected)
				})
			})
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
