package bulkheadgrpc_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/bulkhead/bulkhead"
)

func TestEachCodeGetsItsOutcomeOnBothSides(t *testing.T) {
	for _, tt := range []struct {
		codes    []codes.Code
		want     tally
		backsOff bool
	}{
		{[]codes.Code{
			codes.OK, codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.Unauthenticated,
			codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.Unimplemented,
		}, tally{succeeded: 1}, false},
		{[]codes.Code{codes.Canceled}, tally{ignored: 1}, false},
		{[]codes.Code{codes.Unknown, codes.Internal, codes.DataLoss}, tally{failed: 1}, false},
		{[]codes.Code{codes.ResourceExhausted, codes.Unavailable, codes.DeadlineExceeded}, tally{failed: 1}, true},
	} {
		for _, code := range tt.codes {
			t.Run(code.String(), func(t *testing.T) {
				eachKind(t, func(t *testing.T, call call) {
					client, server, sent := adaptive(), adaptive(), status.Error(code, "as sent")
					cc := dial(t, client, serve(t, server, failWith(sent)))
					err := call(t.Context(), cc)

					assert.Zero(t, client.Stats().InFlight, "the slot is back before the call returns")
					assert.ErrorIs(t, err, sent)
					assert.Equal(t, status.Convert(sent).Message(), status.Convert(err).Message())
					assert.NotErrorIs(t, err, bulkhead.ErrRejected)
					assert.Equal(t, tt.want, settled(t, client))
					assert.Equal(t, tt.want, settled(t, server))

					for range 40 { // an adaptive limit does not move on one call
						_ = call(t.Context(), cc)
					}
					assert.Equal(t, tt.backsOff, client.Stats().Limit < 8)
					assert.Equal(t, tt.backsOff, server.Stats().Limit < 8)
				})
			})
		}
	}
}

func TestIsFailureSeesTheStatus(t *testing.T) {
	b := newBulkhead(bulkhead.Config{IsFailure: func(err error) bool { return status.Code(err) != codes.ResourceExhausted }})
	require.Error(t, unary(t.Context(), dial(t, b, serve(t, nil, failWith(status.Error(codes.ResourceExhausted, "quota"))))))
	assert.Equal(t, tally{succeeded: 1}, settled(t, b))
}

func TestOversizedRequestIsNotOverload(t *testing.T) {
	t.Run("Go", func(t *testing.T) {
		b := adaptive()
		client := pb.NewTestServiceClient(dial(t, b, serve(t, nil, succeed, grpc.MaxRecvMsgSize(10))))
		_, err := client.UnaryCall(t.Context(), &pb.SimpleRequest{Payload: &pb.Payload{Body: make([]byte, 100)}})
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.Equal(t, tally{succeeded: 1}, settled(t, b))
	})
	for server, text := range map[string]string{
		"C core":           "Received message larger than max (5000000 vs. 4194304)",
		"C core, metadata": "received metadata size exceeds hard limit (20000 vs. 16384)",
		"Java":             "gRPC message exceeds maximum size 4194304: 5000000",
		".NET":             "Received message exceeds the maximum configured message size.",
	} {
		t.Run(server, func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				b := adaptive()
				require.Error(t, call(t.Context(), dial(t, b, serve(t, nil, failWith(status.Error(codes.ResourceExhausted, text))))))
				assert.Equal(t, tally{succeeded: 1}, settled(t, b))
			})
		})
	}
}

type brokenCredentials struct{}

func (brokenCredentials) RequireTransportSecurity() bool { return false }
func (brokenCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, errors.New("this user's token has expired")
}

func TestRequestThatCannotBeSentIsIgnored(t *testing.T) {
	good := &pb.EchoStatus{Message: "good"}
	for name, tt := range map[string]struct {
		message  any
		metadata []string
		option   grpc.CallOption
	}{
		"invalid UTF-8":         {message: &pb.EchoStatus{Message: "\xff"}},
		"not a message":         {message: "text"},
		"over the send limit":   {message: good, option: grpc.MaxCallSendMsgSize(1)},
		"newline in metadata":   {message: good, metadata: []string{"authorization", "token\n"}},
		"space in a key":        {message: good, metadata: []string{"a key", "value"}},
		"empty key":             {message: good, metadata: []string{"", "value"}},
		"too much metadata":     {message: good, metadata: []string{"key", strings.Repeat("x", 8000)}},
		"unknown compressor":    {message: good, option: grpc.UseCompressor("none such")},
		"unknown codec":         {message: good, option: grpc.CallContentSubtype("none such")},
		"credentials that fail": {message: good, option: grpc.PerRPCCredentials(brokenCredentials{})},
	} {
		t.Run(name, func(t *testing.T) {
			b := adaptive()
			cc := dial(t, b, serve(t, nil, succeed, grpc.MaxHeaderListSize(4000)))
			require.NoError(t, unary(t.Context(), cc)) // to learn the server's limit
			ctx := metadata.AppendToOutgoingContext(t.Context(), tt.metadata...)
			option := cmp.Or[grpc.CallOption](tt.option, grpc.EmptyCallOption{})

			assert.Error(t, cc.Invoke(ctx, "/grpc.testing.TestService/UnaryCall", tt.message, new(pb.SimpleResponse), option))
			stream, err := pb.NewTestServiceClient(cc).FullDuplexCall(ctx, option)
			if err == nil {
				err = stream.SendMsg(tt.message)
			}
			assert.Error(t, err)
			assert.NotErrorIs(t, err, bulkhead.ErrRejected)
			assert.Equal(t, tally{succeeded: 1, ignored: 2}, settled(t, b))
		})
	}
}

func TestReplyThatTheServerCannotSendIsAFailure(t *testing.T) {
	for _, header := range []metadata.MD{nil, metadata.Pairs("sent", "first")} {
		b := adaptive()
		cc := dial(t, b, serve(t, nil, succeed, onStream(func(s grpc.ServerStream) error {
			return errors.Join(s.SetHeader(header), s.SendMsg(&pb.EchoStatus{Message: "\xff"}))
		})))
		assert.ErrorContains(t, cc.Invoke(t.Context(), "/test/Any", new(pb.Empty), new(pb.Empty)), "marshaling")
		assert.ErrorContains(t, receive(openAny(t.Context(), t, cc), 0), "marshaling")
		assert.Equal(t, tally{failed: 2}, settled(t, b))
	}
}

func TestNotFoundIsAnAnswerWhateverTheFunctionMakesOfIt(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		b := newBulkhead(bulkhead.Config{IsFailure: func(error) bool { return true }})
		cc := dial(t, b, serve(t, nil, failWith(status.Error(codes.NotFound, "no such user"))))
		require.Error(t, b.Do(t.Context(), func(ctx context.Context) error { return errors.New(call(ctx, cc).Error()) }))
		assert.Equal(t, tally{succeeded: 1}, settled(t, b))
	})
}

func TestServerThatSaysWhenToRetrySetsTheCooldown(t *testing.T) {
	const cooldown = 5 * time.Second
	pushback := func(values ...string) handler {
		return func(ctx context.Context) error {
			assert.NoError(t, grpc.SetTrailer(ctx, metadata.MD{"grpc-retry-pushback-ms": values}))
			return status.Error(codes.Unavailable, "busy")
		}
	}
	detailed, err := status.New(codes.ResourceExhausted, "quota").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Minute)})
	require.NoError(t, err)
	for name, tt := range map[string]struct {
		handle handler
		want   time.Duration
	}{
		"RetryInfo":     {failWith(detailed.Err()), time.Minute},
		"pushback":      {pushback("60000"), time.Minute},
		"do not retry":  {pushback("-1"), cooldown},
		"two pushbacks": {pushback("60000", "60000"), cooldown},
		"a year":        {pushback("31536000000"), 5 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				synctest.Test(t, func(t *testing.T) {
					b := newBulkhead(bulkhead.Config{Breaker: &bulkhead.BreakerConfig{MinCalls: 1, Cooldown: cooldown}})
					cc := dialInMemory(t, b, newServer(t, nil, tt.handle))
					require.Error(t, call(t.Context(), cc))

					var rejection *bulkhead.RejectedError
					require.ErrorAs(t, call(t.Context(), cc), &rejection)
					assert.Equal(t, tt.want, rejection.RetryAfter)
				})
			})
		})
	}
}
