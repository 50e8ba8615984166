package integration_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// These tests give an SDK the client and nothing more, so each attempt takes a slot.

// Ten calls time out and open the circuit, which then rejects their retries.
func TestRejectedRetryOfAPaymentThatWasSentIsNotARejection(t *testing.T) {
	const callers = 10
	cfg := bulkhead.Config{Limit: callers, Timeout: 3 * time.Second, Breaker: &bulkhead.BreakerConfig{MinCalls: callers, Cooldown: time.Minute}}
	for name, connect := range vendors {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, server := newBulkhead(cfg), bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
				server.Hang()
				call := connect(bulkhead.NewClient(b, &bulkhead.ClientOptions{
					WrapTransport: server.WrapTransport,
					Fallback: func(*http.Request, error) (*http.Response, error) {
						t.Error("a request that was sent reached the fallback")
						return nil, errors.ErrUnsupported
					},
				}), server.URL)

				var wg sync.WaitGroup
				for range callers {
					wg.Go(func() {
						_, err := call(t.Context())
						assert.Error(t, err)
						assert.NotErrorIs(t, err, bulkhead.ErrRejected)
					})
				}
				wg.Wait()
				assert.Equal(t, callers, server.Stats().Requests)
				assert.GreaterOrEqual(t, b.Stats().Rejected, uint64(callers), "each was retried")
			})
		})
	}
}

// interrupted makes the server fail each request, and the bulkhead reject the next.
func (v vendor) interrupted() {
	v.server.Handle(func(w http.ResponseWriter, _ *http.Request) {
		v.b.ForceCircuitOpen()
		w.WriteHeader(http.StatusInternalServerError)
	})
}

func TestRejectedRetryAfterAnErrorResponseIsNotARejection(t *testing.T) {
	for name, run := range map[string]func(context.Context, vendor) (string, error){
		"on its own":  func(ctx context.Context, v vendor) (string, error) { return v.call(ctx) },
		"inside Call": func(ctx context.Context, v vendor) (string, error) { return bulkhead.Call(ctx, v.b, v.call) },
	} {
		t.Run(name, func(t *testing.T) {
			eachVendor(t, bulkhead.Config{}, func(t *testing.T, v vendor) {
				v.interrupted()
				_, err := run(t.Context(), v)
				assert.ErrorContains(t, err, "circuit open")
				assert.NotErrorIs(t, err, bulkhead.ErrRejected)
				assert.Equal(t, 1, v.server.Stats().Requests)
			})
		})
	}
}

func TestCallOfWhichNoAttemptWasSentIsARejection(t *testing.T) {
	eachVendor(t, bulkhead.Config{}, func(t *testing.T, v vendor) {
		_, err := v.call(t.Context()) // the same request, from another caller
		require.NoError(t, err)

		bulkheadtest.Saturate(t, v.b)
		_, err = v.call(t.Context())
		assert.ErrorIs(t, err, bulkhead.ErrRejected)
		assert.Equal(t, 1, v.server.Stats().Requests)
	})
}

func TestRejectionsLeaveTheRetryQuotaOfAWSAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, server := newBulkhead(bulkhead.Config{}), bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		answerAsAVendor(server)
		call, start := vendors["AWS"](server.Client(b), server.URL), time.Now()

		const calls = 200 // the quota pays for 100 retries at most
		undo := bulkheadtest.Saturate(t, b)
		for range calls {
			_, err := call(t.Context())
			require.ErrorIs(t, err, bulkhead.ErrRejected)
		}
		assert.EqualValues(t, calls, b.Stats().Rejected)
		assert.Zero(t, time.Since(start))

		undo()
		server.FailNext(1, http.StatusServiceUnavailable)
		_, err := call(t.Context())
		assert.NoError(t, err, "a real failure is still retried")
	})
}
