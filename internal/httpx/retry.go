package httpx

import (
	"hash/maphash"
	"net/http"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Memory is what a client remembers of its requests. Several transports may share
// one. The zero value is ready.
type Memory struct {
	Redirects Redirects
	Retries   Retries
}

const (
	// Requests that failed are kept apart, and in larger number, because they are the
	// ones that SDKs retry. That covers the seconds of a backoff at thousands of
	// failures a second, in under 10 MB.
	keepSent, keepFailed = 1 << 12, 1 << 16

	// retriedWithin is far longer than an SDK waits between attempts.
	retriedWithin = 10 * time.Minute
)

// Retries recognizes an SDK's retry of a request that was sent. It keeps only
// hashes, and a bounded number. The zero value is ready.
type Retries struct {
	mu           sync.Mutex
	sent, failed recent[uint64, clock.Time]
}

// Attempt is what a request has in common with its retries. It is zero for a
// request that does not show them.
type Attempt struct {
	hash uint64
	// unique is false if the hash is shared by other calls that look the same.
	unique bool
	first  bool // the request says that it is not a retry
}

var (
	seed = maphash.MakeSeed()

	// idHeaders have the same value on each attempt of one call: Stripe's and many
	// others', the variant that net/http also knows, and AWS's.
	idHeaders = [...]string{"Idempotency-Key", "X-Idempotency-Key", "Amz-Sdk-Invocation-Id"}
)

// countHeader numbers the attempts in Anthropic's SDK, and others from the same generator.
const countHeader = "X-Stainless-Retry-Count"

// AttemptOf reads the headers by which SDKs mark their attempts.
func AttemptOf(req *http.Request) Attempt {
	for _, name := range idHeaders {
		if id := header(req.Header, name); id != "" {
			return Attempt{hash: maphash.String(seed, id), unique: true}
		}
	}
	count := header(req.Header, countHeader)
	if count == "" || req.URL == nil {
		return Attempt{}
	}
	type look struct {
		method, host, path, query string
		length                    int64
	}
	u := req.URL
	return Attempt{hash: maphash.Comparable(seed, look{req.Method, u.Host, u.Path, u.RawQuery, req.ContentLength}), first: count == "0"}
}

// Sending notes a request that is about to go out.
func (r *Retries) Sending(a Attempt, now clock.Time) {
	if a.unique {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sent.put(a.hash, now, keepSent)
	}
}

// Failed notes a request that went out, and did not get a whole 2xx response.
func (r *Retries) Failed(a Attempt) {
	if a != (Attempt{}) {
		now := clock.Now()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failed.put(a.hash, now, keepFailed)
	}
}

// WasSent reports whether an earlier attempt of the same call may have gone out.
func (r *Retries) WasSent(a Attempt) bool {
	if a == (Attempt{}) || a.first {
		return false
	}
	now := clock.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	fresh := func(at clock.Time, ok bool) bool { return ok && now.Sub(at) < retriedWithin }
	return fresh(r.failed.get(a.hash, keepFailed)) || fresh(r.sent.get(a.hash, keepSent))
}
