package httpx_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/httpx"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestEveryRequestThatNetHTTPRefusesIsUnsendable(t *testing.T) {
	refused := map[string]bool{}
	faults := map[string]func(*http.Request){
		"no URL":            func(r *http.Request) { r.URL = nil },
		"no header":         func(r *http.Request) { r.Header = nil },
		"no host":           func(r *http.Request) { r.URL.Host = "" },
		"port":              func(r *http.Request) { r.URL.Host = "127.0.0.1:99999" },
		"scheme":            func(r *http.Request) { r.URL.Scheme = "ftp" },
		"method":            func(r *http.Request) { r.Method = "G T" },
		"path":              func(r *http.Request) { r.URL.Opaque = "orders" },
		"query":             func(r *http.Request) { r.URL.RawQuery = "a\n" },
		"Host":              func(r *http.Request) { r.Host = "a b" },
		"Host label":        func(r *http.Request) { r.Host = "é.xn--é" },
		"header name":       func(r *http.Request) { r.Header["A B"] = []string{"c"} },
		"header value":      func(r *http.Request) { r.Header.Set("Authorization", "Bearer abc\n") },
		"header size":       func(r *http.Request) { r.Header.Set("Cookie", strings.Repeat("x", 2<<20)) },
		"Upgrade":           func(r *http.Request) { r.Header.Set("Upgrade", "echo") },
		"Connection":        func(r *http.Request) { r.Header.Set("Connection", "other") },
		"Transfer-Encoding": func(r *http.Request) { r.Header.Set("Transfer-Encoding", "gzip") },
		"length, no body":   func(r *http.Request) { r.ContentLength = 5 },
		"trailer": func(r *http.Request) {
			r.Body, r.Trailer = io.NopCloser(strings.NewReader("order")), http.Header{"Content-Length": {"5"}}
		},
	}
	for _, p := range protocols {
		server := bulkheadtest.NewServer(t, p)
		c := newClient(httpx.Shape{}, server.WrapTransport)
		for name, spoil := range faults {
			if p == bulkheadtest.HTTP1 && name == "header size" || p == bulkheadtest.HTTP2 && name == "query" {
				continue // it is sent, and the server may hang up before it answers
			}
			require.NoError(t, c.get(server.URL))
			req := request(http.MethodPost, server.URL, nil)
			spoil(req)
			if _, err := c.do(req, false); err != nil {
				refused[name] = true
				assert.True(t, httpx.Unsendable(err), "%v, %s: %v", p, name, err)
			}
		}
		c.pool.CloseIdle()
	}
	for name := range faults {
		assert.True(t, refused[name], name)
	}
}

func TestFaultOfTheServerIsNotUnsendable(t *testing.T) {
	server := bulkheadtest.NewServer(t, bulkheadtest.HTTP1)
	server.Handle(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "invalid Host header\r\n\r\n")
			assert.NoError(t, conn.Close())
		}
	})
	for _, url := range []string{server.URL, "http://" + testenv.FreeAddr(t)} {
		err := newClient(httpx.Shape{}, nil).get(url)
		require.Error(t, err)
		assert.False(t, httpx.Unsendable(err), err)
	}
}

func TestContextErrorMatchesTheErrorAndTheCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errBoom)
	assert.ErrorIs(t, httpx.ContextError(ctx), errBoom)
	assert.ErrorIs(t, httpx.ContextError(ctx), context.Canceled)

	ctx, cancel = context.WithCancelCause(t.Context())
	cancel(nil)
	assert.Same(t, context.Canceled, httpx.ContextError(ctx), "httputil.ReverseProxy compares it with ==")
}
