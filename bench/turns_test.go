package bench

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkTurns compares clients over real sockets with a bare one that is tuned by
// hand. They are a few percent apart, which is less than a machine drifts between two
// benchmarks, so the clients take short turns.
func BenchmarkTurns(b *testing.B) {
	b.Run("HTTPS", func(b *testing.B) { download(b, false, 2, 2000) })
	b.Run("HTTP2", func(b *testing.B) { download(b, true, 2, 2000) })
	b.Run("HTTPSLarge", func(b *testing.B) { download(b, false, 1<<20, 100) })
	b.Run("UploadHTTPS", func(b *testing.B) { upload(b, serveTLS(b, false, discardUpload)) })
	b.Run("UploadHTTP2", func(b *testing.B) { upload(b, serveTLS(b, true, discardUpload)) })
	b.Run("UploadHTTP", func(b *testing.B) { // with no TLS, so that sendfile can be used
		server := httptest.NewServer(http.HandlerFunc(discardUpload))
		b.Cleanup(server.Close)
		upload(b, server)
	})
}

// inTurns runs job with each client in turn. For each it reports the median of its
// speed over the bare client's in the same round.
func inTurns(b *testing.B, server *httptest.Server, job func(*http.Client)) {
	trusting := func(t *http.Transport) http.RoundTripper {
		if server.TLS != nil {
			t.TLSClientConfig = &tls.Config{RootCAs: server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
		}
		b.Cleanup(t.CloseIdleConnections)
		return t
	}
	clients := []struct {
		name string
		*http.Client
		speeds []float64
	}{
		{name: "bare", Client: &http.Client{Transport: trusting(tuned()), Timeout: time.Minute}},
		{name: "bulkhead", Client: oursClient(trusting)},
		{name: "floor", Client: floorClient(trusting(tuned()))},
	}
	for _, c := range clients {
		job(c.Client) // to make the connections
	}
	took := make([]float64, len(clients))
	for round := 0; b.Loop(); round++ {
		for turn := range clients {
			i, start := (round+turn)%len(clients), time.Now()
			job(clients[i].Client)
			took[i] = time.Since(start).Seconds()
		}
		for i := range clients {
			clients[i].speeds = append(clients[i].speeds, took[0]/took[i])
		}
	}
	for _, c := range clients[1:] {
		slices.Sort(c.speeds)
		b.ReportMetric(100*c.speeds[len(c.speeds)/2], "%"+c.name)
	}
}

func serveTLS(b *testing.B, h2 bool, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = h2, log.New(io.Discard, "", 0)
	server.StartTLS()
	b.Cleanup(server.Close)
	return server
}

func download(b *testing.B, h2 bool, size, requestsInTurn int) {
	body := make([]byte, size)
	server := serveTLS(b, h2, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
	req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, server.URL, nil)
	require.NoError(b, err)
	inTurns(b, server, func(client *http.Client) {
		require.NoError(b, spread(callers, requestsInTurn, func(int) error { return fetch(client, req) }))
	})
}

func discardUpload(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }

func upload(b *testing.B, server *httptest.Server) {
	const size = 64 << 20
	path := filepath.Join(b.TempDir(), "upload")
	require.NoError(b, os.WriteFile(path, make([]byte, size), 0o600))
	inTurns(b, server, func(client *http.Client) {
		defer client.CloseIdleConnections() // or a connection that the kernel tuned well would favor its client throughout
		file, err := os.Open(path)          // the transport closes it
		require.NoError(b, err)
		req, err := http.NewRequestWithContext(b.Context(), http.MethodPut, server.URL, file)
		require.NoError(b, err)
		req.ContentLength = size
		require.NoError(b, fetch(client, req))
	})
}
