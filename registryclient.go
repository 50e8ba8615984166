package bulkhead

import (
	"cmp"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead/internal/hosts"
	"github.com/bulkhead/bulkhead/internal/httpx"
)

const (
	// maxHostLength is that of the longest DNS name with a port.
	maxHostLength = 253 + len(":65535")
	// abandonedAfter is how long an unused host keeps its place while its circuit
	// waits for a trial. Only a call can close it, so dead hosts would fill every place.
	abandonedAfter = time.Hour
)

// NewClient returns a client that gives each host a bulkhead and a connection pool
// of its own, and is otherwise like the one from [NewClient]. opts may be nil.
//
// A host's bulkhead is made from template on first use, and added to the registry
// under a name such as "outbound/api.example.com": the template's, a slash, and the
// host in lower case, with its port unless that is the default. If the registry
// has a bulkhead of that name already, it is used as it is.
//
// There are 100 places for the bulkheads that the client makes. When all are taken,
// a new host replaces one that has had no request for ten minutes, has none running,
// is not at limit 0, and has a closed circuit. A circuit that waits for a trial
// holds its place for an hour. If no host can go, the new one shares a bulkhead
// that has the template's own name, and whose PerKey is [MaxLimit] unless the
// template sets it. That one is added at once, so the name must be free.
//
// A chain of redirects keeps the deadline of its first request across hosts.
func (r *Registry) NewClient(template Config, opts *ClientOptions) (*http.Client, error) {
	shared := template
	shared.PerKey = cmp.Or(template.PerKey, MaxLimit)
	b, err := r.New(shared)
	if err != nil {
		return nil, err
	}
	h := &hostRouter{registry: r, template: template.clone(), opts: *cmp.Or(opts, &ClientOptions{})}
	h.shared = newTransport(b, &h.opts, &h.memory)
	return &http.Client{Transport: h}, nil
}

// hostRouter hands each request to the transport of its host.
type hostRouter struct {
	registry *Registry
	template Config
	opts     ClientOptions
	memory   httpx.Memory // of redirects and retries, which may go from one host to another
	shared   *transport   // for hosts with no place
	routes   hosts.Table[*lazyRoute]
}

// route is the way to one host.
type route struct {
	member    *member
	transport *transport
	made      bool // by the router, which may therefore remove it
}

// lazyRoute holds a host's place while its route is made. That runs user code,
// so it cannot be done under the table's lock.
type lazyRoute struct{ get func() route }

func (h *hostRouter) RoundTrip(req *http.Request) (*http.Response, error) {
	return h.transportFor(httpx.HostKey(req.URL)).RoundTrip(req)
}

func (h *hostRouter) transportFor(host string) *transport {
	for {
		lazy, ok := h.routes.Use(host)
		if !ok {
			if lazy, ok = h.add(host); !ok {
				return h.shared
			}
		}
		r := lazy.get()
		if !r.member.removed.Load() {
			return r.transport
		}
		h.routes.Delete(host, lazy)
		r.transport.CloseIdleConnections()
	}
}

// add finds a place for host, if it can.
func (h *hostRouter) add(host string) (*lazyRoute, bool) {
	if host == "" || len(host) > maxHostLength {
		return nil, false
	}
	name := h.template.Name + "/" + host
	host = strings.TrimPrefix(name, h.template.Name+"/") // a copy, which does not keep the whole URL alive
	declared := h.registry.find(name)
	lazy := new(lazyRoute)
	lazy.get = sync.OnceValue(func() (r route) {
		defer func() {
			if r.transport == nil { // user code panicked, and the next request may try again
				h.release(r)
				h.routes.Delete(host, lazy)
			}
		}()
		if r.member = declared; declared == nil {
			cfg := h.template
			cfg.Name = name
			r.member, r.made, _ = h.registry.add(cfg) // NewClient checked the template, and a host key is valid UTF-8
		}
		r.transport = newTransport(r.member.b, &h.opts, &h.memory)
		return r
	})
	if added, ok := h.routes.Add(host, lazy, declared != nil); ok {
		return added, true
	}
	evicted, ok := h.routes.Evict(canEvict, func(l *lazyRoute) { h.release(l.get()) })
	if !ok {
		return nil, false
	}
	evicted.get().transport.CloseIdleConnections()
	return h.routes.Add(host, lazy, false)
}

func (h *hostRouter) release(r route) {
	if r.made {
		h.registry.remove(r.member)
	}
}

// canEvict reports whether an unused host has nothing that a new bulkhead would forget.
func canEvict(lazy *lazyRoute, idle time.Duration) bool {
	r := lazy.get()
	if r.member.removed.Load() {
		return true
	}
	s := r.member.b.Stats()
	settled := s.Circuit == CircuitClosed || s.Circuit == CircuitHalfOpen && idle >= abandonedAfter
	return settled && s.InFlight == 0 && s.Waiting == 0 && s.ConfiguredLimit > 0
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (h *hostRouter) CloseIdleConnections() {
	h.shared.CloseIdleConnections()
	for _, lazy := range h.routes.Values() {
		lazy.get().transport.CloseIdleConnections()
	}
}
