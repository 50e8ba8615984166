package bulkhead_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

func httpCached(_ *http.Request, cause error) (*http.Response, error) {
	return httpOK("cached, for " + cause.Error()), nil
}

func httpAnyError(error) bool { return true }

func TestHTTPFallbackAnswersRejectionsAndWhatFallbackOnAccepts(t *testing.T) {
	full := func(t *testing.T, _ httpDep, b *bulkhead.Bulkhead) { bulkheadtest.Saturate(t, b) }
	failing := func(_ *testing.T, d httpDep, _ *bulkhead.Bulkhead) { d.Fail(http.StatusBadGateway) }
	hanging := func(_ *testing.T, d httpDep, _ *bulkhead.Bulkhead) { d.Hang() }
	only503 := func(err error) bool { return errors.Is(err, bulkhead.StatusError(http.StatusServiceUnavailable)) }
	for name, tc := range map[string]struct {
		arrange    func(*testing.T, httpDep, *bulkhead.Bulkhead)
		fallbackOn func(error) bool
		want       string
	}{
		"full":                {arrange: full, want: "^200 cached, for bulkhead dep: at capacity"},
		"502":                 {arrange: failing, want: "^502 Bad Gateway"},
		"502, not accepted":   {arrange: failing, fallbackOn: only503, want: "^502 Bad Gateway"},
		"502, accepted":       {arrange: failing, fallbackOn: httpAnyError, want: "^200 cached, for HTTP status 502"},
		"timeout":             {arrange: hanging, want: "^error: .* timed out"},
		"timeout, accepted":   {arrange: hanging, fallbackOn: httpAnyError, want: "^200 cached, for bulkhead dep: timed out"},
		"success, FallbackOn": {arrange: func(*testing.T, httpDep, *bulkhead.Bulkhead) {}, fallbackOn: httpAnyError, want: "^200 ok"},
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{FallbackOn: tc.fallbackOn})
				tc.arrange(t, d, b)
				assert.Regexp(t, tc.want, httpText(d.clientWith(b, bulkhead.ClientOptions{Fallback: httpCached}).Get(d.URL)))
				assert.EqualValues(t, strings.Count(tc.want, "cached"), b.Stats().Fallbacks)
			})
		})
	}
}

func TestHTTPFallbackOnAloneChangesNothing(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		d.Fail(http.StatusBadGateway)
		client := d.Client(newBulkhead(t, bulkhead.Config{FallbackOn: httpAnyError}))
		assert.Equal(t, "502 Bad Gateway", httpText(client.Get(d.URL)))
	})
}

func TestHTTPFallbackRunsAfterTheDiscardedBodyIsClosed(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{FallbackOn: httpAnyError})
		d.stallAfter("start", nil)
		client := d.clientWith(b, bulkhead.ClientOptions{
			IsFailure: func(*http.Response) bool { return true },
			Fallback: func(*http.Request, error) (*http.Response, error) {
				assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
				return httpOK("cached"), nil
			},
		})
		assert.Equal(t, "200 cached", httpText(client.Get(d.URL)))
		d.AwaitInFlight(0)
	})
}

func TestHTTPFallbackIsNotForACallerWhoHasGone(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{FallbackOn: func(error) bool { t.Error("FallbackOn was asked"); return true }})
		client := d.clientWith(b, bulkhead.ClientOptions{Fallback: httpCached})
		d.Hang()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range 2 { // the second time, it has gone before the call
			assert.ErrorIs(t, httpError(client.Do(httpRequest(ctx, t, http.MethodGet, d.URL, nil))), context.DeadlineExceeded)
		}
		assert.Zero(t, b.Stats().Fallbacks)
	})
}

// httpAlwaysFallingBack returns a client whose every request goes to fallback.
func httpAlwaysFallingBack(t *testing.T, fallback func(*http.Request, error) (*http.Response, error)) *http.Client {
	b := newBulkhead(t, bulkhead.Config{})
	bulkheadtest.Saturate(t, b)
	return bulkhead.NewClient(b, &bulkhead.ClientOptions{Fallback: fallback})
}

func TestHTTPFallbackMayReadTheRejectedUpload(t *testing.T) {
	body := &httpSpyBody{Reader: strings.NewReader("order")}
	client := httpAlwaysFallingBack(t, func(req *http.Request, _ error) (*http.Response, error) {
		assert.Zero(t, body.closes.Load())
		text, err := io.ReadAll(req.Body)
		return httpOK(string(text)), err
	})
	assert.Equal(t, "200 order", httpText(client.Post(httpStubURL, "text/plain", body)))
	assert.EqualValues(t, 1, body.closes.Load())
}

func TestHTTPFallbackThatFailsKeepsTheRejectionInItsError(t *testing.T) {
	body := &httpSpyBody{}
	err := httpError(httpAlwaysFallingBack(t, func(*http.Request, error) (*http.Response, error) {
		return &http.Response{Body: body}, errBoom
	}).Get(httpStubURL))
	rejection(t, err)
	assert.ErrorIs(t, err, errBoom)
	assert.EqualValues(t, 1, body.closes.Load())

	err = httpError(httpAlwaysFallingBack(t, func(*http.Request, error) (*http.Response, error) { return nil, nil }).Get(httpStubURL))
	rejection(t, err)
	assert.ErrorContains(t, err, "Fallback returned neither a response nor an error")
}

func TestHTTPBareFallbackResponseIsCompletedOnACopy(t *testing.T) {
	bare := &http.Response{StatusCode: http.StatusAccepted}
	client := httpAlwaysFallingBack(t, func(*http.Request, error) (*http.Response, error) { return bare, nil })
	proxy, w := httpProxy(t, httpStubURL, client), httptest.NewRecorder()
	proxy.ModifyResponse = func(resp *http.Response) error {
		resp.Header.Set("Answered", resp.Request.URL.Path)
		return nil
	}
	require.NotPanics(t, func() { proxy.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/orders", nil)) })
	assert.Equal(t, http.StatusAccepted, w.Code)
	assert.Equal(t, "/orders", w.Header().Get("Answered"))
	assert.Equal(t, &http.Response{StatusCode: http.StatusAccepted}, bare)
}
