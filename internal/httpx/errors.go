package httpx

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
)

// refusals begin the errors with which net/http turns down a request. They have
// no types, so a test checks each against the real thing.
var refusals = []string{
	"http: nil Request.",
	"http: no Host in request URL",
	"http: Request.ContentLength=",
	"net/http: invalid ", // header, trailer or method
	"net/http: can't write control character",
	"unsupported protocol scheme",
	"idna: ",
	"invalid Trailer key",
	"invalid Host header",
	"invalid request :path",
	"invalid Upgrade request header",
	"invalid Transfer-Encoding request header",
	"invalid Connection request header",
	"request header list larger than peer's advertised limit",
}

// Unsendable reports whether err says that the request itself was at fault: its
// URL, its headers, or a local file that it needed.
func Unsendable(err error) bool {
	if _, badAddress := errors.AsType[*net.AddrError](err); badAddress {
		return true
	}
	if _, badFile := errors.AsType[*fs.PathError](err); badFile {
		return true
	}
	// Only the start of a text is compared, since the rest may quote the server.
	for ; err != nil; err = errors.Unwrap(err) {
		text := strings.TrimPrefix(err.Error(), "http2: ")
		if slices.ContainsFunc(refusals, func(refusal string) bool { return strings.HasPrefix(text, refusal) }) {
			return true
		}
	}
	return false
}

// Canceled reports whether the caller has used the older way to cancel req.
func Canceled(req *http.Request) bool {
	select {
	case <-req.Cancel: //nolint:staticcheck // it is deprecated, but net/http still honors it
		return true
	default:
		return false
	}
}

// ContextError returns the error for a request whose context has ended. For that,
// net/http gives the cause on HTTP/1.1 and ctx.Err on HTTP/2. This matches both.
func ContextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return &causedError{err, cause}
}

type causedError struct{ err, cause error }

func (e *causedError) Error() string   { return e.err.Error() + ": " + e.cause.Error() }
func (e *causedError) Unwrap() []error { return []error{e.err, e.cause} }

// Timeout is here because url.Error asks only its direct child.
func (e *causedError) Timeout() bool { return errors.Is(e.err, context.DeadlineExceeded) }
