package bulkhead

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"
)

// Handler serves each request in a slot of b, and answers a rejected one as
// [WriteUnavailable] does. The timeout ends the request's context, and the slot
// is held until next returns.
//
// The ResponseWriter is passed on as it is, so flushing and hijacking work. The
// status is therefore not seen: only a panic or a timeout counts as a failure,
// and [http.ErrAbortHandler] after the client has left does not.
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
		_ = p.run(func(ctx context.Context) error { // the error only serves the verdict
			inner := r.WithContext(ctx)
			defer removeUploads(inner, r)
			defer excuseAbort(p)
			next.ServeHTTP(w, inner)
			return r.Context().Err()
		})
	})
}

// removeUploads removes the temporary files of a form that was parsed on a copy
// of the request. The server does that for the original alone.
func removeUploads(inner, outer *http.Request) {
	if form := inner.MultipartForm; form != nil && form != outer.MultipartForm {
		_ = form.RemoveAll() // as in net/http, nobody is left to tell
	}
}

// excuseAbort, when deferred, keeps clients that hang up from opening the
// circuit. A reverse proxy answers each of them by panicking with ErrAbortHandler.
func excuseAbort(p *Permit) {
	left := p.parent.Err()
	if left == nil {
		return
	}
	if r := recover(); r != nil {
		if r == http.ErrAbortHandler { //nolint:errorlint // net/http compares it this way too
			p.Release(left)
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
