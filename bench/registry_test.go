package bench

import (
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func registryTemplate(name string) bulkhead.Config {
	return bulkhead.Config{Name: name, Limit: callers, Timeout: time.Minute, Breaker: &bulkhead.BreakerConfig{}, Logger: slog.New(slog.DiscardHandler)}
}

type hostMap map[string]http.RoundTripper

func (m hostMap) RoundTrip(req *http.Request) (*http.Response, error) {
	return m[req.URL.Host].RoundTrip(req)
}

// BenchmarkRegistryClient sends to 100 hosts in turn, over a stub.
func BenchmarkRegistryClient(b *testing.B) {
	opts := &bulkhead.ClientOptions{WrapTransport: func(*http.Transport) http.RoundTripper { return stub{} }}
	run := func(name string, client *http.Client) {
		b.Run(name, func(b *testing.B) {
			var requests [100]*http.Request
			for i := range requests {
				var err error
				requests[i], err = http.NewRequestWithContext(b.Context(), http.MethodGet, fmt.Sprintf("http://api-%d.example.com/", i), nil)
				require.NoError(b, err)
			}
			for i := 0; b.Loop(); i++ {
				if err := fetch(client, requests[i%len(requests)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	perHost, err := new(bulkhead.Registry).NewClient(registryTemplate("outbound"), opts)
	require.NoError(b, err)
	// The floor has the same hundred bulkheads and pools, and finds them in a plain map.
	byHost := hostMap{}
	for i := range 100 {
		byHost[fmt.Sprintf("api-%d.example.com", i)] = bulkhead.NewClient(bulkhead.MustNew(registryTemplate("outbound")), opts).Transport
	}
	run("registry", perHost)
	run("floor", &http.Client{Transport: byHost})
	run("single", bulkhead.NewClient(bulkhead.MustNew(registryTemplate("outbound")), opts))
	// All three run on the same heap, since its size decides how often the collector runs.
	runtime.KeepAlive(perHost)
	runtime.KeepAlive(byHost)
}

// BenchmarkOverride changes the limit of every bulkhead. The same with a file to
// parse is BenchmarkReload, in contrib/bulkheadconfig.
func BenchmarkOverride(b *testing.B) {
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			var r bulkhead.Registry
			for i := range n {
				r.MustNew(registryTemplate(fmt.Sprint("dependency-", i)))
			}
			for i := 0; b.Loop(); i++ {
				require.NoError(b, r.Override(func(c *bulkhead.Config) { c.Limit = 30 + i%2 }))
			}
		})
	}
}
