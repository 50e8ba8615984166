package httpx

import (
	"net/http"
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// followedWithin is how soon an http.Client has sent the next hop, if it is going to.
const followedWithin = time.Second

// Redirects carries a deadline from one hop of a chain to the next. The zero value is ready.
//
// The only link between two hops is the earlier response. Its Request must stay
// the caller's, and a transport in front of ours may replace its Body, so what is
// known is kept beside it until it is collected.
type Redirects struct {
	mu    sync.Mutex
	links map[weak.Pointer[http.Response]]*link
	// unfollowed is when the first redirect since the latest hop arrived, or nil.
	unfollowed *clock.Time
}

type link struct {
	deadline clock.Time
	followed bool
}

func isRedirect(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return header(resp.Header, "Location") != ""
	default:
		return false
	}
}

// Remember keeps the deadline if resp is a redirect, and reports whether another
// hop is expected. That is not known until it comes, so it goes by whether this
// client has been following its redirects.
func (r *Redirects) Remember(req *http.Request, resp *http.Response, deadline clock.Time) (moreHops bool) {
	// Only a proxy's request has a RequestURI, and a proxy passes redirects on.
	if !isRedirect(resp) || req.RequestURI != "" {
		return false
	}
	now := clock.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	*r.linkOf(resp) = link{deadline: deadline}
	if r.unfollowed == nil {
		r.unfollowed = &now
	}
	return now.Sub(*r.unfollowed) < followedWithin
}

// Follow reports whether req is the next hop of a chain, and gives the chain's
// deadline, or Never. A redirect is followed once: a request that is copied from a
// hop still points at the same response, but it is a new call.
func (r *Redirects) Follow(req *http.Request) (deadline clock.Time, hop bool) {
	if req.Response == nil || !isRedirect(req.Response) {
		return clock.Never, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.linkOf(req.Response) // unknown if a transport in front of ours made a copy
	if l.followed {
		return clock.Never, false
	}
	l.followed, r.unfollowed = true, nil
	return l.deadline, true
}

func (r *Redirects) linkOf(resp *http.Response) *link {
	key := weak.Make(resp)
	if r.links[key] == nil {
		if r.links == nil {
			r.links = map[weak.Pointer[http.Response]]*link{}
		}
		r.links[key] = &link{deadline: clock.Never}
		runtime.AddCleanup(resp, r.forget, key)
	}
	return r.links[key]
}

func (r *Redirects) forget(key weak.Pointer[http.Response]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, key)
}
