package bench

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead"
)

const callers = 20

type stub struct{}

func (stub) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, ContentLength: 2, Body: io.NopCloser(strings.NewReader("ok")), Request: req}, nil
}

func fetch(client *http.Client, req *http.Request) error {
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func failsafeClient(inner http.RoundTripper) *http.Client {
	return &http.Client{Transport: failsafehttp.NewRoundTripper(inner, failsafePolicies[*http.Response](callers, time.Minute)...)}
}

func oursClient(wrap func(*http.Transport) http.RoundTripper) *http.Client {
	return bulkhead.NewClient(oursWithBreaker(callers, time.Minute), &bulkhead.ClientOptions{WrapTransport: wrap})
}

// BenchmarkHTTPStub shows what each library adds to "bare". The request's
// context can be canceled, as in any server.
func BenchmarkHTTPStub(b *testing.B) {
	run := func(name string, client *http.Client) {
		b.Run(name, func(b *testing.B) {
			req := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "http://127.0.0.1/", nil)
			req.RequestURI, req.Body = "", nil
			for b.Loop() {
				if err := fetch(client, req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("bulkhead", oursClient(func(*http.Transport) http.RoundTripper { return stub{} }))
	run("failsafe", failsafeClient(stub{}))
	run("bare", &http.Client{Transport: stub{}})
}

func BenchmarkHTTPS(b *testing.B)      { overTLS(b, false, 2) }
func BenchmarkHTTP2(b *testing.B)      { overTLS(b, true, 2) }
func BenchmarkHTTPSLarge(b *testing.B) { overTLS(b, false, 1<<20) }

// serveTLS starts a server, and returns its URL and a function that makes a transport trust it.
func serveTLS(b *testing.B, h2 bool, handler http.HandlerFunc) (url string, trusting func(*http.Transport) http.RoundTripper) {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = h2, log.New(io.Discard, "", 0)
	server.StartTLS()
	b.Cleanup(server.Close)
	return server.URL, func(t *http.Transport) http.RoundTripper {
		t.TLSClientConfig = &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
		b.Cleanup(t.CloseIdleConnections)
		return t
	}
}

func tuned() *http.Transport {
	return &http.Transport{ForceAttemptHTTP2: true, MaxConnsPerHost: callers, MaxIdleConnsPerHost: callers}
}

// overTLS gives the others a transport that is tuned by hand, and the same timeout.
func overTLS(b *testing.B, h2 bool, size int) {
	body := make([]byte, size)
	url, trusting := serveTLS(b, h2, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
	b.Run("bulkhead", hammer(oursClient(trusting), url))
	b.Run("bare-timeout", hammer(&http.Client{Transport: trusting(tuned()), Timeout: time.Minute}, url))
	b.Run("failsafe", hammer(failsafeClient(trusting(tuned())), url))
}

func discardUpload(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }

// BenchmarkUploadHTTP has no TLS, so that sendfile can be used.
func BenchmarkUploadHTTP(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(discardUpload))
	defer server.Close()
	uploadFile(b, server.URL, func(t *http.Transport) http.RoundTripper { return t })
}

func BenchmarkUploadHTTPS(b *testing.B) {
	url, trusting := serveTLS(b, false, discardUpload)
	uploadFile(b, url, trusting)
}

func BenchmarkUploadHTTP2(b *testing.B) {
	url, trusting := serveTLS(b, true, discardUpload)
	uploadFile(b, url, trusting)
}

func uploadFile(b *testing.B, url string, wrap func(*http.Transport) http.RoundTripper) {
	const size = 64 << 20
	path := filepath.Join(b.TempDir(), "upload")
	require.NoError(b, os.WriteFile(path, make([]byte, size), 0o600))
	run := func(name string, client *http.Client) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size)
			for b.Loop() {
				file, err := os.Open(path) // the transport closes it
				require.NoError(b, err)
				req, err := http.NewRequestWithContext(b.Context(), http.MethodPut, url, file)
				require.NoError(b, err)
				req.ContentLength = size
				require.NoError(b, fetch(client, req))
			}
		})
	}
	run("bulkhead", oursClient(wrap))
	run("bare-timeout", &http.Client{Transport: wrap(tuned()), Timeout: time.Minute})
}

// BenchmarkStream times one 1 KiB read of a long response over loopback.
func BenchmarkStream(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for chunk := make([]byte, 64<<10); ; {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	}))
	defer server.Close()
	run := func(name string, client *http.Client) {
		b.Run(name, func(b *testing.B) {
			resp, err := client.Get(server.URL)
			require.NoError(b, err)
			defer resp.Body.Close()
			buf := make([]byte, 1<<10)
			for b.Loop() {
				if _, err := io.ReadFull(resp.Body, buf); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("idle-timeout", bulkhead.NewClient(ours(bulkhead.Config{Limit: 1, Timeout: time.Hour, IdleTimeout: 30 * time.Second}), nil))
	run("no-idle-timeout", bulkhead.NewClient(ours(bulkhead.Config{Limit: 1, Timeout: time.Hour}), nil))
	run("bare", &http.Client{Transport: tuned()})
}

func hammer(client *http.Client, url string) func(*testing.B) {
	return func(b *testing.B) {
		req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, url, nil)
		require.NoError(b, err)
		require.NoError(b, spread(callers, b.N, func(int) error { return fetch(client, req) }))
	}
}

// spread makes n calls from the given number of goroutines, and tells each its number.
func spread(goroutines, n int, call func(goroutine int) error) error {
	var group errgroup.Group
	var made atomic.Int64
	for i := range goroutines {
		group.Go(func() error {
			for made.Add(1) <= int64(n) {
				if err := call(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
