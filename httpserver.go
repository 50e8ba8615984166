package bulkhead

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/httpx"
)

// Handler serves each request in a slot of b, and answers a rejected one as
// [WriteUnavailable] does. The timeout ends the request's context, and the slot
// is held until next returns. If next has written nothing by then, the answer is
// 503 with no Retry-After, since the request did run.
//
// A client that keeps one Read or Write waiting for as long as the timeout, and at
// least a minute, is cut off, so that it cannot keep the slot. Its response is
// aborted with [http.ErrAbortHandler]. Long writes go out 64 KiB at a time.
//
// Only a panic, a timeout or a failed nested call counts as a failure, and not
// the status. A timeout does not count if most of the time went on waiting for
// the client, nor does [http.ErrAbortHandler] after the client has left.
//
// The ResponseWriter is wrapped. Flushing, hijacking, sendfile and
// [http.ResponseController] work through it.
func Handler(b *Bulkhead, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := b.newCall(r.Context(), new(call))
		c.lender = nil
		p, err := b.acquire(r.Context(), c)
		if err != nil {
			if !WriteUnavailable(w, err) {
				unavailable(w, 0) // the context ended; silence would go out as 200
			}
			return
		}
		client := httpx.WatchClient(w, callerSide{p}, c.settings.Timeout, c.now)
		defer client.Leave()
		writer, late := httpx.NewWriter(w, client), false
		_ = p.run(func(ctx context.Context) error { // the error only serves the outcome
			inner := r.WithContext(ctx)
			inner.Body = httpx.TimeBody(r.Body, client)
			defer handBack(inner, r)
			defer excuseAbort(p)
			next.ServeHTTP(writer.For(r), inner)
			late = p.timeoutError(clock.Now()) != nil
			return r.Context().Err()
		})
		if client.Leave() {
			panic(http.ErrAbortHandler)
		}
		if late && !writer.Begun() {
			w.Header().Del("Content-Encoding") // it was for the answer that never came
			http.Error(w, "timed out", http.StatusServiceUnavailable)
		}
	})
}

// handBack makes up for next having been given a copy of the request.
func handBack(inner, outer *http.Request) {
	if inner.Pattern != outer.Pattern {
		outer.Pattern = inner.Pattern // as a ServeMux would have, for middleware that reports the route
	}
	// The server removes a form's temporary files for the original request alone.
	if form := inner.MultipartForm; form != nil && form != outer.MultipartForm {
		_ = form.RemoveAll() // as in net/http, nobody is left to tell
	}
}

// excuseAbort, when deferred, keeps clients that hang up or dawdle from opening the
// circuit. A reverse proxy answers each of them by panicking with ErrAbortHandler.
func excuseAbort(p *Permit) {
	ended := p.Context().Err()
	if _, deadline := p.span(); clock.Now() >= deadline { // a stalled client can be cut off before the context's timer runs
		ended = context.DeadlineExceeded
	}
	if ended == nil {
		return
	}
	if r := recover(); r != nil {
		if r == http.ErrAbortHandler { //nolint:errorlint // net/http compares it this way too
			p.Release(ended)
		}
		panic(r)
	}
}

// WriteUnavailable reports whether err is a rejection, and if so answers 503
// with a Retry-After header and a plain text that names no dependency.
func WriteUnavailable(w http.ResponseWriter, err error) bool {
	if !errors.Is(err, ErrRejected) {
		return false
	}
	var retryAfter time.Duration
	if rejection, ok := errors.AsType[*RejectedError](err); ok {
		retryAfter = rejection.RetryAfter
	}
	unavailable(w, retryAfter)
	return true
}

func unavailable(w http.ResponseWriter, retryAfter time.Duration) {
	wholeSeconds := max(int64((retryAfter-1)/time.Second)+1, 1)
	w.Header().Set("Retry-After", strconv.FormatInt(wholeSeconds, 10))
	http.Error(w, "temporarily unavailable, please try again", http.StatusServiceUnavailable)
}
