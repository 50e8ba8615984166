package bulkheadgrpc_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// liveStream is a bidirectional stream that has been answered once.
type liveStream struct {
	pb.TestService_FullDuplexCallClient
	cc     *grpc.ClientConn
	cancel context.CancelFunc
}

func openStream(t *testing.T, cc *grpc.ClientConn) liveStream {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	stream, err := pb.NewTestServiceClient(cc).FullDuplexCall(ctx)
	require.NoError(t, err)
	require.NoError(t, stream.Send(replies(0, 0)))
	_, err = stream.Recv()
	require.NoError(t, err)
	return liveStream{stream, cc, cancel}
}

func TestStreamHoldsItsSlotsUntilItEnds(t *testing.T) {
	for _, tt := range []struct {
		name           string
		end            func(*testing.T, liveStream)
		client, server tally
	}{
		{"at EOF", func(t *testing.T, s liveStream) {
			require.NoError(t, s.CloseSend())
			_, err := s.Recv()
			assert.Same(t, io.EOF, err)
		}, tally{succeeded: 1}, tally{succeeded: 1}},
		{"by cancellation", func(_ *testing.T, s liveStream) { s.cancel() }, tally{ignored: 1}, tally{ignored: 1}},
		{"by closing the connection", func(t *testing.T, s liveStream) { require.NoError(t, s.cc.Close()) }, tally{ignored: 1}, tally{ignored: 1}},
		{"by a failed send", func(t *testing.T, s liveStream) {
			assert.Equal(t, codes.Internal, status.Code(s.SendMsg("not a message")))
		}, tally{ignored: 1}, tally{ignored: 1}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			client, server := adaptive(), adaptive()
			s := openStream(t, dial(t, client, serve(t, server, succeed)))
			_, err := s.Header()
			require.NoError(t, err)
			require.Equal(t, 1, client.Stats().InFlight)
			require.Equal(t, 1, server.Stats().InFlight)

			tt.end(t, s)
			assert.Equal(t, tt.client, settled(t, client))
			assert.Equal(t, tt.server, settled(t, server))
		})
	}
}

func TestHalfClosedStreamKeepsItsSlot(t *testing.T) {
	b := adaptive()
	stream, err := pb.NewTestServiceClient(dial(t, b, serve(t, nil, hang))).StreamingInputCall(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.CloseSend())
	assert.Equal(t, 1, b.Stats().InFlight)
}

func TestAbandonedStreamFreesItsSlotAtATimeout(t *testing.T) {
	for _, tt := range []struct {
		name          string
		timeout       time.Duration
		serviceConfig string
		want          tally
	}{
		{"of the bulkhead", 200 * time.Millisecond, `{}`, tally{ignored: 1}},
		{"of the service config", bulkhead.NoTimeout, `{"methodConfig": [{"name": [{}], "timeout": "0.2s"}]}`, tally{failed: 1}},
	} {
		runVirtual(t, tt.name, func(t *testing.T) {
			b := newBulkhead(bulkhead.Config{Timeout: tt.timeout})
			cc := dialInMemory(t, b, newServer(t, nil, succeed), grpc.WithDefaultServiceConfig(tt.serviceConfig))
			_, err := pb.NewTestServiceClient(cc).FullDuplexCall(t.Context())
			require.NoError(t, err)
			assert.Equal(t, tt.want, settled(t, b))
		})
	}
}

func TestStreamThatEndsWithoutHeadersFreesItsSlotAtHeader(t *testing.T) {
	b := adaptive()
	stream, err := pb.NewTestServiceClient(dial(t, b, serve(t, full(t), succeed))).FullDuplexCall(t.Context())
	require.NoError(t, err)
	_, err = stream.Header()
	require.NoError(t, err)
	assert.Equal(t, tally{failed: 1}, settled(t, b))

	assert.Same(t, io.EOF, stream.Send(replies(0, 0)))
	_, err = stream.Recv()
	assert.ErrorIs(t, err, bulkhead.ErrRejected)
}

func TestUnreachableServerIsAFailure(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		b := adaptive()
		err := call(t.Context(), dial(t, b, testenv.FreeAddr(t)))
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.NotErrorIs(t, err, bulkhead.ErrRejected)
		assert.Equal(t, tally{failed: 1}, settled(t, b))
	})
}

func TestClientTimeoutMatchesDeadlineExceeded(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		synctest.Test(t, func(t *testing.T) {
			b := newBulkhead(bulkhead.Config{Timeout: time.Second})
			err := call(t.Context(), dialInMemory(t, b, newServer(t, nil, hang)))
			assert.Zero(t, b.Stats().InFlight, "the slot is back before the call returns")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
			assert.Equal(t, tally{failed: 1, timedOut: 1}, settled(t, b))
		})
	})
}

func TestImpatientCallerIsNotAFailure(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		client, server := adaptive(), adaptive()
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, call(ctx, dial(t, client, serve(t, server, hang))), context.DeadlineExceeded)
		assert.Zero(t, settled(t, client).failed)
		assert.Zero(t, settled(t, server).failed)
	})
}

func TestCallerWhoHasGoneGetsTheErrorOfTheContext(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		err := call(ctx, dial(t, adaptive(), serve(t, nil, mustNotRun(t))))
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, codes.Canceled, status.Code(err))
		assert.NotErrorIs(t, err, bulkhead.ErrRejected)
	})
}

// panickyCodec panics on receiving, and on sending too if told to.
type panickyCodec struct{ onSend bool }

func (panickyCodec) Name() string                { return "proto" }
func (panickyCodec) Unmarshal([]byte, any) error { panic("boom") }
func (c panickyCodec) Marshal(any) ([]byte, error) {
	if c.onSend {
		panic("boom")
	}
	return nil, nil
}

func TestPanicOnTheClientFreesTheSlot(t *testing.T) {
	codec := func(c panickyCodec) grpc.DialOption { return grpc.WithDefaultCallOptions(grpc.ForceCodec(c)) }
	for name, tt := range map[string]struct {
		call   call
		option grpc.DialOption
	}{
		"unary":     {unary, codec(panickyCodec{})},
		"sending":   {bidirectional, codec(panickyCodec{onSend: true})},
		"receiving": {bidirectional, codec(panickyCodec{})},
		"opening": {bidirectional, grpc.WithChainStreamInterceptor(
			func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
				panic("boom")
			})},
	} {
		t.Run(name, func(t *testing.T) {
			b := adaptive()
			cc := dial(t, b, serve(t, nil, succeed), tt.option)
			assert.PanicsWithValue(t, "boom", func() { _ = tt.call(t.Context(), cc) })
			assert.Equal(t, tally{failed: 1}, settled(t, b))
		})
	}
}

func TestInterceptorFurtherInCanRetryAStreamInTheSameSlot(t *testing.T) {
	retry := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		first, err := open(ctx, desc, cc, method, opts...)
		require.NoError(t, err)
		require.Equal(t, codes.Unavailable, status.Code(first.RecvMsg(nil)))
		return open(ctx, desc, cc, method, opts...)
	}
	answers := make(chan error, 2)
	answers <- status.Error(codes.Unavailable, "not yet")
	answers <- nil
	b := adaptive()
	addr := serve(t, nil, func(context.Context) error { return <-answers })

	s := openStream(t, dial(t, b, addr, grpc.WithChainStreamInterceptor(retry)))
	assert.Equal(t, 1, b.Stats().InFlight)
	require.NoError(t, s.CloseSend())
	require.NoError(t, drain(s.Recv))
	assert.Equal(t, tally{succeeded: 1}, settled(t, b))
}

func TestStreamThatGRPCNeverSawFreesItsSlotWithItsContext(t *testing.T) {
	canned := func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
		return struct{ grpc.ClientStream }{}, nil
	}
	b := adaptive()
	ctx, cancel := context.WithCancel(t.Context())
	_, err := pb.NewTestServiceClient(dial(t, b, serve(t, nil, succeed), grpc.WithChainStreamInterceptor(canned))).FullDuplexCall(ctx)
	cancel()
	require.NoError(t, err)
	assert.Equal(t, tally{ignored: 1}, settled(t, b))
}

func TestStreamOutlivesTheCallThatOpenedIt(t *testing.T) {
	b := newBulkhead(bulkhead.Config{})
	client := pb.NewTestServiceClient(dial(t, b, serve(t, nil, succeed)))
	stream, err := bulkhead.Call(t.Context(), b, func(ctx context.Context) (pb.TestService_StreamingOutputCallClient, error) {
		return client.StreamingOutputCall(ctx, replies(3, 1<<20))
	})
	require.NoError(t, err)
	assert.Equal(t, 1, b.Stats().InFlight)
	require.NoError(t, drain(stream.Recv))
	assert.Equal(t, tally{succeeded: 1}, settled(t, b))
}
