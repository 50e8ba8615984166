package bulkhead

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/httpx"
	"github.com/bulkhead/bulkhead/internal/outcome"
	"github.com/bulkhead/bulkhead/internal/stats"
	"github.com/bulkhead/bulkhead/internal/stream"
)

// exchange is one admitted request. It becomes the response's body, and
// releases the permit when that ends.
type exchange struct {
	permit  *Permit
	detail  callDetail // the permit's, kept here to save an allocation
	trip    httpx.Trip
	req     *http.Request // as sent
	upload  *httpx.Upload
	retries *httpx.Retries
	attempt httpx.Attempt
	link    *httpx.Link     // nil unless a redirect may be followed
	body    io.ReadCloser   // the transport's
	outcome outcome.Outcome // by the status line
	unwatch func() bool     // stops the call of abandon

	reading  atomic.Bool
	touched  atomic.Bool           // Read has been called
	closed   atomic.Bool           // by the caller
	leak     atomic.Pointer[leak]  // set if its context ended first
	result   atomic.Pointer[error] // what Read returns from now on
	once     sync.Once             // closes body and releases permit; never held across a Read
	closeErr error
}

// What Read returns after the two common endings, kept here to save allocating them.
var errEOF, errBodyClosed = io.EOF, http.ErrBodyReadAfterClose

// sender is what a transport lends to each of its exchanges.
type sender struct {
	pool      *httpx.Pool
	shape     httpx.Shape
	memory    *httpx.Memory
	isFailure func(*http.Response) bool
}

func (x *exchange) roomForDetail() *callDetail { return &x.detail }

// send runs an admitted request, and leaves the permit to the response's body.
// A response that counts as a failure comes with a StatusError.
func (x *exchange) send(p *Permit, req *http.Request, via sender) (_ *http.Response, err error) {
	x.permit, x.retries, x.attempt = p, &via.memory.Retries, httpx.AttemptOf(req)
	s := p.config()
	start, deadline := p.span()
	x.outcome = outcome.Panicked // until the transport and IsFailure have returned
	defer func() {
		if x.outcome == outcome.Panicked {
			x.end()
		}
	}()
	x.retries.Sending(x.attempt, start)
	x.req = x.trip.Begin(p.Context(), via.pool, via.shape, req, p.isTrial(), start)
	x.upload = httpx.WatchUpload(x.req, callerSide{p}, s.IdleTimeout > 0)
	p.beginWait(stream.Dependency, start)
	resp, err := x.trip.Send(x.upload)
	if err == nil && resp == nil {
		err = fmt.Errorf("bulkhead %s: the transport returned neither a response nor an error", s.Name)
	}
	if err != nil {
		x.fail(err)
		x.outcome = outcome.Succeeded // there is no status line, so the error decides
		x.end()
		return nil, *x.result.Load()
	}
	now := clock.Now()
	p.endWait(stream.Dependency, now)

	resp.Request, x.body = req, resp.Body
	if resp.StatusCode >= http.StatusMultipleChoices {
		x.retries.Failed(x.attempt)
	}
	x.link = via.memory.Redirects.Remember(req, resp, deadline)
	switch x.outcome = judgeResponse(resp, via.isFailure); {
	case x.outcome.IsFailure():
		err = StatusError(resp.StatusCode)
		p.setRetryAfter(httpx.RetryAfter(resp))
	case x.link != nil:
		x.outcome = outcome.Redirected
	case httpx.IsStream(resp):
		p.markAnswered(now)
	}
	x.attach(resp)
	return resp, err
}

func judgeResponse(resp *http.Response, isFailure func(*http.Response) bool) outcome.Outcome {
	code := resp.StatusCode
	failure := code == http.StatusTooManyRequests || code >= 500
	if isFailure != nil {
		failure = isFailure(resp)
	}
	switch {
	case !failure && outcome.IsNo(code):
		return outcome.AnsweredNo
	case !failure:
		return outcome.Succeeded
	case code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable:
		return outcome.Overloaded
	default:
		return outcome.Failed
	}
}

// attach makes x the body of resp, or ends x if there is nothing to wait for.
func (x *exchange) attach(resp *http.Response) {
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		x.body = nil // the connection is the caller's now, and its body must stay writable
		x.end()
	case httpx.IsEmpty(resp):
		x.end()
		if resp.Body != nil {
			resp.Body = http.NoBody
		}
	default:
		x.body, resp.Body = resp.Body, x
		x.unwatch = context.AfterFunc(x.permit.arm(), x.abandon)
	}
}

func (x *exchange) Read(buf []byte) (n int, err error) {
	// Close sets result and then looks at reading. This order is the reverse, so
	// no Read can start that Close does not know of.
	x.reading.Store(true)
	defer x.reading.Store(false)
	if !x.touched.Load() {
		x.touched.Store(true)
	}
	if x.result.Load() == nil {
		x.permit.beginWait(stream.Dependency, clock.Now())
		n, err = x.body.Read(buf)
		x.permit.endWait(stream.Dependency, clock.Now())
		if err == nil {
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
	x.closed.Store(true)
	x.dropLeakIfClosed()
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
		x.watchForLeak()
	}
	_ = p.config().log.RecoverAndLog(p.callerContext(), x.end) // it logs a panic, and there is no caller to tell
}

// unreadGrace is how long a caller has to close a body that it never began to read.
const unreadGrace = 10 * time.Second

// watchForLeak reports the body unless the caller still closes it. One that was
// reading may be held up between two reads for any time, as a proxy is by its
// client, so it has until the body can no longer be reached.
func (x *exchange) watchForLeak() {
	l := &leak{b: x.permit.bulkhead(), request: describe(x.req)}
	x.leak.Store(l)
	x.dropLeakIfClosed()
	runtime.AddCleanup(x, (*leak).report, l)
	if !x.touched.Load() {
		time.AfterFunc(unreadGrace, l.report)
	}
}

func (x *exchange) dropLeakIfClosed() {
	if l := x.leak.Load(); l != nil && x.closed.Load() {
		l.drop()
	}
}

// leak is a body that may never be closed. It must not keep the body reachable,
// as the caller's context might.
type leak struct {
	b       *Bulkhead
	request target
	settled atomic.Bool
}

func (l *leak) drop() { l.settled.Store(true) }

func (l *leak) report() {
	if !l.settled.Swap(true) {
		l.b.stats.Count(stats.AbandonedBodies)
		l.b.settings.Load().log.Write(context.Background(), slog.LevelWarn, "response body was not closed", l.request.attrs()...)
	}
}

// fail makes err the result, and reports whether it was the first.
func (x *exchange) fail(err error) bool {
	x.retries.Failed(x.attempt)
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
	err := x.result.Load()
	broken := err != nil && err != &errEOF && err != &errBodyClosed
	x.trip.End(!broken && x.outcome.IsSuccess())
	switch p := x.permit; {
	case x.outcome.IsFailure(): // a failing status stands, whatever became of its body
		p.finishAs(x.outcome, clock.Now())
	case x.link != nil: // a client follows a redirect even if its body is broken
		p.finish(x.outcome)
		x.link.OnFollow(p.retract)
	case !broken:
		p.finish(x.outcome)
	case x.callersFault(*err):
		p.finish(outcome.Ignored)
	default:
		p.Release(*err)
	}
}

// callersFault reports whether the request failed through no doing of the dependency's.
func (x *exchange) callersFault(err error) bool {
	if x.upload.Failed() || x.body == nil && httpx.Unsendable(err) {
		return true
	}
	// http.Client.Timeout cancels this way too, and that is a deadline like any other.
	return httpx.Canceled(x.req) && clock.Now() < clock.DeadlineOf(x.permit.callerContext())
}

// explain replaces err if the context has ended. HTTP/1.1 then reports the
// cause, HTTP/2 the context's error, and a closed body neither.
func (x *exchange) explain(err error) error {
	p := x.permit
	if timeout := p.timeoutError(clock.Now()); timeout != nil {
		return timeout
	}
	if p.Context().Err() != nil {
		return httpx.ContextError(p.Context())
	}
	return err
}

// callerSide gives a permit the time that its call waits for its own caller.
type callerSide struct{ p *Permit }

func (c callerSide) Start()     { c.p.beginWait(stream.Caller, clock.Now()) }
func (c callerSide) Stop()      { c.p.endWait(stream.Caller, clock.Now()) }
func (c callerSide) Streaming() { c.p.markAnswered(clock.Now()) }
