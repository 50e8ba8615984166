package bulkhead_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// httpStalledBody gives nothing for an hour, unless it is closed.
func httpStalledBody() *httpSpyBody {
	r, w := io.Pipe()
	time.AfterFunc(time.Hour, func() { w.CloseWithError(errBoom) })
	return &httpSpyBody{Reader: r, onClose: func() { r.CloseWithError(errBoom) }}
}

func TestHTTPStalledUploadEndsAtTheDeadline(t *testing.T) {
	for name, rewind := range map[string]bool{"Body": false, "GetBody": true} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b, body := newBulkhead(t, bulkhead.Config{Timeout: 100 * time.Millisecond}), httpStalledBody()
				req, client := httpRequest(t.Context(), t, http.MethodPost, d.URL, body), d.Client(b)
				if rewind {
					req.Body = &httpSpyBody{}
					req.GetBody = func() (io.ReadCloser, error) { return body, nil }
					client = d.clientWith(b, bulkhead.ClientOptions{WrapTransport: httpRewinding})
				}
				start := time.Now()
				require.ErrorIs(t, httpError(client.Do(req)), context.DeadlineExceeded)
				assert.Equal(t, 100*time.Millisecond, time.Since(start))
				synctest.Wait()
				assert.EqualValues(t, 1, body.closes.Load())
				assert.Equal(t, httpTally{Failed: 1, TimedOut: 1}, httpTallyOf(b))
			})
		})
	}
}

// httpRewinding sends a fresh copy of the body, as a retry does.
func httpRewinding(own *http.Transport) http.RoundTripper {
	return httpStub(func(req *http.Request) (_ *http.Response, err error) {
		again := req.Clone(req.Context())
		if again.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
		return own.RoundTrip(again)
	})
}

func TestHTTPUploadArrivesWholeAndIsClosedOnce(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		d.Handle(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		body := &httpSpyBody{Reader: strings.NewReader("order")}
		assert.Equal(t, "200 order", httpText(d.Client(newBulkhead(t, bulkhead.Config{})).Post(d.URL, "text/plain", body)))
		synctest.Wait()
		assert.EqualValues(t, 1, body.closes.Load())
	})
}

// net/http knows these by their type, and sends them in one packet with the headers.
func TestHTTPInMemoryUploadReachesTheTransportUnwrapped(t *testing.T) {
	for _, text := range []string{"", "order"} {
		req := httpRequest(t.Context(), t, http.MethodPost, httpStubURL, strings.NewReader(text))
		client := httpStubClient(newBulkhead(t, bulkhead.Config{}), func(sent *http.Request) (*http.Response, error) {
			assert.IsType(t, req.Body, sent.Body)
			return httpOK("ok"), nil
		})
		assert.Equal(t, "200 ok", httpText(client.Do(req)))
	}
}

func TestHTTPRejectedUploadIsClosedAndNotRead(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b, body := newBulkhead(t, bulkhead.Config{}), &httpSpyBody{Reader: strings.NewReader("order")}
		bulkheadtest.Saturate(t, b)
		rejection(t, httpError(d.Client(b).Post(d.URL, "text/plain", body)))
		assert.Equal(t, []int32{0, 1}, []int32{body.reads.Load(), body.closes.Load()})
		assert.Zero(t, d.Stats().Connections)
	})
}
