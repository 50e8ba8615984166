package bulkhead

import (
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// pools holds a client's connection pool, and replaces it when the limit
// outgrows it, since a Transport in use must not be modified. A lower limit
// needs no new one: the semaphore is what bounds the calls.
type pools struct {
	b      *Bulkhead
	wrap   func(*http.Transport) http.RoundTripper
	latest atomic.Pointer[pool]
}

type pool struct {
	size         int
	own          *http.Transport
	roundTripper func() http.RoundTripper // own, as WrapTransport left it
}

func (ps *pools) init(b *Bulkhead, wrap func(*http.Transport) http.RoundTripper) {
	ps.b, ps.wrap = b, wrap
	first := ps.newPool(max(b.settings.Load().Limit, 1)) // 0 would mean unlimited
	first.roundTripper()
	ps.latest.Store(first)
}

func (ps *pools) current() *pool {
	for {
		p, limit := ps.latest.Load(), ps.b.settings.Load().Limit
		if limit <= p.size {
			return p
		}
		if ps.latest.CompareAndSwap(p, ps.newPool(limit)) {
			p.closeIdle()
		}
	}
}

// done follows each request, and winds down a pool that has been replaced.
func (ps *pools) done(p *pool) {
	if p != nil && p != ps.latest.Load() {
		p.closeIdle()
	}
}

func (ps *pools) newPool(size int) *pool {
	own := newTransport(size, &ps.b.settings.Load().Config)
	return &pool{size: size, own: own, roundTripper: sync.OnceValue(func() http.RoundTripper {
		if ps.wrap != nil {
			if wrapped := ps.wrap(own); wrapped != nil {
				return wrapped
			}
		}
		return own
	})}
}

func (p *pool) closeIdle() {
	// Most wrappers do not pass this on, and a replacement has a pool of its own.
	if closer, ok := p.roundTripper().(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
	p.own.CloseIdleConnections()
}

// newTransport builds a Transport from nothing. http.DefaultTransport may have
// been replaced, and clones of it can share an HTTP/2 connection.
func newTransport(size int, cfg *Config) *http.Transport {
	within := func(d time.Duration) time.Duration {
		if cfg.Timeout == NoTimeout {
			return d
		}
		return min(d, cfg.Timeout)
	}
	t := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		ForceAttemptHTTP2: true,
		// A dial outlives the request that began it, and counts against MaxConnsPerHost.
		DialContext:           (&net.Dialer{Timeout: within(30 * time.Second), KeepAlive: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout:   within(10 * time.Second),
		ExpectContinueTimeout: time.Second,
		MaxConnsPerHost:       size,
		MaxIdleConnsPerHost:   size,
		MaxIdleConns:          max(size, 100), // over all hosts, so never fewer than net/http's default
		IdleConnTimeout:       90 * time.Second,
		// Without pings, a connection that died silently takes every request down
		// with it for many minutes. One is sent only after this long without a frame;
		// gRPC-style servers hang up on clients that send them often.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: max(within(15*time.Second), 2*time.Second)},
	}
	if cfg.DryRun {
		t.MaxConnsPerHost = 0
	}
	return t
}

// hostKey is a request's default key, the same however the host is spelled.
func hostKey(u *url.URL) string {
	if u == nil {
		return ""
	}
	host := u.Host
	switch u.Scheme {
	case "http":
		host = strings.TrimSuffix(host, ":80")
	case "https":
		host = strings.TrimSuffix(host, ":443")
	}
	return strings.ToLower(strings.TrimSuffix(strings.Replace(host, ".:", ":", 1), "."))
}
