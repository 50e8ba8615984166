package bulkheadtest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/bulkhead/bulkhead"
)

// Protocol is the version of HTTP that a [Server] speaks.
type Protocol int

// The protocols. Each has the value of [http.Request.ProtoMajor].
const (
	HTTP1 Protocol = 1 // HTTP/1.1
	HTTP2 Protocol = 2 // HTTP/2
)

// String returns "HTTP1" or "HTTP2", which suits the name of a subtest.
func (p Protocol) String() string { return fmt.Sprintf("HTTP%d", int(p)) }

// Server is a fake HTTP dependency that lasts until its test ends. It answers
// 200 and "ok" until told otherwise, and is safe for concurrent use. Reach it
// with [Server.Client].
type Server struct {
	// URL is the base URL, with no trailing slash.
	URL string

	t       testing.TB
	ctx     context.Context // ends with the test, under mu
	connect func(*http.Transport) http.RoundTripper

	mu      sync.Mutex
	handler http.Handler
	stats   ServerStats
	changed chan struct{} // closed and replaced when stats changes
}

// ServerStats is what a [Server] has seen.
type ServerStats struct {
	Requests    int // in all
	InFlight    int // being answered now
	Peak        int // the highest InFlight
	Connections int // accepted in all
}

// NewServer starts a server on a loopback socket. HTTP1 is plain text, so any
// client can call it; HTTP2 uses TLS. Inside testing/synctest, where a socket
// would stop the clock, use [NewMemoryServer].
func NewServer(t testing.TB, p Protocol) *Server {
	t.Helper()
	s, config := newServer(t, p)
	server := httptest.NewUnstartedServer(nil)
	server.Config, server.EnableHTTP2 = config, p == HTTP2
	s.connect = func(own *http.Transport) http.RoundTripper { return own }
	if p == HTTP2 {
		server.StartTLS()
		roots := x509.NewCertPool()
		roots.AddCert(server.Certificate())
		s.connect = func(own *http.Transport) http.RoundTripper {
			own.TLSClientConfig = &tls.Config{RootCAs: roots}
			return own
		}
	} else {
		server.Start()
	}
	s.URL = server.URL
	return s
}

// NewMemoryServer starts a server that has pipes for sockets, and so works inside
// testing/synctest. Both ends are still net/http's own.
func NewMemoryServer(t testing.TB, p Protocol) *Server {
	t.Helper()
	s, config := newServer(t, p)
	config.Protocols = new(http.Protocols)
	config.Protocols.SetHTTP1(p == HTTP1)
	config.Protocols.SetUnencryptedHTTP2(p == HTTP2)
	l := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	s.connect = func(own *http.Transport) http.RoundTripper {
		own.Proxy, own.DialContext, own.Protocols = nil, l.dial, config.Protocols
		return pipeTransport{own, s.ctx}
	}
	s.URL = "http://" + l.Addr().String()
	go func() { _ = config.Serve(l) }() // ends with ErrServerClosed
	return s
}

func newServer(t testing.TB, p Protocol) (*Server, *http.Server) {
	t.Helper()
	if p != HTTP1 && p != HTTP2 {
		t.Fatalf("bulkheadtest: Protocol is %d: must be HTTP1 or HTTP2", int(p))
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{t: t, ctx: ctx, changed: make(chan struct{})}
	s.Recover()
	config := &http.Server{
		Handler:     http.HandlerFunc(s.serve),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    log.New(errorLog{s}, "bulkheadtest.Server: ", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				s.count(func(stats *ServerStats) { stats.Connections++ })
			}
		},
	}
	t.Cleanup(func() {
		s.count(func(*ServerStats) { cancel() })
		_ = config.Close() // fails only if the listener is closed already
		if err := s.await(0); err != nil {
			t.Errorf("%v; a handler must return when its request's context ends", err)
		}
	})
	return s, config
}

// errorLog gives what net/http reports to the test, for as long as that runs.
type errorLog struct{ s *Server }

func (l errorLog) Write(text []byte) (int, error) {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	if l.s.ctx.Err() == nil {
		l.s.t.Logf("%s", text)
	}
	return len(text), nil
}

// Client returns a client from [bulkhead.NewClient] that can reach s.
func (s *Server) Client(b *bulkhead.Bulkhead) *http.Client {
	return bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: s.WrapTransport})
}

// WrapTransport sets own up to reach s. Use it as the WrapTransport of a client
// that needs other [bulkhead.ClientOptions] too.
func (s *Server) WrapTransport(own *http.Transport) http.RoundTripper {
	return s.connect(own)
}

// Stats returns a snapshot. A server hears of a cancellation a moment after the
// client has freed the slot, so where calls are cut short Peak can pass the limit.
func (s *Server) Stats() ServerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// AwaitInFlight returns once s is answering exactly n requests, and fails the
// test if that takes 30 seconds. Call it on the test's goroutine.
func (s *Server) AwaitInFlight(n int) {
	s.t.Helper()
	if err := s.await(n); err != nil {
		s.t.Fatal(err)
	}
}

func (s *Server) await(n int) error {
	const limit = 30 * time.Second
	expired := time.NewTimer(limit)
	defer expired.Stop()
	for {
		s.mu.Lock()
		stats, changed := s.stats, s.changed
		s.mu.Unlock()
		if stats.InFlight == n {
			return nil
		}
		select {
		case <-changed:
		case <-expired.C:
			return fmt.Errorf("bulkheadtest.Server: waited %v for %d requests in flight, and has %+v", limit, n, stats)
		}
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	var handler http.Handler
	s.count(func(stats *ServerStats) {
		handler = s.handler
		stats.Requests++
		stats.InFlight++
		stats.Peak = max(stats.Peak, stats.InFlight)
	})
	defer s.count(func(stats *ServerStats) { stats.InFlight-- })
	handler.ServeHTTP(w, r)
}

// count runs change under the lock, and wakes await.
func (s *Server) count(change func(*ServerStats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.stats)
	close(s.changed)
	s.changed = make(chan struct{})
}
