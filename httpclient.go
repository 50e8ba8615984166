package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/httpx"
	"github.com/bulkhead/bulkhead/internal/waitq"
)

// ClientOptions adjusts [NewClient]. Every field may be nil.
type ClientOptions struct {
	// WrapTransport may adjust the client's own transport (TLS), wrap it (OAuth,
	// tracing, retries) or replace it. What it returns runs inside the slot.
	//
	// It is called again, with a new transport, only when the pool needs other
	// settings: when the limit reaches a new high, when DryRun changes, and for
	// the first gRPC request, since gRPC servers allow fewer pings.
	WrapTransport func(own *http.Transport) http.RoundTripper
	// IsFailure says which responses count against the dependency. They are
	// still returned whole. Nil means 429 and 5xx.
	IsFailure func(*http.Response) bool
	// Fallback answers a rejected request, for SDKs that own the call. It also
	// gets the errors that [Config.FallbackOn] accepts, where a failing response
	// is a [StatusError], and is closed first. It is never used for the later hops
	// of a redirect, for a rejected retry of a request that was sent, or for a
	// caller whose context has ended.
	//
	// It may read a rejected request's body until it returns. If it fails, the
	// caller's error matches both its error and the cause.
	Fallback func(*http.Request, error) (*http.Response, error)
}

// NewClient returns a client whose requests go through b, on a connection pool
// of its own that is sized by the limit. opts may be nil.
//
// A slot is held until the response body ends: at EOF, a read error, Close, or
// the end of the request's context. [Config.Timeout] covers redirects and the
// body, so leave the client's Timeout unset. All of this is in the client's
// Transport, which also works on its own in an SDK or a reverse proxy.
//
// The limit bounds this process's calls. A server that ignores cancellation goes
// on working on calls that have timed out, so it can have more in hand.
//
// From Go 1.27, closing an HTTP/1.1 body early makes net/http read on for up to
// 50 ms to save the connection. The slot is free by then, so with every
// connection busy the next call can wait that long for one.
func NewClient(b *Bulkhead, opts *ClientOptions) *http.Client {
	return &http.Client{Transport: newTransport(b, opts, new(httpx.Memory))}
}

// transport admits requests to one bulkhead, and sends them on one pool.
type transport struct {
	b      *Bulkhead
	opts   ClientOptions
	pool   *httpx.Pool
	memory *httpx.Memory
	hosts  httpx.Hosts
	spare  atomic.Pointer[exchange] // left unused by a rejection, so that the next one allocates none
}

// newTransport takes the memory that all the transports of one client share.
func newTransport(b *Bulkhead, opts *ClientOptions, memory *httpx.Memory) *transport {
	t := &transport{b: b, memory: memory}
	if opts != nil {
		t.opts = *opts
	}
	t.pool = httpx.NewPool(t.poolShape(), t.opts.WrapTransport)
	return t
}

func (t *transport) poolShape() httpx.Shape {
	s := t.b.settings.Load()
	return httpx.Shape{Size: s.Limit, Plain: s.DryRun}
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() { t.pool.CloseIdle() }

// RoundTrip admits a request, sends it, and turns to the fallback if need be.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	deadline, hop := t.memory.Redirects.Follow(req)
	x := t.spare.Load()
	if x == nil || !t.spare.CompareAndSwap(x, nil) {
		x = new(exchange)
	}
	p, err := t.acquire(req, x.roomForDetail(), hop, deadline)
	if err != nil {
		t.spare.Store(x)
		if req.Body != nil {
			defer req.Body.Close()
		}
		switch {
		case !errors.Is(err, ErrRejected):
			return nil, httpx.ContextError(req.Context())
		case hop && clock.Now() >= deadline:
			return nil, t.b.settings.Load().errTimeout
		case hop:
			return nil, sentError("request sent, but its redirect was not followed: " + err.Error())
		case t.memory.Retries.WasSent(httpx.AttemptOf(req)):
			return nil, sentError("request was sent, but its retry was not: " + err.Error())
		default:
			return t.fallBack(req, nil, err)
		}
	}

	resp, cause := x.send(p, req, sender{t.pool, t.poolShape(), t.memory, t.opts.IsFailure})
	if cause != nil && !hop && t.opts.Fallback != nil && req.Context().Err() == nil && fallsBackOn(p.config(), resp, cause) {
		return t.fallBack(req, resp, cause)
	}
	if resp != nil {
		return resp, nil
	}
	return nil, cause
}

// sentError stands in for a rejection when an earlier request of the same call
// was sent. That may have had its effect, so this must not match ErrRejected.
type sentError string

func (e sentError) Error() string { return string(e) }

// RetryableError is as for a [RejectedError].
func (sentError) RetryableError() bool { return false }

// acquire gets a permit for req. A hop is Urgent, since the first request of its
// chain has run already, and it may wait until the chain's deadline.
func (t *transport) acquire(req *http.Request, detail *callDetail, hop bool, deadline clock.Time) (*Permit, error) {
	c := t.b.newCall(req.Context(), new(call))
	if hop {
		c.Class, c.MaxWait, c.deadline = waitq.Urgent, c.settings.urgentWait(), deadline
		if deadline != clock.Never {
			c.MaxWait = max(deadline.Sub(clock.Now()), 1)
		}
	}
	c.follows, c.detail, detail.target = hop, detail, describe(req)
	if c.settings.PerKey > 0 {
		// If a client has one host, all its requests have one key, and PerKey would
		// become the limit of the calls that they are nested in.
		host := httpx.HostKey(req.URL)
		c.Key = cmp.Or(c.Key, host)
		c.bringsKey = t.hosts.Several(host) && c.Key != ""
	}
	return t.b.acquire(req.Context(), c)
}

// describe returns all that a log record may say about a request.
func describe(req *http.Request) target {
	if req.URL == nil {
		return target{}
	}
	return target{cmp.Or(req.Method, http.MethodGet), req.URL.Host}
}

// StatusError is the status code of a response that counts as a failure, for
// [Config.FallbackOn] and [ClientOptions.Fallback]. The client's caller gets the
// response itself, unless a fallback took it and then failed.
//
// Your own function may return one too. A 4xx other than 429 then says that the
// dependency worked and declined, and the call counts as a success.
type StatusError int

// Error returns a text such as "HTTP status 503".
func (e StatusError) Error() string { return "HTTP status " + strconv.Itoa(int(e)) }

// fallsBackOn asks Config.FallbackOn, and frees the slot if that panics.
func fallsBackOn(s *settings, resp *http.Response, cause error) bool {
	defer func() { discard(resp) }()
	ok := s.fallsBackOn(cause)
	resp = nil
	return ok
}

func (t *transport) fallBack(req *http.Request, replaced *http.Response, cause error) (*http.Response, error) {
	if t.opts.Fallback == nil {
		return nil, cause
	}
	resp, err := fallBack(req.Context(), t.b, replaced, cause, []Fallback[*http.Response]{
		func(context.Context, error) (*http.Response, error) { return t.opts.Fallback(req, cause) },
	})
	switch {
	case err != nil:
		discard(resp)
		return nil, err
	case resp == nil:
		return nil, errors.Join(cause, errors.New("ClientOptions.Fallback returned neither a response nor an error"))
	default:
		return httpx.Complete(resp, req), nil
	}
}
