package httpx

import (
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Redirects carries a deadline from one hop of a chain to the next. The zero value is ready.
//
// The only link between two hops is the earlier response. Its Request must stay
// the caller's, and a transport in front of ours may replace its Body, so what is
// known is kept beside it until it is collected.
type Redirects struct {
	mu    sync.Mutex
	links map[weak.Pointer[http.Response]]*Link
}

// Link leads from a redirect to the hop that may follow it.
type Link struct {
	deadline clock.Time
	followed atomic.Bool
	onFollow atomic.Pointer[func()]
}

// OnFollow has fn called if the next hop comes.
func (l *Link) OnFollow(fn func()) { l.onFollow.Store(&fn) }

func isRedirect(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return header(resp.Header, "Location") != ""
	default:
		return false
	}
}

// Remember keeps the deadline for the next hop. It returns nil if none can come.
func (r *Redirects) Remember(req *http.Request, resp *http.Response, deadline clock.Time) *Link {
	// Only a proxy's request has a RequestURI, and a proxy passes redirects on.
	if !isRedirect(resp) || req.RequestURI != "" {
		return nil
	}
	l := &Link{deadline: deadline}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepLocked(resp, l)
	return l
}

// Follow reports whether req is the next hop of a chain, and gives the chain's
// deadline, or Never. A redirect is followed once: a request that is copied from a
// hop still points at the same response, but it is a new call.
func (r *Redirects) Follow(req *http.Request) (deadline clock.Time, hop bool) {
	if req.Response == nil || !isRedirect(req.Response) {
		return clock.Never, false
	}
	r.mu.Lock()
	l := r.links[weak.Make(req.Response)]
	if l == nil { // a transport in front of ours made a copy of the response
		l = &Link{deadline: clock.Never}
		r.keepLocked(req.Response, l)
	}
	r.mu.Unlock()
	if l.followed.Swap(true) {
		return clock.Never, false
	}
	if fn := l.onFollow.Load(); fn != nil {
		(*fn)()
	}
	return l.deadline, true
}

func (r *Redirects) keepLocked(resp *http.Response, l *Link) {
	if r.links == nil {
		r.links = map[weak.Pointer[http.Response]]*Link{}
	}
	key := weak.Make(resp)
	r.links[key] = l
	runtime.AddCleanup(resp, r.forget, key)
}

func (r *Redirects) forget(key weak.Pointer[http.Response]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, key)
}
