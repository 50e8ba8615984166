package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/httpx"
	"github.com/bulkhead/bulkhead/internal/stream"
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
	attempt := httpx.AttemptOf(req)
	x := t.spare.Swap(nil)
	if x == nil {
		x = &exchange{retries: &t.memory.Retries}
	}
	p, err := t.acquire(req, &x.detail, hop, deadline)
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
		case t.memory.Retries.WasSent(attempt):
			return nil, sentError("request was sent, but its retry was not: " + err.Error())
		default:
			return t.fallBack(req, nil, err)
		}
	}

	x.permit, x.attempt = p, attempt
	resp, cause := t.send(x, req)
	if cause != nil && !hop && t.opts.Fallback != nil && req.Context().Err() == nil && fallsBackOn(p.settings, resp, cause) {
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
	ctx := req.Context()
	if hop {
		ctx = t.b.WithPriority(ctx, Urgent)
	}
	c := t.b.newCall(ctx, new(call))
	if hop {
		c.options, _ = scopeOf(req.Context(), t.b)
		if c.deadline = deadline; deadline != clock.Never {
			c.MaxWait = max(deadline.Sub(clock.Now()), 1)
		}
	}
	c.target, c.follows, c.detail = describe(req), hop, detail
	if c.settings.PerKey > 0 {
		// For a client of one host, a share would only lower the limit of the calls around its requests.
		host := httpx.HostKey(req.URL)
		if c.Key = cmp.Or(c.Key, host); t.hosts.Several(host) {
			c.keyIfNested = c.Key
		}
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

// send runs an admitted request, and leaves the permit to the response's body.
// A response that counts as a failure comes with a StatusError.
func (t *transport) send(x *exchange, req *http.Request) (_ *http.Response, err error) {
	p := x.permit
	x.outcome = panicked // until the transport and IsFailure have returned
	defer func() {
		if x.outcome == panicked {
			x.end()
		}
	}()
	x.retries.Sending(x.attempt, p.start)
	x.req = x.trip.Begin(p.Context(), t.pool, t.poolShape(), req, p.isTrial(), p.start)
	x.upload = httpx.WatchUpload(x.req, callerSide{p}, p.settings.IdleTimeout > 0)
	p.beginWait(stream.Dependency, p.start)
	resp, err := x.trip.Send(x.upload)
	if err == nil && resp == nil {
		err = fmt.Errorf("bulkhead %s: the transport returned neither a response nor an error", p.settings.Name)
	}
	if err != nil {
		x.fail(err)
		x.outcome = succeeded // there is no status line, so the error decides
		x.end()
		return nil, *x.result.Load()
	}
	now := clock.Now()
	p.endWait(stream.Dependency, now)

	resp.Request, x.body = req, resp.Body
	if resp.StatusCode >= http.StatusMultipleChoices {
		x.retries.Failed(x.attempt)
	}
	x.link = t.memory.Redirects.Remember(req, resp, p.deadline)
	switch x.outcome = t.judge(resp); {
	case x.outcome.failure():
		err = StatusError(resp.StatusCode)
		p.setRetryAfter(httpx.RetryAfter(resp))
	case x.link != nil:
		x.outcome = redirected
	case httpx.IsStream(resp):
		p.markAnswered(now)
	}
	x.attach(resp)
	return resp, err
}

func (t *transport) judge(resp *http.Response) outcome {
	code := resp.StatusCode
	failure := code == http.StatusTooManyRequests || code >= 500
	if t.opts.IsFailure != nil {
		failure = t.opts.IsFailure(resp)
	}
	switch {
	case !failure && isNo(code):
		return answeredNo
	case !failure:
		return succeeded
	case code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable:
		return overloaded
	default:
		return failed
	}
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
