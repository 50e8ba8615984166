package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/hosts"
	"github.com/bulkhead/bulkhead/internal/httpx"
	"github.com/bulkhead/bulkhead/internal/waitq"
)

// ClientOptions adjusts [NewClient]. Every field may be nil.
type ClientOptions struct {
	// WrapTransport may adjust the client's own transport (TLS), wrap it (OAuth,
	// tracing, retries) or replace it. What it returns runs inside the slot.
	//
	// It is called again, with a new transport, only when the pool needs other
	// settings: when the limit reaches a new high, when DryRun changes, and for
	// the first gRPC request, since gRPC servers allow fewer pings.
	WrapTransport func(own *http.Transport) http.RoundTripper
	// IsFailure says which responses count against the dependency. They are
	// still returned whole. Nil means 429 and 5xx.
	IsFailure func(*http.Response) bool
	// Fallback answers a rejected request, for SDKs that own the call. It also
	// gets the errors that [Config.FallbackOn] accepts, where a failing response
	// is a [StatusError], and is closed first. It is never used for the later hops
	// of a redirect, for a rejected retry of a request that was sent, or for a
	// caller whose context has ended.
	//
	// It may read a rejected request's body until it returns. If it fails, the
	// caller's error matches both its error and the cause.
	Fallback func(*http.Request, error) (*http.Response, error)
}

// NewClient returns a client whose requests go through b, on a connection pool
// of its own that is sized by the limit. opts may be nil.
//
// A slot is held until the response body ends: at EOF, a read error, Close, or
// the end of the request's context. [Config.Timeout] covers redirects and the
// body, so leave the client's Timeout unset. All of this is in the client's
// Transport, which also works on its own in an SDK or a reverse proxy.
//
// The limit bounds this process's calls. A server that ignores cancellation goes
// on working on calls that have timed out, so it can have more in hand.
//
// From Go 1.27, closing an HTTP/1.1 body early makes net/http read on for up to
// 50 ms to save the connection. The slot is free by then, so with every
// connection busy the next call can wait that long for one.
func NewClient(b *Bulkhead, opts *ClientOptions) *http.Client {
	return &http.Client{Transport: newTransport(b, opts, new(httpx.Memory))}
}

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
	t := &hostTransport{registry: r, template: template.clone(), opts: *cmp.Or(opts, &ClientOptions{})}
	t.shared, t.router.Plan = newTransport(b, &t.opts, &t.memory), t.plan
	return &http.Client{Transport: t}, nil
}

// transport admits requests to one bulkhead, and sends them on one pool.
type transport struct {
	b      *Bulkhead
	opts   ClientOptions
	pool   *httpx.Pool
	memory *httpx.Memory
	hosts  httpx.Hosts
	spare  atomic.Pointer[exchange] // left unused by a rejection, so that the next one allocates none
}

// newTransport takes the memory that all the transports of one client share.
func newTransport(b *Bulkhead, opts *ClientOptions, memory *httpx.Memory) *transport {
	t := &transport{b: b, memory: memory}
	if opts != nil {
		t.opts = *opts
	}
	t.pool = httpx.NewPool(t.poolShape(), t.opts.WrapTransport)
	return t
}

func (t *transport) poolShape() httpx.Shape {
	s := t.b.settings.Load()
	return httpx.Shape{Size: s.Limit, Plain: s.DryRun}
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() { t.pool.CloseIdle() }

// RoundTrip admits a request, sends it, and turns to the fallback if need be.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	deadline, hop := t.memory.Redirects.Follow(req)
	x := t.spare.Load()
	if x == nil || !t.spare.CompareAndSwap(x, nil) {
		x = new(exchange)
	}
	p, err := t.acquire(req, x.roomForDetail(), hop, deadline)
	if err != nil {
		t.spare.Store(x)
		if req.Body != nil {
			defer req.Body.Close()
		}
		switch {
		case !errors.Is(err, ErrRejected):
			return nil, httpx.ContextError(req.Context())
		case hop && clock.Now() >= deadline:
			return nil, t.b.settings.Load().errTimeout
		case hop:
			return nil, sentError("request sent, but its redirect was not followed: " + err.Error())
		case t.memory.Retries.WasSent(httpx.AttemptOf(req)):
			return nil, sentError("request was sent, but its retry was not: " + err.Error())
		default:
			return t.fallBack(req, nil, err)
		}
	}

	resp, cause := x.send(p, req, sender{t.pool, t.poolShape(), t.memory, t.opts.IsFailure})
	if cause != nil && !hop && t.opts.Fallback != nil && req.Context().Err() == nil && fallsBackOn(p.config(), resp, cause) {
		return t.fallBack(req, resp, cause)
	}
	if resp != nil {
		return resp, nil
	}
	return nil, cause
}

// sentError stands in for a rejection when an earlier request of the same call
// was sent. That may have had its effect, so this must not match ErrRejected.
type sentError string

func (e sentError) Error() string { return string(e) }

// RetryableError is as for a [RejectedError].
func (sentError) RetryableError() bool { return false }

// acquire gets a permit for req. A hop is Urgent, since the first request of its
// chain has run already, and it may wait until the chain's deadline.
func (t *transport) acquire(req *http.Request, detail *callDetail, hop bool, deadline clock.Time) (*Permit, error) {
	c := t.b.newCall(req.Context(), new(call))
	if hop {
		c.Class, c.MaxWait, c.deadline = waitq.Urgent, c.settings.urgentWait(), deadline
		if deadline != clock.Never {
			c.MaxWait = max(deadline.Sub(clock.Now()), 1)
		}
	}
	c.follows, c.detail, detail.target = hop, detail, describe(req)
	if c.settings.PerKey > 0 {
		// If a client has one host, all its requests have one key, and PerKey would
		// become the limit of the calls that they are nested in.
		host := httpx.HostKey(req.URL)
		c.Key = cmp.Or(c.Key, host)
		c.bringsKey = t.hosts.Several(host) && c.Key != ""
	}
	return t.b.acquire(req.Context(), c)
}

// describe returns all that a log record may say about a request.
func describe(req *http.Request) target {
	if req.URL == nil {
		return target{}
	}
	return target{cmp.Or(req.Method, http.MethodGet), req.URL.Host}
}

// StatusError is the status code of a response that counts as a failure, for
// [Config.FallbackOn] and [ClientOptions.Fallback]. The client's caller gets the
// response itself, unless a fallback took it and then failed.
//
// Your own function may return one too. A 4xx other than 429 then says that the
// dependency worked and declined, and the call counts as a success.
type StatusError int

// Error returns a text such as "HTTP status 503".
func (e StatusError) Error() string { return "HTTP status " + strconv.Itoa(int(e)) }

// fallsBackOn asks Config.FallbackOn, and frees the slot if that panics.
func fallsBackOn(s *settings, resp *http.Response, cause error) bool {
	defer func() { discard(resp) }()
	ok := s.fallsBackOn(cause)
	resp = nil
	return ok
}

func (t *transport) fallBack(req *http.Request, replaced *http.Response, cause error) (*http.Response, error) {
	if t.opts.Fallback == nil {
		return nil, cause
	}
	resp, err := fallBack(req.Context(), t.b, replaced, cause, []Fallback[*http.Response]{
		func(context.Context, error) (*http.Response, error) { return t.opts.Fallback(req, cause) },
	})
	switch {
	case err != nil:
		discard(resp)
		return nil, err
	case resp == nil:
		return nil, errors.Join(cause, errors.New("ClientOptions.Fallback returned neither a response nor an error"))
	default:
		return httpx.Complete(resp, req), nil
	}
}

// hostTransport hands each request to the transport of its host.
type hostTransport struct {
	registry *Registry
	template Config
	opts     ClientOptions
	memory   httpx.Memory // of redirects and retries, which may go from one host to another
	shared   *transport   // for hosts with no place
	router   hosts.Router[*route]
}

func (t *hostTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if r, ok := t.router.Find(httpx.HostKey(req.URL)); ok {
		return r.RoundTrip(req)
	}
	return t.shared.RoundTrip(req)
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *hostTransport) CloseIdleConnections() {
	t.shared.CloseIdleConnections()
	t.router.CloseIdleConnections()
}

// plan uses the bulkhead that was declared for host, or else has one made from the template.
func (t *hostTransport) plan(host string) (create func() *route, declared bool) {
	name := t.template.Name + "/" + host
	found := t.registry.find(name)
	return func() *route {
		r := &route{registry: t.registry, member: found}
		if found == nil {
			cfg := t.template
			cfg.Name = name
			r.member, r.made, _ = t.registry.add(cfg) // NewClient checked the template, and a host key is valid UTF-8
		}
		defer func() {
			if r.transport == nil { // WrapTransport panicked
				r.Release()
			}
		}()
		r.transport = newTransport(r.member.b, &t.opts, &t.memory)
		return r
	}, found != nil
}

// route is the transport of one host, and its place in the registry.
type route struct {
	*transport
	registry *Registry
	member   *member
	made     bool // by the client, which may therefore remove it
}

// abandonedAfter is how long an unused host keeps its place while its circuit
// waits for a trial. Only a call can close it, so dead hosts would fill every place.
const abandonedAfter = time.Hour

func (r *route) Removed() bool { return r.member.removed.Load() }

func (r *route) CanGo(idle time.Duration) bool {
	s := r.member.b.Stats()
	settled := s.Circuit == CircuitClosed || s.Circuit == CircuitHalfOpen && idle >= abandonedAfter
	return settled && s.InFlight == 0 && s.Waiting == 0 && s.ConfiguredLimit > 0
}

func (r *route) Release() {
	if r.made {
		r.registry.remove(r.member)
	}
}
