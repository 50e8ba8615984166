package integration_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func trusting(b *bulkhead.Bulkhead, cert *x509.Certificate) *http.Client {
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	client := bulkhead.NewClient(b, &bulkhead.ClientOptions{
		WrapTransport: func(own *http.Transport) http.RoundTripper {
			own.TLSClientConfig = &tls.Config{RootCAs: roots}
			return own
		},
	})
	return client
}

// With no master process, nginx stays the user who can read the folder.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
	server {
		listen %s ssl http2;
		ssl_certificate tls.pem;
		ssl_certificate_key tls.pem;
		keepalive_requests 100;
		root .;
		gzip on;
		gzip_types text/plain;
		add_header Connection-Number $connection;
		location = /page {}
		location = /nothing { return 204; }
		location = /moved { return 302 /page; }
		location / { proxy_pass %s; proxy_buffering off; proxy_http_version 1.1; gzip off; }
	}
}`

var page = strings.Repeat("a line of the page\n", 10_000)

type nginx struct {
	url      string
	cert     *x509.Certificate
	upstream *gate
}

// startNginx serves a few fixed paths, and streams the others from a gate.
func startNginx(t *testing.T) nginx {
	program, dir, addr := testenv.Program(t, "nginx", "/usr/sbin"), t.TempDir(), testenv.FreeAddr(t)
	donor := httptest.NewTLSServer(nil) // for its loopback certificate
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	n := nginx{url: "https://" + addr, cert: donor.Certificate(), upstream: newGate(t)}

	for name, content := range map[string][]byte{
		"nginx.conf": fmt.Appendf(nil, nginxConfig, addr, serve(t, n.upstream.stream)),
		"page":       []byte(page),
		"tls.pem": append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: n.cert.Raw}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	testenv.Start(t, exec.Command(program, "-p", dir, "-c", "nginx.conf", "-e", "stderr"), syscall.SIGTERM)
	testenv.AwaitListener(t, addr)
	return n
}

func TestLimitBoundsStreamsOnHTTP2WhereMaxConnsPerHostDoesNot(t *testing.T) {
	const limit, requests = 5, 50
	n, b := startNginx(t), newBulkhead(bulkhead.Config{Limit: limit})
	roots := x509.NewCertPool()
	roots.AddCert(n.cert)
	bare := &http.Transport{MaxConnsPerHost: limit, ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots}}

	for _, tt := range []struct {
		name   string
		client *http.Client
		want   int
	}{
		{"MaxConnsPerHost", &http.Client{Transport: bare}, requests},
		{"bulkhead", trusting(b, n.cert), limit},
	} {
		var open []*http.Response
		for range requests {
			resp, err := get(t, tt.client, n.url)
			if err != nil {
				require.ErrorIs(t, err, bulkhead.ErrRejected)
				continue
			}
			assert.Equal(t, "HTTP/2.0", resp.Proto)
			open = append(open, resp)
		}
		require.Len(t, open, tt.want)
		n.upstream.awaitWaiting(t, tt.want)
		t.Logf("%s of %d: %d of %d requests run at once behind nginx", tt.name, limit, n.upstream.waiting.Load(), requests)

		for _, resp := range open {
			require.NoError(t, resp.Body.Close())
		}
		n.upstream.awaitWaiting(t, 0)
	}
	assert.Zero(t, b.Stats().InFlight)
}

func TestEveryShapeOfNginxResponseReturnsItsSlot(t *testing.T) {
	n, b := startNginx(t), newBulkhead(bulkhead.Config{})
	client := trusting(b, n.cert)
	for _, tt := range []struct {
		name, method, path string
		header             http.Header
		code               int
		body               string
	}{
		{"gzip", http.MethodGet, "/page", nil, http.StatusOK, page},
		{"redirect", http.MethodGet, "/moved", nil, http.StatusOK, page},
		{"HEAD", http.MethodHead, "/page", nil, http.StatusOK, ""},
		{"no content", http.MethodGet, "/nothing", nil, http.StatusNoContent, ""},
		{"not modified", http.MethodGet, "/page", http.Header{"If-None-Match": {"*"}}, http.StatusNotModified, ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			req, err := http.NewRequestWithContext(t.Context(), tt.method, n.url+tt.path, nil)
			require.NoError(t, err)
			req.Header = tt.header
			resp, err := client.Do(req)
			require.NoError(t, err)
			assert.Equal(t, tt.code, resp.StatusCode)
			if tt.body != "" { // an empty one needs neither Read nor Close
				assert.True(t, resp.Uncompressed)
				assert.Equal(t, 1, b.Stats().InFlight)
				assert.Equal(t, tt.body, readAll(t, resp))
			}
			assert.Zero(t, b.Stats().InFlight)
		})
	}
}

func TestTimeoutInTheBodyReachesTheServerBehindNginx(t *testing.T) {
	n, b := startNginx(t), newBulkhead(bulkhead.Config{Timeout: 2 * time.Second})
	resp, err := get(t, trusting(b, n.cert), n.url)
	require.NoError(t, err)
	defer resp.Body.Close()

	_, err = io.ReadAll(resp.Body)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.EqualValues(t, 1, b.Stats().TimedOut)
	assert.Zero(t, b.Stats().InFlight)
	n.upstream.awaitWaiting(t, 0)
}

func TestNoCallIsLostWhenNginxRetiresConnections(t *testing.T) {
	const callers, each = 20, 20
	n, b := startNginx(t), newBulkhead(bulkhead.Config{Limit: 5, MaxWait: time.Minute, MaxQueue: callers})
	client := trusting(b, n.cert)
	n.upstream.open()

	var (
		wg          sync.WaitGroup
		mu          sync.Mutex
		connections = map[string]bool{}
	)
	for range callers {
		wg.Go(func() {
			for range each {
				if resp, err := get(t, client, n.url); assert.NoError(t, err) {
					body, err := io.ReadAll(resp.Body)
					assert.NoError(t, err)
					assert.Equal(t, streamed, string(body))
					mu.Lock()
					connections[resp.Header.Get("Connection-Number")] = true
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	assert.GreaterOrEqual(t, len(connections), 4, "nginx sends GOAWAY after every 100 requests")
	assert.EqualValues(t, callers*each, b.Stats().Succeeded)
}
