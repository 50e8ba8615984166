package bulkhead

import (
	"context"
	"errors"
	"net/http"
	"strconv"
)

// StatusError is the status code of a response that counts as a failure, for
// [Config.FallbackOn] and [ClientOptions.Fallback]. The client's caller gets the
// response itself, unless a fallback took it and then failed.
type StatusError int

// Error returns a text such as "HTTP status 503".
func (e StatusError) Error() string { return "HTTP status " + strconv.Itoa(int(e)) }

// fallsBackOn asks Config.FallbackOn, and frees the slot if that panics.
func (t *transport) fallsBackOn(resp *http.Response, cause error) bool {
	defer func() { discard(resp) }()
	ok := t.b.settings.Load().fallsBackOn(cause)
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
	case resp.Request == nil || resp.Header == nil || resp.Body == nil:
		return complete(*resp, req), nil
	default:
		return resp, nil // not copied, because a real response gets its trailers later
	}
}

// complete fills in what a hand-made response may lack and a reverse proxy
// relies on. It works on a copy, as a fallback may give every caller the same one.
func complete(resp http.Response, req *http.Request) *http.Response {
	if resp.Request == nil {
		resp.Request = req
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	return &resp
}
