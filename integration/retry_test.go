package integration_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-resty/resty/v2"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func retriesInside(b *bulkhead.Bulkhead) *http.Client {
	client := bulkhead.NewClient(b, &bulkhead.ClientOptions{
		WrapTransport: func(own *http.Transport) http.RoundTripper {
			retrying := retryablehttp.NewClient()
			retrying.HTTPClient = &http.Client{
				Transport: own,
				// Leave redirects to the outer client.
				CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			}
			retrying.ErrorHandler = retryablehttp.PassthroughErrorHandler // return the last response whole
			retrying.RetryWaitMin, retrying.Logger = 20*time.Millisecond, nil
			return &retryablehttp.RoundTripper{Client: retrying}
		},
	})
	return client
}

func retriesInFront(b *bulkhead.Bulkhead) *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.HTTPClient = bulkhead.NewClient(b, nil)
	client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if errors.Is(err, bulkhead.ErrRejected) {
			return false, err
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	client.RetryWaitMin, client.Logger = 20*time.Millisecond, nil
	return client
}

func restyInFront(b *bulkhead.Bulkhead) *resty.Client {
	client := resty.NewWithClient(bulkhead.NewClient(b, nil)).
		SetRetryCount(3).
		AddRetryCondition(func(resp *resty.Response, err error) bool {
			if err != nil {
				return !errors.Is(err, bulkhead.ErrRejected)
			}
			return resp.StatusCode() >= http.StatusInternalServerError
		})
	return client
}

// poster sends payload through a retrying client, and returns the final body.
type poster func(b *bulkhead.Bulkhead, url string) (string, error)

const payload = "an order"

func viaHTTP(client func(*bulkhead.Bulkhead) *http.Client) poster {
	return func(b *bulkhead.Bulkhead, url string) (string, error) {
		resp, err := client(b).Post(url, "text/plain", strings.NewReader(payload))
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		return string(body), err
	}
}

func viaResty(client func(*bulkhead.Bulkhead) *resty.Client) poster {
	return func(b *bulkhead.Bulkhead, url string) (string, error) {
		resp, err := client(b).SetLogger(silent{}).R().SetBody(payload).Post(url)
		return resp.String(), err
	}
}

type silent struct{}

func (silent) Errorf(string, ...any) {}
func (silent) Warnf(string, ...any)  {}
func (silent) Debugf(string, ...any) {}

var (
	postInside  = viaHTTP(retriesInside)
	postInFront = viaHTTP(func(b *bulkhead.Bulkhead) *http.Client { return retriesInFront(b).StandardClient() })
	postResty   = viaResty(restyInFront)
)

func TestRejectionIsNotRetried(t *testing.T) {
	url := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a rejected request was sent") })
	for _, tt := range []struct {
		name     string
		post     poster
		attempts uint64
		atLeast  time.Duration
	}{
		{"retryablehttp inside", postInside, 1, 0},
		{"retryablehttp in front", postInFront, 1, 0},
		{"resty in front", postResty, 1, 0},
		{"but retryablehttp does without the recipe", viaHTTP(func(b *bulkhead.Bulkhead) *http.Client {
			client := retryablehttp.NewClient()
			client.HTTPClient, client.Logger = bulkhead.NewClient(b, nil), nil
			return client.StandardClient()
		}), 5, 15 * time.Second},
		{"but resty does without the recipe", viaResty(func(b *bulkhead.Bulkhead) *resty.Client {
			return resty.NewWithClient(bulkhead.NewClient(b, nil)).SetRetryCount(3)
		}), 4, 300 * time.Millisecond},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, start := occupy(t, newBulkhead(bulkhead.Config{})), time.Now()
				_, err := tt.post(b, url)
				took := time.Since(start)

				t.Logf("attempts: %d, over %v", b.Stats().Rejected, took)
				assert.ErrorIs(t, err, bulkhead.ErrRejected)
				assert.Equal(t, tt.attempts, b.Stats().Rejected)
				assert.GreaterOrEqual(t, took, tt.atLeast)
				assert.Equal(t, tt.attempts == 1, took == 0, "only retries take time")
			})
		})
	}
}

func TestFailureIsStillRetried(t *testing.T) {
	for _, tt := range []struct {
		name             string
		post             poster
		admitted, failed uint64
	}{
		{"retryablehttp inside", postInside, 1, 0},
		{"retryablehttp in front", postInFront, 3, 2},
		{"resty in front", postResty, 3, 2},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var attempts atomic.Int32
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				if attempts.Add(1) < 3 {
					w.WriteHeader(http.StatusBadGateway)
				}
				_, _ = w.Write(body)
			})
			b := newBulkhead(bulkhead.Config{})
			body, err := tt.post(b, url)

			require.NoError(t, err)
			assert.Equal(t, payload, body)
			assert.EqualValues(t, 3, attempts.Load())
			assert.Equal(t, tt.admitted, b.Stats().Admitted)
			assert.Equal(t, tt.failed, b.Stats().Failed)
			assert.Zero(t, b.Stats().InFlight)
		})
	}
}

// This is the reason to prefer retries inside: there, ErrRejected always means
// that nothing was sent.
func TestOnlyRetriesInFrontCanBeRejectedAfterSending(t *testing.T) {
	send := func(post poster) (string, error) {
		b := newBulkhead(bulkhead.Config{})
		return post(b, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			b.ForceCircuitOpen()
			http.Error(w, "broken", http.StatusInternalServerError)
		}))
	}
	for _, post := range []poster{postInFront, postResty} {
		_, err := send(post)
		assert.ErrorIs(t, err, bulkhead.ErrRejected)
	}
	body, err := send(postInside)
	require.NoError(t, err)
	assert.Equal(t, "broken\n", body)
}

func TestTimeoutCoversAllRetriesInside(t *testing.T) {
	b := newBulkhead(bulkhead.Config{Timeout: 100 * time.Millisecond})
	_, err := postInside(b, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.EqualValues(t, 1, b.Stats().TimedOut)
	assert.Zero(t, b.Stats().InFlight)
}
