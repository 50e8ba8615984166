package integration_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func serveProxy(t *testing.T, b *bulkhead.Bulkhead, to string) string {
	backend, err := url.Parse(to)
	require.NoError(t, err)
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(backend) },
		Transport: bulkhead.NewClient(b, nil).Transport,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			switch {
			case bulkhead.WriteUnavailable(w, err):
			case errors.Is(err, context.DeadlineExceeded):
				w.WriteHeader(http.StatusGatewayTimeout)
			default:
				w.WriteHeader(http.StatusBadGateway)
			}
		},
	}
	return serve(t, proxy.ServeHTTP)
}

func TestProxyShedsWhileAResponseStreams(t *testing.T) {
	b, g := newBulkhead(bulkhead.Config{}), newGate(t)
	proxy := serveProxy(t, b, serve(t, g.stream))
	first, err := get(t, http.DefaultClient, proxy)
	require.NoError(t, err)

	second, err := get(t, http.DefaultClient, proxy)
	require.NoError(t, err)
	assert.Equal(t, http.StatusServiceUnavailable, second.StatusCode)
	assert.Equal(t, "1", second.Header.Get("Retry-After"))
	assert.NotContains(t, readAll(t, second), b.Stats().Name)

	g.open()
	assert.Equal(t, streamed, readAll(t, first))
	assert.Zero(t, b.Stats().InFlight)
}

func TestProxyFreesTheSlotOfAClientThatLeaves(t *testing.T) {
	b, g := newBulkhead(bulkhead.Config{}), newGate(t)
	resp, err := get(t, http.DefaultClient, serveProxy(t, b, serve(t, g.stream)))
	require.NoError(t, err)
	g.awaitWaiting(t, 1)

	require.NoError(t, resp.Body.Close())
	awaitIdle(t, b)
	g.awaitWaiting(t, 0)
	assert.Zero(t, b.Stats().Failed)
}

func TestProxyTellsASlowBackendFromADeadOne(t *testing.T) {
	for _, tt := range []struct {
		backend string
		timeout time.Duration
		want    int
	}{
		{serve(t, newGate(t).hold), 50 * time.Millisecond, http.StatusGatewayTimeout},
		{"http://" + testenv.FreeAddr(t), time.Hour, http.StatusBadGateway},
	} {
		b := newBulkhead(bulkhead.Config{Timeout: tt.timeout})
		code, err := fetch(t, http.DefaultClient, serveProxy(t, b, tt.backend))
		require.NoError(t, err)
		assert.Equal(t, tt.want, code)
		assert.EqualValues(t, 1, b.Stats().Failed)
		assert.Zero(t, b.Stats().InFlight)
	}
}
