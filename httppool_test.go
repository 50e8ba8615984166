package bulkhead_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// httpWire watches the connections of a client, and can cut them off silently.
type httpWire struct {
	open  atomic.Int32
	epoch atomic.Int32 // connections from an earlier one deliver nothing
}

func (w *httpWire) wrap(own *http.Transport) http.RoundTripper {
	dial := own.DialContext
	own.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		w.open.Add(1)
		return &httpWireConn{Conn: conn, wire: w, epoch: w.epoch.Load()}, nil
	}
	return httpStub(own.RoundTrip) // like most wrappers, it hides CloseIdleConnections
}

type httpWireConn struct {
	net.Conn
	wire   *httpWire
	epoch  int32
	closed sync.Once
}

func (c *httpWireConn) Write(buf []byte) (int, error) {
	if c.epoch != c.wire.epoch.Load() {
		return len(buf), nil
	}
	return c.Conn.Write(buf)
}

func (c *httpWireConn) Close() error {
	c.closed.Do(func() { c.wire.open.Add(-1) })
	return c.Conn.Close()
}

func httpOwnTransport(b *bulkhead.Bulkhead) (transport *http.Transport) {
	bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: func(own *http.Transport) http.RoundTripper {
		transport = own
		return own
	}})
	return transport
}

func TestHTTPTransportIsSizedByTheLimit(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 20})
	own := httpOwnTransport(b)
	assert.Equal(t, 20, own.MaxConnsPerHost)
	assert.False(t, own.HTTP2.StrictMaxConcurrentRequests, "it stalls")
	assert.GreaterOrEqual(t, own.HTTP2.SendPingTimeout, 30*time.Second, "gRPC-style servers punish frequent pings")
	assert.Equal(t, reflect.ValueOf(http.ProxyFromEnvironment).Pointer(), reflect.ValueOf(own.Proxy).Pointer())

	require.NoError(t, b.SetLimit(0))
	assert.Equal(t, 1, httpOwnTransport(b).MaxConnsPerHost, "0 would be unlimited")
}

func TestHTTPBurstsReuseTheirConnections(t *testing.T) {
	for _, limit := range []int{20, 120} { // net/http keeps 2 a host by default, and 100 in all
		httpInMemory(t, func(t *testing.T, d httpDep) {
			client := d.Client(newBulkhead(t, bulkhead.Config{Limit: limit}))
			httpBurst(t, d, client, limit)
			synctest.Wait()
			first := d.Stats().Connections // on HTTP/2, as many as raced to dial
			for range 9 {
				httpBurst(t, d, client, limit)
			}
			assert.Equal(t, first, d.Stats().Connections)
			if d.protocol == bulkheadtest.HTTP1 {
				assert.Equal(t, limit, first)
			}
		})
	}
}

func TestHTTPPoolFollowsARaisedLimit(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2})
		client := d.Client(b)
		httpBurst(t, d, client, 2)
		require.NoError(t, b.SetLimit(10))
		httpBurst(t, d, client, 10)
	})
}

func TestHTTPLoweredLimitKeepsThePoolAndBoundsTheCalls(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10})
		client := d.Client(b)
		httpBurst(t, d, client, 10)
		before := d.Stats().Connections
		require.NoError(t, b.SetLimit(1))
		defer httpOpen(t.Context(), t, client, d.URL).Body.Close()
		rejection(t, httpError(client.Get(d.URL)))
		assert.Equal(t, before, d.Stats().Connections)
	})
}

func TestHTTPOutgrownPoolFinishesItsCallsAndCloses(t *testing.T) {
	var wire httpWire
	for name, wrap := range map[string]func(*http.Transport) http.RoundTripper{
		"wrapped":  wire.wrap,
		"replaced": func(own *http.Transport) http.RoundTripper { clone := own.Clone(); wire.wrap(clone); return clone },
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{})
				client := d.clientWith(b, bulkhead.ClientOptions{WrapTransport: wrap})
				raise := func(limit int) {
					require.NoError(t, b.SetLimit(limit))
					assert.Equal(t, "200 ok", httpText(client.Get(d.URL)))
				}
				open := func() int32 { synctest.Wait(); return wire.open.Load() }
				raise(1)
				raise(2)
				assert.EqualValues(t, 1, open(), "the old pool was idle")

				d.Stream(3, time.Second)
				running := httpOpen(t.Context(), t, client, d.URL)
				d.Recover()
				raise(3)
				assert.Equal(t, "200 ...", httpText(running, nil))
				assert.EqualValues(t, 1, open(), "the old pool was busy")

				client.CloseIdleConnections()
				assert.Zero(t, open())
			})
		})
	}
}

func TestHTTPDryRunLimitsNeitherCallsNorConnections(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, DryRun: true})
		httpBurst(t, d, d.Client(b), 6)
		assert.Equal(t, httpTally{Succeeded: 6}, httpTallyOf(b))
		assert.EqualValues(t, 4, b.Stats().WouldReject)
	})
}

func TestHTTPClientsShareNothingWithEachOtherOrTheDefaultTransport(t *testing.T) {
	defer func(original http.RoundTripper) { http.DefaultTransport = original }(http.DefaultTransport)
	http.DefaultTransport = httpStub(func(*http.Request) (*http.Response, error) { return nil, errBoom })
	httpOnSockets(t, func(t *testing.T, d httpDep) {
		for range 2 {
			resp, err := d.Client(newBulkhead(t, bulkhead.Config{})).Get(d.URL)
			require.Equal(t, "200 ok", httpText(resp, err))
			assert.EqualValues(t, d.protocol, resp.ProtoMajor)
		}
		assert.Equal(t, 2, d.Stats().Connections)
	})
}

func TestHTTPClientNeedsNoOptionsAndNoTimeout(t *testing.T) {
	server := bulkheadtest.NewServer(t, bulkheadtest.HTTP1)
	for _, opts := range []*bulkhead.ClientOptions{nil, {}, {WrapTransport: func(*http.Transport) http.RoundTripper { return nil }}} {
		b := newBulkhead(t, bulkhead.Config{Timeout: bulkhead.NoTimeout})
		assert.Equal(t, "200 ok", httpText(bulkhead.NewClient(b, opts).Get(server.URL)))
	}
}

// This test and the next end before the protocol is chosen, so they stand for both.
func TestHTTPHungHandshakeGivesUpItsPlaceWithItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		b := newBulkhead(t, bulkhead.Config{Timeout: time.Second})
		client := bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: func(own *http.Transport) http.RoundTripper {
			own.TLSClientConfig = &tls.Config{}
			own.DialContext = func(context.Context, string, string) (net.Conn, error) {
				dials.Add(1)
				client, mute := net.Pipe()
				go func() { _, _ = io.Copy(io.Discard, mute) }()
				return client, nil
			}
			return own
		}})
		for range 3 {
			assert.ErrorIs(t, httpError(client.Get("https://127.0.0.1:0")), context.DeadlineExceeded)
			synctest.Wait()
		}
		assert.EqualValues(t, 3, dials.Load())
		time.Sleep(time.Minute) // if that failed, lets the bubble end
	})
}

func TestHTTPHungDialEndsWithinTheTimeout(t *testing.T) {
	// A loopback dial cannot be made to hang on every system, but one that has no
	// time at all shows that the dialer's timeout is the bulkhead's.
	server := bulkheadtest.NewServer(t, bulkheadtest.HTTP1)
	own := httpOwnTransport(newBulkhead(t, bulkhead.Config{Timeout: time.Nanosecond}))
	_, err := own.DialContext(t.Context(), "tcp", server.URL[len("http://"):])
	var netErr net.Error
	require.ErrorAs(t, err, &netErr)
	assert.True(t, netErr.Timeout())
}

func TestHTTPSilentlyDeadConnectionIsReplaced(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		var wire httpWire
		client := d.clientWith(newBulkhead(t, bulkhead.Config{Timeout: time.Second}), bulkhead.ClientOptions{WrapTransport: wire.wrap})
		require.Equal(t, "200 ok", httpText(client.Get(d.URL)))
		synctest.Wait()
		wire.epoch.Add(1)
		failures := 0
		for failures < 250 && httpError(client.Get(d.URL)) != nil {
			failures++
		}
		assert.Positive(t, failures)
		assert.LessOrEqual(t, failures, 33, "a ping after 30 s, and 2 s for its answer")
	})
}
