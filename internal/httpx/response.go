package httpx

import (
	"math"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// IsEmpty reports whether nothing is left to read of resp, not even trailers.
func IsEmpty(resp *http.Response) bool {
	switch {
	case resp.Body == nil, resp.Body == http.NoBody, resp.Request.Method == http.MethodHead,
		resp.StatusCode == http.StatusNoContent, resp.StatusCode == http.StatusNotModified:
		return true
	case resp.ContentLength != 0 || len(resp.Trailer) > 0:
		return false
	case resp.ProtoMajor == 2:
		// Trailers need not be declared, and can follow while the stream is open.
		// Once it has ended, net/http gives a body that has no state.
		return reflect.TypeOf(resp.Body).Size() == 0
	default:
		// A response made by hand often has a body and no ContentLength, so 0 is
		// believed only if it came off the wire.
		return header(resp.Header, "Content-Length") == "0"
	}
}

// longBody is the length from which a body takes a noticeable time on a good link.
const longBody = 1 << 20

// IsStream reports whether the body of resp may go on arriving for a long time.
func IsStream(resp *http.Response) bool {
	return resp.ContentLength < 0 || resp.ContentLength >= longBody
}

// RetryAfter returns the wait that resp asks for, in seconds or by a date, or 0.
func RetryAfter(resp *http.Response) time.Duration {
	text := strings.TrimSpace(header(resp.Header, "Retry-After"))
	if text == "" {
		return 0
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, math.MaxInt32) * float64(time.Second))
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header(resp.Header, "Date")) // the server's clock may differ from ours
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0)
}

// Complete fills in what a hand-made response may lack and a reverse proxy relies
// on. It does so on a copy, as a fallback may give every caller the same one.
func Complete(resp *http.Response, req *http.Request) *http.Response {
	if resp.Request != nil && resp.Header != nil && resp.Body != nil {
		return resp // not copied, because a real response gets its trailers later
	}
	resp = new(*resp)
	if resp.Request == nil {
		resp.Request = req
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	return resp
}
