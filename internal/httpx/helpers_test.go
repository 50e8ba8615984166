package httpx_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/httpx"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	errBoom   = errors.New("boom")
	protocols = []bulkheadtest.Protocol{bulkheadtest.HTTP1, bulkheadtest.HTTP2}
)

// inMemory runs test on both protocols, in virtual time.
func inMemory(t *testing.T, name string, test func(*testing.T, bulkheadtest.Protocol)) {
	for _, p := range protocols {
		t.Run(name+" "+p.String(), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, p) }) })
	}
}

type stub func(*http.Request) (*http.Response, error)

func (f stub) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// stopwatch adds up its intervals, which must not overlap.
type stopwatch struct{ total atomic.Int64 }

func (s *stopwatch) Start()     { s.total.Add(-int64(clock.Now())) }
func (s *stopwatch) Stop()      { s.total.Add(int64(clock.Now())) }
func (s *stopwatch) Streaming() {}

func (s *stopwatch) elapsed() time.Duration { return time.Duration(s.total.Load()) }

// client is the least that drives a pool.
type client struct {
	pool    *httpx.Pool
	shape   httpx.Shape
	timeout time.Duration // zero means an hour
	ahead   atomic.Int64  // how far the pool's clock is ahead of the real one
}

func newClient(shape httpx.Shape, wrap func(*http.Transport) http.RoundTripper) *client {
	return &client{pool: httpx.NewPool(shape, wrap), shape: shape}
}

// do reads the whole response. A status from 500 up is an error.
func (c *client) do(req *http.Request, trial bool) (_ *httpx.Upload, err error) {
	ctx, cancel := context.WithTimeout(req.Context(), cmp.Or(c.timeout, time.Hour))
	defer cancel()
	var trip httpx.Trip
	defer func() { trip.End(err == nil) }()
	sent := trip.Begin(ctx, c.pool, c.shape, req, trial, clock.Now().Add(time.Duration(c.ahead.Load())))
	upload := httpx.WatchUpload(sent, new(stopwatch), false)
	resp, err := trip.Send(upload)
	if err != nil {
		return upload, err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); err == nil && resp.StatusCode >= 500 {
		err = errors.New(resp.Status)
	}
	return upload, err
}

func (c *client) get(url string) error {
	_, err := c.do(request(http.MethodGet, url, nil), false)
	return err
}

func (c *client) trial(url string) error {
	_, err := c.do(request(http.MethodGet, url, nil), true)
	return err
}

// offer starts a request at each interval for d. It returns how many failed, and
// when the last of those began.
func (c *client) offer(url string, interval, d time.Duration) (failed int, last time.Duration) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for at := time.Duration(0); at < d; at += interval {
		wg.Go(func() {
			if c.get(url) != nil {
				mu.Lock()
				defer mu.Unlock()
				failed, last = failed+1, max(last, at)
			}
		})
		time.Sleep(interval)
	}
	wg.Wait()
	return failed, last
}

func request(method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequest(method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}

// anyHost is for clients that dial through a network, and so reach no socket.
const anyHost = "http://127.0.0.1:0"

// network connects a client to memory servers. It counts the open connections,
// and can move the name, slow the dials, and cut connections off silently.
type network struct {
	target   atomic.Pointer[http.Transport] // only for its dialer
	dialTime atomic.Int64
	open     atomic.Int32
	epoch    atomic.Int32 // connections from an earlier one deliver nothing
}

func networkTo(s *bulkheadtest.Server) *network {
	n := new(network)
	n.point(s)
	return n
}

func (n *network) point(s *bulkheadtest.Server) {
	to := new(http.Transport)
	s.WrapTransport(to)
	n.target.Store(to)
}

// wrap copies each request and hides CloseIdleConnections, as most wrappers do.
func (n *network) wrap(own *http.Transport) http.RoundTripper {
	own.Proxy, own.Protocols = nil, n.target.Load().Protocols
	own.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if d := time.Duration(n.dialTime.Load()); d > 0 {
			timer := time.NewTimer(d)
			defer timer.Stop()
			select {
			case <-timer.C:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		conn, err := n.target.Load().DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		n.open.Add(1)
		return &wire{Conn: conn, network: n, epoch: n.epoch.Load()}, nil
	}
	return stub(func(req *http.Request) (*http.Response, error) { return own.RoundTrip(req.Clone(req.Context())) })
}

type wire struct {
	net.Conn
	network *network
	epoch   int32
	closed  sync.Once
}

func (w *wire) Write(buf []byte) (int, error) {
	if w.epoch != w.network.epoch.Load() {
		return len(buf), nil
	}
	return w.Conn.Write(buf)
}

func (w *wire) Close() error {
	w.closed.Do(func() { w.network.open.Add(-1) })
	return w.Conn.Close()
}
