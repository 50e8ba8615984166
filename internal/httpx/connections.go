package httpx

import (
	"context"
	"hash/maphash"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// A connection is retired at a random age in this range, so that a busy client
	// follows a DNS change, and its connections do not all go at once.
	minLifetime, maxLifetime = 3 * time.Minute, 5 * time.Minute

	// A host that has answered no request for this long gets new connections. If it
	// is only slow, that costs a handshake, which is little beside such a wait.
	silentConnections = 5 * time.Second
	// Hung dials count against MaxConnsPerHost, and would block recovery. They are
	// canceled once a request finds no connection after they have had this long,
	// which is what net/http gives a handshake.
	silentDials = 10 * time.Second

	// net/http can only close the idle connections of all hosts together. While
	// other calls succeed, failing hosts may cause that once in this time.
	flushInterval = 10 * time.Second
)

// connections decides when the connections of one transport are replaced. It
// works from outside, so the transport and whatever wraps it stay as they are.
//
// It has two means, and neither cuts a call. A flush closes the idle connections.
// A busy one is retired by a request with Close set, which is the last that its
// connection takes. That request cannot choose a connection, but it usually gets
// the one that its host used last. If not, the old one shows up again later.
type connections struct {
	size int // how many connections there can be

	mu        sync.Mutex
	hosts     recent[string, *host]
	known     recent[connID, conn]
	flushedAt clock.Time
	working   bool // a call has succeeded since the last flush
}

type host struct {
	silentSince clock.Time // when the first unanswered request began, or Never
	renewals    int        // connections from before the latest renewal are old
	toRetire    int        // how many of the next requests are to carry Close
	multiplexed bool       // it last answered in HTTP/2
	// suspect is set if connections have been used since the latest renewal, unless
	// by a trial that succeeded. Without it, trials would keep throwing away a
	// connection whose handshake outlasted the trial before.
	suspect bool
	starved bool // its dials seem to hang
}

type conn struct {
	retireAt clock.Time
	renewals int // of its host, when it was first used
}

func newConnections(size int) *connections { return &connections{size: size} }

// use is one request's part in this. Its fields are guarded by the lock of conns.
type use struct {
	conns     *connections // nil if the request is not followed
	host      *host
	trace     httptrace.ClientTrace
	start     clock.Time
	trial     bool
	last      bool // the request carries Close
	connected bool
	old       bool // it is on a connection that should be retired when it ends
}

// begin fills in u, and reports whether to flush first, and whether to set Close.
func (c *connections) begin(u *use, hostname string, trial, mayRetire bool, now clock.Time) (flush, last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h, ok := c.hosts.get(hostname, c.size)
	if !ok {
		h = &host{silentSince: clock.Never}
		c.hosts.put(hostname, h, c.size)
	}
	h.silentSince = min(h.silentSince, now)
	if h.needsRenewal(trial, now) && (!c.working || now.Sub(c.flushedAt).Abs() >= flushInterval) {
		flush, c.flushedAt, c.working = true, now, false
		h.renew(now)
	}
	if last = h.toRetire > 0 && mayRetire; last {
		h.toRetire--
	}
	u.conns, u.host, u.start, u.trial, u.last = c, h, now, trial, last
	return flush, last
}

func (h *host) needsRenewal(trial bool, now clock.Time) bool {
	return h.starved || h.suspect && (trial || h.silentFor(silentConnections, now))
}

func (h *host) silentFor(d time.Duration, now clock.Time) bool { return h.silentSince <= now.Add(-d) }

func (h *host) renew(now clock.Time) {
	h.toRetire = 0
	if h.multiplexed && h.suspect {
		h.toRetire = 1 // the flush leaves a connection that has streams
	}
	h.renewals++
	h.silentSince, h.suspect, h.starved = now, false, false
}

func (u *use) traced(ctx context.Context) context.Context {
	u.trace.GotConn = u.gotConn
	return httptrace.WithClientTrace(ctx, &u.trace)
}

func (u *use) gotConn(info httptrace.GotConnInfo) {
	c, h, id := u.conns, u.host, idOf(info.Conn)
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.known.get(id, c.size)
	if !ok || !info.Reused {
		known = conn{u.start.Add(minLifetime + rand.N(maxLifetime-minLifetime)), h.renewals}
		c.known.put(id, known, c.size)
	}
	u.connected, h.suspect, h.starved = true, true, false
	u.old = !u.last && (u.start >= known.retireAt || known.renewals < h.renewals)
	if u.old && h.multiplexed {
		// The next request shares this connection, so there is no need to wait.
		h.toRetire, u.old = 1, false
	}
}

// answered ends a silence. resp is nil if the answer was an error, such as a refusal.
func (u *use) answered(resp *http.Response) {
	if u.conns == nil {
		return
	}
	u.conns.mu.Lock()
	defer u.conns.mu.Unlock()
	u.host.silentSince = clock.Never
	if resp != nil {
		u.host.multiplexed = resp.ProtoMajor == 2
	}
}

func (u *use) end(succeeded bool) {
	if u.conns == nil {
		return
	}
	u.conns.mu.Lock()
	defer u.conns.mu.Unlock()
	h := u.host
	if u.old {
		h.toRetire++
	}
	switch {
	case succeeded:
		u.conns.working, h.suspect = true, h.suspect && !u.trial
	case !u.connected: // so there was none to suspect, and its dial may yet serve the next request
		h.suspect, h.starved = false, h.silentFor(silentDials, u.start)
	}
}

// connID names a connection. Nothing tells us when one closes, so a pointer is
// kept as a number, which does not keep its buffers alive. If a new connection
// gets the same address, the worst result is that it is retired early.
type connID uint64

func idOf(c net.Conn) connID {
	switch v := reflect.ValueOf(c); {
	case v.Kind() == reflect.Pointer:
		return connID(v.Pointer())
	case v.Comparable(): // a custom dialer's connection need not be a pointer
		return connID(maphash.Comparable(seed, c))
	default:
		return 0
	}
}
