package bulkheadgrpc_test

import (
	"context"
	"errors"
	"sync"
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
)

func thenHang(first func(grpc.ServerStream) error) func(grpc.ServerStream) error {
	return func(s grpc.ServerStream) error { return errors.Join(first(s), hang(s.Context())) }
}

func sends(n, size int, pause time.Duration) func(grpc.ServerStream) error {
	return func(s grpc.ServerStream) error { return send(s, n, size, pause) }
}

func receives(s grpc.ServerStream) error { return receive(s, 0) }

// uploadWhileReceiving sends n messages, while another goroutine waits for replies.
func uploadWhileReceiving(n int, pause time.Duration) func(grpc.ClientStream) error {
	return func(s grpc.ClientStream) error {
		go func() {
			_ = send(s, n, 1, pause) // the status comes with the replies
			_ = s.CloseSend()
		}()
		return receive(s, 0)
	}
}

func TestClientStreamIsTimedByWhatTheServerDoes(t *testing.T) {
	const timeout, idle = 10 * time.Minute, 30 * time.Second
	read := func(pause time.Duration) func(grpc.ClientStream) error {
		return func(s grpc.ClientStream) error { return receive(s, pause) }
	}
	timedOut := tally{failed: 1, timedOut: 1}
	for name, tt := range map[string]struct {
		server func(grpc.ServerStream) error
		client func(grpc.ClientStream) error
		took   time.Duration
		want   tally
	}{
		"a long stream":          {sends(20, 1, 29*time.Second), read(0), 580 * time.Second, tally{succeeded: 1}},
		"an endless stream":      {sends(99, 1, 29*time.Second), read(0), timeout, timedOut},
		"silence from the start": {thenHang(sends(0, 0, 0)), read(0), idle, timedOut},
		"silence after a reply":  {thenHang(sends(1, 1, time.Second)), read(0), time.Second + idle, timedOut},
		"no headers": {thenHang(sends(0, 0, 0)), func(s grpc.ClientStream) error {
			_, _ = s.Header()
			return receive(s, 0)
		}, idle, timedOut},
		"a server that does not read": {thenHang(sends(0, 0, 0)), func(s grpc.ClientStream) error {
			_ = send(s, 3, overWindow, 0)
			return receive(s, 0)
		}, idle, timedOut},
		"a slow reader":             {sends(3, 1, 0), read(time.Minute), 4 * time.Minute, tally{succeeded: 1}},
		"a reader that is too slow": {sends(9, overWindow, 0), read(4 * time.Minute), 12 * time.Minute, tally{ignored: 1}},
		"an upload that moves":      {receives, uploadWhileReceiving(5, 29*time.Second), 145 * time.Second, tally{succeeded: 1}},
		"a sender that is too slow": {receives, uploadWhileReceiving(99, 29*time.Second), timeout, tally{ignored: 1}},
		"silence after an upload":   {thenHang(receives), uploadWhileReceiving(5, 29*time.Second), 145*time.Second + idle, timedOut},
	} {
		runVirtual(t, name, func(t *testing.T) {
			b, start := newBulkhead(bulkhead.Config{Timeout: timeout, IdleTimeout: idle}), time.Now()
			err := tt.client(openAny(t.Context(), t, dialInMemory(t, b, newServer(t, nil, succeed, onStream(tt.server)))))

			assert.Equal(t, tt.took, time.Since(start))
			assert.Equal(t, tt.want, settled(t, b))
			if tt.want.succeeded == 1 {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
			}
			time.Sleep(time.Minute) // for the pauses that are under way
		})
	}
}

func TestIdleTimeoutBoundsTheWaitForTheFirstReply(t *testing.T) {
	eachKind(t, func(t *testing.T, call call) {
		synctest.Test(t, func(t *testing.T) {
			b, start := newBulkhead(bulkhead.Config{IdleTimeout: 30 * time.Second}), time.Now()
			err := call(t.Context(), dialInMemory(t, b, newServer(t, nil, hang)))

			assert.Equal(t, 30*time.Second, time.Since(start))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, "30s")
			assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
			assert.NotContains(t, status.Convert(err).Message(), secret)
			assert.Equal(t, tally{failed: 1, timedOut: 1}, settled(t, b))
		})
	})
}

// eachSide runs test in virtual time, with b on the client and then on the server.
func eachSide(t *testing.T, cfg bulkhead.Config, test func(*testing.T, *bulkhead.Bulkhead, func(func(grpc.ServerStream) error) *grpc.ClientConn)) {
	runVirtual(t, "client", func(t *testing.T) {
		b := newBulkhead(cfg)
		test(t, b, func(handle func(grpc.ServerStream) error) *grpc.ClientConn {
			return dialInMemory(t, b, newServer(t, nil, succeed, onStream(handle)))
		})
	})
	runVirtual(t, "server", func(t *testing.T) {
		b := newBulkhead(cfg)
		test(t, b, func(handle func(grpc.ServerStream) error) *grpc.ClientConn {
			return dialInMemory(t, nil, newServer(t, b, succeed, onStream(handle)))
		})
	})
}

func TestStreamsThatFillThePoolOpenTheCircuitOnlyIfTheyStall(t *testing.T) {
	const limit = 10
	for name, tt := range map[string]struct {
		server func(grpc.ServerStream) error
		pause  time.Duration // of the client, before each receive
		opens  bool
	}{
		"delivering":         {sends(300, 1, time.Second), 0, false},
		"read slowly":        {sends(4, overWindow, 0), 100 * time.Second, false},
		"stalled at once":    {thenHang(sends(0, 0, 0)), 0, true},
		"stalled on the way": {thenHang(sends(3, 1, time.Second)), 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := bulkhead.Config{Limit: limit, Timeout: bulkhead.NoTimeout, Breaker: &bulkhead.BreakerConfig{}}
			eachSide(t, cfg, func(t *testing.T, b *bulkhead.Bulkhead, connect func(func(grpc.ServerStream) error) *grpc.ClientConn) {
				cc := connect(tt.server)
				require.NoError(t, unary(t.Context(), cc)) // so that the breaker knows a normal call
				ctx, cancel := context.WithCancel(t.Context())
				var wg sync.WaitGroup
				for range limit {
					stream := openAny(ctx, t, cc)
					wg.Go(func() { _ = receive(stream, tt.pause) })
				}
				opened := false
				for range 90 {
					time.Sleep(time.Second)
					require.Error(t, unary(t.Context(), cc))
					opened = opened || b.Stats().Circuit != bulkhead.CircuitClosed
				}
				assert.Equal(t, tt.opens, opened)
				cancel()
				wg.Wait()
				time.Sleep(time.Minute) // for the pauses that are under way
			})
		})
	}
}

func TestTrialStreamSucceedsAtTheFirstReplyAndNotAtASend(t *testing.T) {
	const cooldown = time.Minute
	cfg := bulkhead.Config{Limit: 10, Breaker: &bulkhead.BreakerConfig{MinCalls: 1, Cooldown: cooldown}}
	eachSide(t, cfg, func(t *testing.T, b *bulkhead.Bulkhead, connect func(func(grpc.ServerStream) error) *grpc.ClientConn) {
		cc := connect(thenHang(func(s grpc.ServerStream) error {
			return errors.Join(s.RecvMsg(new(pb.Payload)), send(s, 1, 1, time.Second))
		}))
		require.Error(t, b.Do(t.Context(), failWith(errors.New("broken"))))
		time.Sleep(cooldown)

		trial := openAny(t.Context(), t, cc)
		require.NoError(t, send(trial, 1, 1, 0))
		synctest.Wait()
		assert.Equal(t, codes.Unavailable, status.Code(unary(t.Context(), cc)))

		require.NoError(t, trial.RecvMsg(new(pb.Payload)))
		synctest.Wait()
		assert.NoError(t, unary(t.Context(), cc))
	})
}
