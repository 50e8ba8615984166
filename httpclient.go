package bulkhead

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// ClientOptions adjusts [NewClient]. Every field may be nil.
type ClientOptions struct {
	// WrapTransport may adjust the client's own transport (TLS), wrap it (OAuth,
	// tracing, retries) or replace it. What it returns runs inside the slot. It
	// is called again, with a new transport, when the limit reaches a new high.
	WrapTransport func(own *http.Transport) http.RoundTripper
	// IsFailure says which responses count against the dependency. They are
	// still returned whole. nil: 429 and 5xx.
	IsFailure func(*http.Response) bool
	// Fallback answers a rejected request, for SDKs that own the call. It also
	// gets the errors that [Config.FallbackOn] accepts, where a failing response
	// is a [StatusError]. It is never used for the later hops of a redirect.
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
func NewClient(b *Bulkhead, opts *ClientOptions) *http.Client {
	t := &transport{b: b}
	if opts != nil {
		t.opts = *opts
	}
	t.pools.init(b, t.opts.WrapTransport)
	return &http.Client{Transport: t}
}

type transport struct {
	b      *Bulkhead
	opts   ClientOptions
	pools  pools
	chains chains
}

// RoundTrip admits a request, sends it, and turns to the fallback if need be.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, hop := req.Context(), req.Response != nil
	if hop {
		ctx = t.b.WithPriority(ctx, Urgent)
	}
	c := t.b.newCall(ctx, new(call))
	c.options, _ = scopeOf(req.Context(), t.b)
	c.method, c.host = describe(req)
	if c.settings.PerKey > 0 && c.Key == "" {
		c.Key = hostKey(req.URL)
	}
	if hop {
		if c.deadline = t.chains.take(req.Response); c.deadline != clock.Never {
			c.MaxWait = max(c.deadline.Sub(clock.Now()), 1)
		}
	}
	p, err := t.b.acquire(req.Context(), c)
	if err != nil {
		if req.Body != nil {
			defer req.Body.Close()
		}
		if hop {
			return nil, t.brokenChain(err, c.deadline)
		}
		return t.fallBack(req, nil, err)
	}

	resp, cause := t.send(p, req)
	if cause != nil && !hop && t.opts.Fallback != nil && req.Context().Err() == nil && t.fallsBackOn(resp, cause) {
		return t.fallBack(req, resp, cause)
	}
	if resp != nil {
		return resp, nil
	}
	return nil, cause
}

// describe returns all that a log record may say about a request.
func describe(req *http.Request) (method, host string) {
	if req.URL == nil {
		return "", ""
	}
	return cmp.Or(req.Method, http.MethodGet), req.URL.Host
}

// send runs an admitted request, and leaves the permit to the response's body.
// A response that counts as a failure comes with a StatusError.
func (t *transport) send(p *Permit, req *http.Request) (_ *http.Response, err error) {
	x := &exchange{permit: p, pools: &t.pools, verdict: panicked} // until the transport and IsFailure have returned
	defer func() {
		if x.verdict == panicked {
			x.end()
		}
	}()
	x.pool = t.pools.current()
	x.req = *req.WithContext(p.Context())
	closeUploadOnCancel(&x.req)
	resp, err := x.pool.roundTripper().RoundTrip(&x.req)
	if err == nil && resp == nil {
		err = fmt.Errorf("bulkhead %s: the transport returned neither a response nor an error", p.settings.Name)
	}
	if err != nil {
		x.fail(err)
		x.verdict = succeeded // there is no status line, so the error decides
		x.end()
		return nil, *x.result.Load()
	}

	resp.Request, x.body = req, resp.Body
	if x.verdict = t.judge(resp); x.verdict != succeeded {
		err = StatusError(resp.StatusCode)
	}
	t.chains.remember(resp, p.deadline)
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
	case !failure:
		return succeeded
	case code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable:
		return overloaded
	default:
		return failed
	}
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() { t.pools.current().closeIdle() }
