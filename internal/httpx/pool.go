package httpx

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Shape is what a pool must be able to do.
type Shape struct {
	// Size is how many calls may run at once.
	Size int
	// Plain asks for what http.DefaultTransport does: connections are not
	// limited, pinged or retired.
	Plain bool

	// rarePings is set for good by the first gRPC request.
	rarePings bool
}

// Pool is a client's connections. An http.Transport in use must not be modified,
// so the pool starts a new one when it needs another shape, and the old one
// closes as its calls end. A smaller size needs no new one: slots bound the calls.
type Pool struct {
	wrap   func(*http.Transport) http.RoundTripper
	latest atomic.Pointer[transport]
}

// transport is one http.Transport, and what is known of its connections.
type transport struct {
	shape   Shape
	own     *http.Transport
	wrapped func() http.RoundTripper // own, as the user's function left it
	conns   *connections
}

// NewPool returns a pool whose transports go through wrap, which may be nil.
func NewPool(shape Shape, wrap func(*http.Transport) http.RoundTripper) *Pool {
	p := &Pool{wrap: wrap}
	first := p.newTransport(shape)
	first.wrapped()
	p.latest.Store(first)
	return p
}

// CloseIdle closes the connections that no call is using.
func (p *Pool) CloseIdle() { p.latest.Load().closeIdle() }

// transportFor returns the latest transport, after replacing it if it does not fit.
func (p *Pool) transportFor(need Shape) *transport {
	for {
		t := p.latest.Load()
		shape := Shape{max(need.Size, t.shape.Size), need.Plain, need.rarePings || t.shape.rarePings}
		if shape == t.shape {
			return t
		}
		if p.latest.CompareAndSwap(t, p.newTransport(shape)) {
			t.closeIdle()
		}
	}
}

func (p *Pool) newTransport(shape Shape) *transport {
	shape.Size = max(shape.Size, 1) // to net/http, 0 means unlimited
	t := &transport{shape: shape, own: newHTTPTransport(shape)}
	t.conns = newConnections(shape.Size + t.own.MaxIdleConns)
	t.wrapped = sync.OnceValue(func() http.RoundTripper {
		if p.wrap != nil {
			if wrapped := p.wrap(t.own); wrapped != nil {
				return wrapped
			}
		}
		return t.own
	})
	return t
}

// closeIdle also cancels the dials that no request is waiting for.
func (t *transport) closeIdle() {
	// Most wrappers do not pass this on, and a replacement has a pool of its own.
	if closer, ok := t.wrapped().(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
	t.own.CloseIdleConnections()
}

const (
	// A call on a connection that died silently would wait for many minutes. HTTP/2
	// pings and TCP's probes each end it after these two times together.
	probeAfter, probePatience = 30 * time.Second, 15 * time.Second
	probes                    = 3

	// A gRPC server by default hangs up on a client that pings more often than every five minutes.
	grpcPingAfter = 5*time.Minute + 10*time.Second
)

// newHTTPTransport starts from the values of http.DefaultTransport, but not from
// a clone. It may have been replaced, and its clones can share an HTTP/2 connection.
//
// A dial outlives the request that began it and serves a later one, so the limits
// on dialing do not depend on how long a call may take.
func newHTTPTransport(shape Shape) *http.Transport {
	dialer := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	t := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		ForceAttemptHTTP2:     true,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
		MaxIdleConnsPerHost:   max(shape.Size, http.DefaultMaxIdleConnsPerHost),
		MaxIdleConns:          max(shape.Size, 100),
		IdleConnTimeout:       90 * time.Second,
		HTTP2:                 &http.HTTP2Config{},
	}
	if !shape.Plain {
		t.MaxConnsPerHost = shape.Size
		dialer.KeepAliveConfig = net.KeepAliveConfig{Enable: true, Idle: probeAfter, Interval: probePatience / probes, Count: probes}
		t.HTTP2.SendPingTimeout, t.HTTP2.PingTimeout = probeAfter, probePatience
		if shape.rarePings {
			t.HTTP2.SendPingTimeout = grpcPingAfter
		}
	}
	t.DialContext = dialer.DialContext
	return t
}

func isGRPC(req *http.Request) bool {
	if req.Method != http.MethodPost {
		return false
	}
	return strings.HasPrefix(header(req.Header, "Content-Type"), "application/grpc")
}

// header is Header.Get for a name that is canonical already, which is faster.
func header(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Trip is one request's use of a pool: Begin, Send, and End when the response is over.
type Trip struct {
	pool      *Pool
	transport *transport
	req       http.Request // a copy of the caller's
	use       use
}

// Begin chooses the transport, and returns the copy of req that Send will send.
// A trial tests whether the dependency has recovered, and avoids old connections.
func (t *Trip) Begin(ctx context.Context, p *Pool, need Shape, req *http.Request, trial bool, now clock.Time) *http.Request {
	need.rarePings = isGRPC(req)
	t.pool, t.transport = p, p.transportFor(need)
	var last bool
	if !need.Plain && req.URL != nil {
		var flush bool
		flush, last = t.transport.conns.begin(&t.use, req.URL.Host, trial, mayRetire(req), now)
		if flush {
			t.transport.closeIdle()
		}
		ctx = t.use.traced(ctx)
	}
	t.req = *req.WithContext(ctx)
	t.req.Close = req.Close || last
	return &t.req
}

// mayRetire reports whether req can carry "Connection: close" without changing its meaning.
func mayRetire(req *http.Request) bool {
	return req.Method != http.MethodConnect && header(req.Header, "Upgrade") == ""
}

// Send makes the request. upload may be nil.
func (t *Trip) Send(upload *Upload) (*http.Response, error) {
	resp, err := upload.roundTrip(t.transport.wrapped(), &t.req)
	switch {
	case err == nil && resp != nil:
		t.use.answered(resp)
	case t.req.Context().Err() == nil:
		t.use.answered(nil)
	}
	return resp, err
}

// End says that the connection is free again, and whether the call succeeded.
func (t *Trip) End(succeeded bool) {
	t.use.end(succeeded)
	if t.transport != nil && t.transport != t.pool.latest.Load() {
		t.transport.closeIdle()
	}
}
