package bench

import (
	"io"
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
	run("floor", floorClient(stub{}))
	run("bare", &http.Client{Transport: stub{}})
}

func tuned() *http.Transport {
	return &http.Transport{ForceAttemptHTTP2: true, MaxConnsPerHost: callers, MaxIdleConnsPerHost: callers}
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
