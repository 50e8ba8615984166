package bulkheadgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadgrpc"
)

func adaptive() *bulkhead.Bulkhead {
	return newBulkhead(bulkhead.Config{Limit: 8, Adaptive: &bulkhead.AdaptiveConfig{}})
}

func mustNotRun(t *testing.T) handler {
	return func(context.Context) error {
		t.Error("a rejected call ran")
		return nil
	}
}

func TestRejectionHasAFittingCodeAndMatchesErrRejected(t *testing.T) {
	for _, tt := range []struct {
		reason bulkhead.Reason
		code   codes.Code
		cause  func(*bulkhead.Bulkhead) error
	}{
		{bulkhead.ReasonFull, codes.ResourceExhausted, func(b *bulkhead.Bulkhead) error { _, err := b.Acquire(t.Context()); return err }},
		{bulkhead.ReasonCircuitOpen, codes.Unavailable, func(b *bulkhead.Bulkhead) error { b.ForceCircuitOpen(); return nil }},
		{bulkhead.ReasonDisabled, codes.Unavailable, func(b *bulkhead.Bulkhead) error { return b.SetLimit(0) }},
		{bulkhead.ReasonShutdown, codes.Unavailable, func(b *bulkhead.Bulkhead) error { return b.Shutdown(t.Context()) }},
	} {
		b := newBulkhead(bulkhead.Config{})
		require.NoError(t, tt.cause(b))

		t.Run(tt.reason.String()+" on the client", func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				err := call(t.Context(), dial(t, b, serve(t, nil, mustNotRun(t))))
				assert.Equal(t, tt.code, status.Code(err))
				assert.ErrorIs(t, err, bulkhead.ErrRejected)
				assert.ErrorContains(t, err, secret)
				var rejection *bulkhead.RejectedError
				require.ErrorAs(t, err, &rejection)
				assert.Equal(t, tt.reason, rejection.Reason)
			})
		})
		t.Run(tt.reason.String()+" on the server", func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				client := adaptive()
				err := call(t.Context(), dial(t, client, serve(t, b, mustNotRun(t))))
				assert.Equal(t, tt.code, status.Code(err))
				assert.ErrorIs(t, err, bulkhead.ErrRejected)
				assert.NotErrorAs(t, err, new(*bulkhead.RejectedError))
				assert.NotContains(t, status.Convert(err).Proto().String(), secret)
				assert.Equal(t, tally{failed: 1}, settled(t, client))
			})
		})
	}
}

func TestOpenCircuitSaysWhenToRetry(t *testing.T) {
	b := newBulkhead(bulkhead.Config{Breaker: &bulkhead.BreakerConfig{MinCalls: 1, Cooldown: time.Hour}})
	cc := dial(t, nil, serve(t, b, failWith(errors.New("broken"))))
	require.Equal(t, codes.Unknown, status.Code(unary(t.Context(), cc)))

	details := status.Convert(unary(t.Context(), cc)).Details()
	require.Len(t, details, 1)
	assert.InDelta(t, time.Hour, details[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration(), float64(time.Minute))
}

func TestHandlerThatRanIsNeverReportedAsRejected(t *testing.T) {
	through := func(client, server *bulkhead.Bulkhead) handler {
		cc := dial(t, client, serve(t, server, succeed))
		return func(ctx context.Context) error { return unary(ctx, cc) }
	}
	deeper := full(t)
	viaClient := through(full(t), nil)
	for _, tt := range []struct {
		name    string
		handle  handler
		guarded bool
		want    codes.Code
	}{
		{"a bulkhead", func(ctx context.Context) error { return deeper.Do(ctx, succeed) }, true, codes.ResourceExhausted},
		{"its client, wrapped", func(ctx context.Context) error { return fmt.Errorf("posting: %w", viaClient(ctx)) }, true, codes.ResourceExhausted},
		{"its client, with no server interceptor", viaClient, false, codes.ResourceExhausted},
		{"a server", through(adaptive(), full(t)), true, codes.Unavailable},
		{"a server, with no interceptors between", through(nil, full(t)), false, codes.ResourceExhausted},
	} {
		t.Run("rejected by "+tt.name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				var server *bulkhead.Bulkhead
				if tt.guarded {
					server = adaptive()
				}
				err := call(t.Context(), dial(t, adaptive(), serve(t, server, tt.handle)))
				assert.Equal(t, tt.want, status.Code(err))
				assert.NotErrorIs(t, err, bulkhead.ErrRejected)
				assert.NotContains(t, status.Convert(err).Proto().String(), secret)
				if tt.guarded {
					assert.Equal(t, tally{ignored: 1}, settled(t, server))
				}
			})
		})
	}
}

var retryUnavailable = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2,
	"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`)

func TestRejectedRetryOfACallThatRanIsNotARejection(t *testing.T) {
	server := adaptive()
	addr := serve(t, server, func(context.Context) error {
		server.ForceCircuitOpen()
		return status.Error(codes.Unavailable, "did the work, then failed")
	})
	err := unary(t.Context(), dial(t, adaptive(), addr, retryUnavailable))

	require.EqualValues(t, 1, server.Stats().Rejected)
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.NotErrorIs(t, err, bulkhead.ErrRejected)
}

func TestRejectionPassesThroughAnOuterServerBulkhead(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		outer := adaptive()
		err := call(t.Context(), dial(t, adaptive(), serve(t, full(t), mustNotRun(t), guardServer(outer)...)))
		assert.ErrorIs(t, err, bulkhead.ErrRejected)
		assert.Equal(t, tally{ignored: 1}, settled(t, outer))
	})
}

func TestCallSharesItsSlotAndDoesNotFallBackOnTheServersRejection(t *testing.T) {
	always := bulkhead.Config{FallbackOn: func(error) bool { return true }}
	for _, tt := range []struct {
		name           string
		client, server *bulkhead.Bulkhead
		handle         handler
		want           string
		wantErr        error
		verdicts       tally
	}{
		{"admitted at limit 1", newBulkhead(always), nil, succeed, "live", nil, tally{succeeded: 1}},
		{"rejected by the client", full(t), nil, succeed, "fallback", nil, tally{}},
		{"rejected by the server", newBulkhead(always), full(t), succeed, "live", bulkhead.ErrRejected, tally{failed: 1}},
		{"rejected behind the handler", newBulkhead(always), adaptive(), failWith(bulkhead.ErrRejected), "fallback", nil, tally{failed: 1}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			cc := dial(t, tt.client, serve(t, tt.server, tt.handle))
			got, err := bulkhead.Call(t.Context(), tt.client,
				func(ctx context.Context) (string, error) { return "live", unary(ctx, cc) }, bulkhead.Value("fallback"))
			assert.ErrorIs(t, err, tt.wantErr)
			assert.Equal(t, tt.want, got)
			s := tt.client.Stats()
			assert.Equal(t, tt.verdicts, tally{s.Succeeded, s.Failed, s.Ignored, s.TimedOut})
		})
	}
}

func TestLimitBoundsTheHandlersThatRun(t *testing.T) {
	const limit, callers = 3, 20
	for side, guard := range map[string]func(*bulkhead.Bulkhead) (client, server *bulkhead.Bulkhead){
		"client": func(b *bulkhead.Bulkhead) (_, _ *bulkhead.Bulkhead) { return b, nil },
		"server": func(b *bulkhead.Bulkhead) (_, _ *bulkhead.Bulkhead) {
			return newBulkhead(bulkhead.Config{Limit: callers}), b
		},
	} {
		t.Run(side, func(t *testing.T) {
			eachKind(t, func(t *testing.T, call call) {
				var ran atomic.Int32
				gate, open := context.WithCancel(t.Context())
				defer open()
				client, server := guard(newBulkhead(bulkhead.Config{Limit: limit}))
				cc := dial(t, client, serve(t, server, func(context.Context) error {
					ran.Add(1)
					<-gate.Done()
					return nil
				}))
				results := make(chan error, callers)
				for range callers {
					go func() { results <- call(t.Context(), cc) }()
				}
				for range callers - limit {
					require.ErrorIs(t, <-results, bulkhead.ErrRejected)
				}
				open()
				for range limit {
					require.NoError(t, <-results)
				}
				assert.EqualValues(t, limit, ran.Load())
			})
		})
	}
}

func TestNilBulkheadIsRefusedAtSetUp(t *testing.T) {
	for _, setUp := range []func(){
		func() { bulkheadgrpc.UnaryClientInterceptor(nil) },
		func() { bulkheadgrpc.StreamClientInterceptor(nil) },
		func() { bulkheadgrpc.UnaryServerInterceptor(nil) },
		func() { bulkheadgrpc.StreamServerInterceptor(nil) },
	} {
		assert.PanicsWithValue(t, "bulkheadgrpc: the bulkhead is nil", setUp)
	}
}
