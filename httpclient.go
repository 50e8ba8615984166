package bulkhead

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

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
	Fallback func(*http.Request, error) (*http.Response, error)
}

// StatusError is the status code of a response that counts as a failure. Only
// [Config.FallbackOn] and [ClientOptions.Fallback] are given one.
type StatusError int

// Error returns a text such as "HTTP status 503".
func (e StatusError) Error() string { return "HTTP status " + strconv.Itoa(int(e)) }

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
	r := request{outbound: req, hop: req.Response != nil}
	if r.hop {
		r.deadline = t.chains.deadline(req.Response)
	}
	p, err := t.b.acquire(req.Context(), &r)
	if err != nil {
		if req.Body != nil {
			defer req.Body.Close()
		}
		if r.hop {
			return nil, t.brokenChain(err, r.deadline)
		}
		return t.fallBack(req, nil, err)
	}

	resp, cause := t.send(p, req)
	if cause != nil && !r.hop && t.opts.Fallback != nil && req.Context().Err() == nil && t.fallsBackOn(resp, cause) {
		return t.fallBack(req, resp, cause)
	}
	if resp != nil {
		return resp, nil
	}
	return nil, cause
}

// send runs an admitted request, and leaves the permit to the response's body.
// A response that counts as a failure comes with a StatusError.
func (t *transport) send(p *Permit, req *http.Request) (_ *http.Response, err error) {
	x := &exchange{permit: p, pools: &t.pools, verdict: panicked}
	defer func() {
		if x.verdict == panicked {
			x.end()
		}
	}()
	x.pool = t.pools.current()
	x.req = *req.WithContext(p.Context())
	x.req.Body = closeOnCancel(p.Context(), req.Body)
	resp, err := x.pool.roundTripper().RoundTrip(&x.req)
	if err == nil && resp == nil {
		err = fmt.Errorf("bulkhead %s: the transport returned neither a response nor an error", t.b.cfg.Name)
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

func (t *transport) judge(resp *http.Response) verdict {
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

// fallsBackOn asks Config.FallbackOn, and frees the slot if that panics.
func (t *transport) fallsBackOn(resp *http.Response, cause error) bool {
	defer func() { discard(resp) }()
	ok := t.b.fallsBackOn(cause)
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
	if err != nil {
		discard(resp)
		return nil, err
	}
	if resp != nil && resp.Request == nil {
		answer := *resp // the fallback may give the same one to every caller
		answer.Request, resp = req, &answer
	}
	return resp, nil
}

// brokenChain is the error of a hop that was not admitted. The first request
// ran, and may have had its effect, so this must not pass for a rejection.
func (t *transport) brokenChain(err error, deadline clock.Time) error {
	rejection, ok := errors.AsType[*RejectedError](err)
	switch {
	case !ok:
		return err
	case clock.Now() >= deadline:
		return t.b.errTimeout
	default:
		return errors.New("request sent, but its redirect was not followed: " + rejection.Error())
	}
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() { t.pools.current().closeIdle() }
