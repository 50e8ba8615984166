package bulkheadtest_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// The kit needs a *testing.T, which an Example does not get. So the examples
// that run are the tests below, and docs/testing.md quotes them.

var kyc = bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})

// identityStatus stands for the code under test.
func identityStatus(ctx context.Context) string {
	verify := func(context.Context) (string, error) { return "verified", nil }
	status, _ := bulkhead.Call(ctx, kyc, verify, bulkhead.Value("pending")) // neither can fail
	return status
}

func TestPendingWhileKYCIsFull(t *testing.T) {
	undo := bulkheadtest.Saturate(t, kyc)
	assert.Equal(t, "pending", identityStatus(t.Context()))

	undo()
	assert.Equal(t, "verified", identityStatus(t.Context()))
	bulkheadtest.VerifyIdle(t, kyc)
}

func TestPendingWhileTheCircuitIsOpen(t *testing.T) {
	bulkheadtest.Trip(t, kyc)
	assert.Equal(t, "pending", identityStatus(t.Context()))
}

func TestKYCErrorReachesTheCaller(t *testing.T) {
	server := bulkheadtest.NewServer(t, bulkheadtest.HTTP2)
	server.Fail(http.StatusBadGateway)

	resp, err := server.Client(kyc).Get(server.URL)
	if assert.NoError(t, err) {
		defer resp.Body.Close()
		assert.Equal(t, http.StatusBadGateway, resp.StatusCode)
	}
}

func TestSlowKYCTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		server.Slow(time.Minute)

		_, err := server.Client(kyc).Get(server.URL) // ten seconds pass in no time
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		bulkheadtest.VerifyIdle(t, kyc)
	})
}

func Example() {
	_ = func(t *testing.T) { // the body of a test
		bulkheadtest.Saturate(t, kyc)
		if status := identityStatus(t.Context()); status != "pending" {
			t.Errorf("with KYC full, the status is %q", status)
		}
	}
}
