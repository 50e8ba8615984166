package httpx_test

import (
	"net/http"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/httpx"
)

// spying returns a client that reaches no network, and the transports that it has made.
func spying(shape httpx.Shape) (*client, *[]*http.Transport) {
	var made []*http.Transport
	return newClient(shape, func(own *http.Transport) http.RoundTripper {
		made = append(made, own)
		return stub(func(*http.Request) (*http.Response, error) { return &http.Response{Body: http.NoBody}, nil })
	}), &made
}

func TestTransportIsReplacedOnlyWhenItsShapeMustChange(t *testing.T) {
	c, made := spying(httpx.Shape{})
	for _, shape := range []httpx.Shape{{Size: 1}, {Size: 20}, {Size: 5}, {Size: 5, Plain: true}, {Size: 5, Plain: true}, {Size: 5}} {
		c.shape = shape
		require.NoError(t, c.get(anyHost))
	}
	var limits []int
	for _, own := range *made {
		limits = append(limits, own.MaxConnsPerHost)
		assert.False(t, own.HTTP2.StrictMaxConcurrentRequests, "it stalls")
		assert.Equal(t, reflect.ValueOf(http.ProxyFromEnvironment).Pointer(), reflect.ValueOf(own.Proxy).Pointer())
	}
	assert.Equal(t, []int{1, 20, 0, 20}, limits)
}

func TestPlainPoolIsNoStricterThanTheDefaultTransport(t *testing.T) {
	_, made := spying(httpx.Shape{Size: 1, Plain: true})
	settings := func(own *http.Transport) []any {
		return []any{
			own.MaxConnsPerHost, max(own.MaxIdleConnsPerHost, http.DefaultMaxIdleConnsPerHost), own.MaxIdleConns, own.IdleConnTimeout,
			own.TLSHandshakeTimeout, own.ResponseHeaderTimeout, own.ExpectContinueTimeout, own.ForceAttemptHTTP2,
		}
	}
	assert.Equal(t, settings(http.DefaultTransport.(*http.Transport)), settings((*made)[0]))
	assert.Zero(t, (*made)[0].HTTP2.SendPingTimeout)

	synctest.Test(t, func(t *testing.T) {
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		c := newClient(httpx.Shape{Size: 1, Plain: true}, networkTo(server).wrap)
		c.offer(anyHost, time.Minute, time.Hour)
		require.NoError(t, c.trial(anyHost))
		assert.Equal(t, 1, server.Stats().Connections)
	})
}

func TestPingsAreRareFromTheFirstGRPCRequestOn(t *testing.T) {
	c, made := spying(httpx.Shape{Size: 1})
	for _, contentType := range []string{"application/json", "application/grpc+proto", "application/json", "application/grpc"} {
		req := request(http.MethodPost, anyHost, nil)
		req.Header.Set("Content-Type", contentType)
		_, err := c.do(req, false)
		require.NoError(t, err)
	}
	require.Len(t, *made, 2)
	assert.Equal(t, 30*time.Second, (*made)[0].HTTP2.SendPingTimeout)
	assert.Greater(t, (*made)[1].HTTP2.SendPingTimeout, 5*time.Minute, "grpc-go's default MinTime")
}

func TestPingEndsACallOnADeadHTTP2Connection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, start := networkTo(bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP2)), time.Now()
		c := newClient(httpx.Shape{Size: 1}, n.wrap)
		require.NoError(t, c.get(anyHost))
		synctest.Wait()
		n.epoch.Add(1)
		require.Error(t, c.get(anyHost))
		assert.Equal(t, 45*time.Second, time.Since(start))
		assert.NoError(t, c.get(anyHost))
	})
}

// burst has n calls at the server at once.
func burst(t *testing.T, c *client, server *bulkheadtest.Server, n int) {
	release := server.Hang()
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { assert.NoError(t, c.get(anyHost)) })
	}
	server.AwaitInFlight(n)
	release()
	wg.Wait()
	synctest.Wait()
}

func TestBurstsReuseTheirConnections(t *testing.T) {
	for _, size := range []int{20, 120} { // net/http keeps 2 a host by default, and 100 in all
		inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
			server := bulkheadtest.NewMemoryServer(t, p)
			c := newClient(httpx.Shape{Size: size}, networkTo(server).wrap)
			burst(t, c, server, size)
			first := server.Stats().Connections // on HTTP/2, as many as raced to dial
			for range 3 {
				burst(t, c, server, size)
			}
			assert.Equal(t, first, server.Stats().Connections)
		})
	}
}

func TestOutgrownTransportFinishesItsCallsAndCloses(t *testing.T) {
	for _, replaced := range []bool{false, true} {
		inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
			server := bulkheadtest.NewMemoryServer(t, p)
			n := networkTo(server)
			c := newClient(httpx.Shape{Size: 1}, func(own *http.Transport) http.RoundTripper {
				if !replaced {
					return n.wrap(own)
				}
				other := new(http.Transport)
				n.wrap(other)
				return other
			})
			getAt := func(size int) {
				assert.NoError(t, (&client{pool: c.pool, shape: httpx.Shape{Size: size}}).get(anyHost))
			}
			open := func() int32 { synctest.Wait(); return n.open.Load() }
			getAt(1)
			synctest.Wait()
			getAt(2)
			assert.EqualValues(t, 1, open(), "the old transport was idle")

			server.Stream(3, time.Second)
			go getAt(2)
			synctest.Wait()
			server.Recover()
			getAt(3)
			assert.EqualValues(t, 2, open())
			time.Sleep(time.Minute)
			assert.EqualValues(t, 1, open(), "the old transport was busy")

			c.pool.CloseIdle()
			assert.Zero(t, open())
		})
	}
}
