package bench

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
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

// overTLS gives failsafehttp the default transport, as its docs do. "bare" has a
// transport tuned by hand, and "bare-timeout" also the timeout that the others have.
func overTLS(b *testing.B, h2 bool, size int) {
	body := make([]byte, size)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
	server.EnableHTTP2, server.Config.ErrorLog = h2, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trusting := func(t *http.Transport) http.RoundTripper {
		t.TLSClientConfig = &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
		b.Cleanup(t.CloseIdleConnections)
		return t
	}
	tuned := func() http.RoundTripper {
		return trusting(&http.Transport{ForceAttemptHTTP2: true, MaxConnsPerHost: callers, MaxIdleConnsPerHost: callers})
	}
	b.Run("bulkhead", hammer(oursClient(trusting), server.URL))
	b.Run("bare", hammer(&http.Client{Transport: tuned()}, server.URL))
	b.Run("bare-timeout", hammer(&http.Client{Transport: tuned(), Timeout: time.Minute}, server.URL))
	b.Run("failsafe", hammer(failsafeClient(trusting(http.DefaultTransport.(*http.Transport).Clone())), server.URL))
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
