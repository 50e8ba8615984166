package hosts

import (
	"strings"
	"sync"
	"time"
)

// maxHostLength is that of the longest DNS name with a port.
const maxHostLength = 253 + len(":65535")

// Route is the way to one host.
type Route interface {
	// Removed reports whether its owner has done away with it, so that the host needs a new one.
	Removed() bool
	// CanGo reports whether a route that has gone unused has nothing that a new one would forget.
	CanGo(idle time.Duration) bool
	// Release gives up the route's name. It may run under the table's lock, so it
	// must not call the router.
	Release()
	// CloseIdleConnections is called when the route has lost its place.
	CloseIdleConnections()
}

// Router gives each host a route of its own, for as many as there are places.
// It is safe for concurrent use.
type Router[R Route] struct {
	// Plan returns a function that makes the route to host, and whether that route
	// is pinned, which means that it needs no place.
	Plan func(host string) (create func() R, pinned bool)

	routes Table[*lazyRoute[R]]
}

// lazyRoute holds a host's place while its route is made. That runs user code,
// so it cannot be done under the table's lock.
type lazyRoute[R Route] struct{ get func() R }

// Find returns the route to host, and makes it if need be. It reports false if the
// host can have none.
func (r *Router[R]) Find(host string) (route R, ok bool) {
	for {
		lazy, ok := r.routes.Use(host)
		if !ok {
			if lazy, ok = r.add(host); !ok {
				return route, false
			}
		}
		found := lazy.get()
		if !found.Removed() {
			return found, true
		}
		r.routes.Delete(host, lazy)
		found.CloseIdleConnections()
	}
}

// add finds a place for host, if it can.
func (r *Router[R]) add(host string) (*lazyRoute[R], bool) {
	if host == "" || len(host) > maxHostLength {
		return nil, false
	}
	host = strings.Clone(host) // so that it does not keep the whole URL alive
	create, pinned := r.Plan(host)
	lazy := new(lazyRoute[R])
	lazy.get = sync.OnceValue(func() R {
		made := false
		defer func() {
			if !made { // user code panicked, and the next request may try again
				r.routes.Delete(host, lazy)
			}
		}()
		route := create()
		made = true
		return route
	})
	if added, ok := r.routes.Add(host, lazy, pinned); ok {
		return added, true
	}
	canGo := func(l *lazyRoute[R], idle time.Duration) bool { return l.get().Removed() || l.get().CanGo(idle) }
	evicted, ok := r.routes.Evict(canGo, func(l *lazyRoute[R]) { l.get().Release() })
	if !ok {
		return nil, false
	}
	evicted.get().CloseIdleConnections()
	return r.routes.Add(host, lazy, false)
}

// CloseIdleConnections closes those of every route.
func (r *Router[R]) CloseIdleConnections() {
	for _, lazy := range r.routes.Values() {
		lazy.get().CloseIdleConnections()
	}
}
