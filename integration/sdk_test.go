package integration_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// vendor is an SDK on the client of a bulkhead, and the server behind it.
type vendor struct {
	b      *bulkhead.Bulkhead
	server *bulkheadtest.Server
	call   sdkCall
}

// eachVendor runs test in virtual time, since the SDKs pause between attempts.
func eachVendor(t *testing.T, cfg bulkhead.Config, test func(*testing.T, vendor)) {
	for name, connect := range vendors {
		for _, protocol := range []bulkheadtest.Protocol{bulkheadtest.HTTP1, bulkheadtest.HTTP2} {
			t.Run(name+"/"+protocol.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b, server := newBulkhead(cfg), bulkheadtest.NewMemoryServer(t, protocol)
					answerAsAVendor(server)
					test(t, vendor{b, server, connect(server.Client(b), server.URL)})
				})
			})
		}
	}
}

func charge(ctx context.Context, b *bulkhead.Bulkhead, payments *stripe.Client, params *stripe.PaymentIntentCreateParams) (*stripe.PaymentIntent, error) {
	intent, err := bulkhead.Call(ctx, b, func(ctx context.Context) (*stripe.PaymentIntent, error) {
		return payments.V1PaymentIntents.Create(ctx, params)
	})
	return intent, err
}

func TestSDKCallOverASocketTakesOneSlot(t *testing.T) {
	for name, connect := range vendors {
		t.Run(name, func(t *testing.T) {
			b, server := newBulkhead(bulkhead.Config{}), bulkheadtest.NewServer(t, bulkheadtest.HTTP1)
			answerAsAVendor(server)
			id, err := bulkhead.Call(t.Context(), b, connect(bulkhead.NewClient(b, nil), server.URL))
			require.NoError(t, err)
			assert.Equal(t, createdID, id)
			assert.Equal(t, tally{succeeded: 1}, settled(t, b))
		})
	}
}

func TestDeclinedCardIsNotStripesFailure(t *testing.T) {
	b := newBulkhead(bulkhead.Config{IsFailure: func(error) bool { return true }})
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error": {"type": "card_error", "code": "card_declined"}}`, http.StatusPaymentRequired)
	})
	_, err := charge(t.Context(), b, newStripe(bulkhead.NewClient(b, nil), url), new(*payment))

	var declined *stripe.Error
	require.ErrorAs(t, err, &declined)
	assert.Equal(t, stripe.ErrorCodeCardDeclined, declined.Code)
	assert.Equal(t, tally{succeeded: 1}, settled(t, b))
}

func TestCallAroundAnSDKGivesItsRetriesOneSlot(t *testing.T) {
	eachVendor(t, bulkhead.Config{}, func(t *testing.T, v vendor) {
		v.server.FailNext(2, http.StatusServiceUnavailable)
		id, err := bulkhead.Call(t.Context(), v.b, v.call)
		require.NoError(t, err)
		assert.Equal(t, createdID, id)
		assert.Equal(t, 3, v.server.Stats().Requests)
		assert.Equal(t, tally{succeeded: 1}, settled(t, v.b))
	})
}

func TestCallAroundAnSDKGivesItsRetriesOneTimeout(t *testing.T) {
	const timeout = 3 * time.Second
	eachVendor(t, bulkhead.Config{Timeout: timeout}, func(t *testing.T, v vendor) {
		v.server.Hang()
		start := time.Now()
		_, err := bulkhead.Call(t.Context(), v.b, v.call, bulkhead.Value("fallback"))
		assert.Equal(t, timeout, time.Since(start))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, bulkhead.ErrRejected)
		assert.Equal(t, 1, v.server.Stats().Requests)
		assert.Equal(t, tally{failed: 1}, settled(t, v.b))
	})
}

func TestCallAroundAnSDKKeepsARejectionFromIt(t *testing.T) {
	eachVendor(t, bulkhead.Config{}, func(t *testing.T, v vendor) {
		bulkheadtest.Saturate(t, v.b)
		start := time.Now()
		_, err := bulkhead.Call(t.Context(), v.b, v.call)
		assert.ErrorIs(t, err, bulkhead.ErrRejected)
		assert.Zero(t, time.Since(start))
		assert.EqualValues(t, 1, v.b.Stats().Rejected)
		assert.Zero(t, v.server.Stats().Requests)
	})
}
