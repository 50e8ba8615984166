package bulkhead

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// exchange is one admitted request. It becomes the response's body, and
// releases the permit when that ends.
type exchange struct {
	permit  *Permit
	pools   *pools
	pool    *pool
	req     http.Request  // our copy of the caller's
	body    io.ReadCloser // the transport's
	verdict outcome       // on the status line
	unwatch func() bool   // stops the call of abandon

	reading  atomic.Bool
	result   atomic.Pointer[error] // what Read returns from now on
	once     sync.Once             // closes body and releases permit; never held across a Read
	closeErr error
}

// What Read returns after the two common endings, kept here to save allocating them.
var errEOF, errBodyClosed = io.EOF, http.ErrBodyReadAfterClose

// attach makes x the body of resp, or ends x if there is nothing to wait for.
func (x *exchange) attach(resp *http.Response) {
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		x.body = nil // the connection is the caller's now, and its body must stay writable
		x.end()
	case isEmpty(resp):
		x.end()
		if resp.Body != nil {
			resp.Body = http.NoBody
		}
	default:
		x.body, resp.Body = resp.Body, x
		x.unwatch = context.AfterFunc(x.permit.arm(), x.abandon)
	}
}

func isEmpty(resp *http.Response) bool {
	if resp.Body == nil || resp.Body == http.NoBody || resp.Request.Method == http.MethodHead ||
		resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified {
		return true
	}
	// A response made by hand often has a body and no ContentLength, so 0 is
	// believed only if it came off the wire. Trailers arrive by reading.
	return resp.ContentLength == 0 && len(resp.Trailer) == 0 &&
		(resp.ProtoMajor == 2 || resp.Header.Get("Content-Length") == "0")
}

func (x *exchange) Read(buf []byte) (n int, err error) {
	// Close sets result and then looks at reading. This order is the reverse, so
	// no Read can start that Close does not know of.
	x.reading.Store(true)
	defer x.reading.Store(false)
	if x.result.Load() == nil {
		if n, err = x.body.Read(buf); err == nil {
			return n, nil
		}
		if err == io.EOF {
			x.result.CompareAndSwap(nil, &errEOF)
		} else {
			x.fail(err)
		}
		x.unwatch()
	}
	x.end()
	return n, *x.result.Load()
}

func (x *exchange) Close() error {
	if x.result.CompareAndSwap(nil, &errBodyClosed) {
		x.unwatch()
		if x.reading.Load() {
			// Closing alone can block behind the Read, as gzip's does while it awaits its header.
			x.permit.cancel()
		}
	}
	x.end()
	return x.closeErr
}

// abandon ends a body whose context ended first.
func (x *exchange) abandon() {
	p, unread := x.permit, !x.reading.Load()
	if x.fail(nil) && unread {
		p.b.stats.Count(stats.AbandonedBodies)
		defer p.settings.log.Write(p.parent, slog.LevelWarn, "response body was not closed before its context ended", requestAttrs(describe(&x.req))...)
	}
	_ = p.settings.log.RecoverAndLog(p.parent, x.end) // it logs a panic, and there is no caller to tell
}

// fail makes err the result, and reports whether it was the first.
func (x *exchange) fail(err error) bool {
	err = x.explain(err)
	return x.result.CompareAndSwap(nil, &err)
}

// end closes the body and then frees the slot. In the other order, the next
// call would find the connection still busy, and queue unseen in the Transport.
func (x *exchange) end() {
	x.once.Do(func() {
		defer x.release()
		if x.body != nil {
			x.closeErr = x.body.Close()
		}
	})
}

func (x *exchange) release() {
	if err := x.result.Load(); err != nil && err != &errEOF && err != &errBodyClosed && x.verdict == succeeded {
		x.permit.Release(*err)
	} else {
		x.permit.finish(x.verdict)
	}
	x.pools.done(x.pool)
}

// explain replaces err if the context has ended. HTTP/1.1 then reports the
// cause, HTTP/2 the context's error, and a closed body neither.
func (x *exchange) explain(err error) error {
	p := x.permit
	if p.timedOut(clock.Now()) {
		return p.settings.errTimeout
	}
	if ended := p.Context().Err(); ended != nil && !errors.Is(err, ended) {
		return ended
	}
	return err
}
