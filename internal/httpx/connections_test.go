package httpx_test

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/httpx"
)

func unevenLatency(_ http.ResponseWriter, _ *http.Request) {
	time.Sleep(time.Millisecond + rand.N(4*time.Second))
}

func TestBusyClientFollowsItsNameWithOneWrapperAndFewHandshakes(t *testing.T) {
	for name, inner := range map[string]func(*http.Transport) *http.Transport{
		"wrapped": func(own *http.Transport) *http.Transport { return own },
		"hidden":  func(*http.Transport) *http.Transport { return &http.Transport{MaxIdleConnsPerHost: 20} },
	} {
		inMemory(t, name, func(t *testing.T, p bulkheadtest.Protocol) {
			old, fresh := bulkheadtest.NewMemoryServer(t, p), bulkheadtest.NewMemoryServer(t, p)
			old.Handle(unevenLatency)
			fresh.Handle(unevenLatency)
			n, wraps := networkTo(old), 0
			c := newClient(httpx.Shape{Size: 20}, func(own *http.Transport) http.RoundTripper { wraps++; return n.wrap(inner(own)) })
			offer := func(d time.Duration) {
				failed, _ := c.offer(anyHost, 400*time.Millisecond, d)
				assert.Zero(t, failed)
			}
			offer(10 * time.Second)
			n.point(fresh)
			offer(8 * time.Minute)
			before := old.Stats().Requests
			offer(time.Minute)
			assert.Equal(t, before, old.Stats().Requests)
			assert.Equal(t, 1, wraps)
			assert.Less(t, fresh.Stats().Connections, 100, "for 1,350 requests")
		})
	}
}

func TestRetirementCutsNoStreamAndLeavesNothingOpen(t *testing.T) {
	inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
		server := bulkheadtest.NewMemoryServer(t, p)
		n := networkTo(server)
		c := newClient(httpx.Shape{Size: 2}, n.wrap)
		server.Stream(20, time.Minute)
		var wg sync.WaitGroup
		wg.Go(func() { assert.NoError(t, c.get(anyHost)) })
		synctest.Wait()
		server.Recover()
		failed, _ := c.offer(anyHost, 10*time.Second, 22*time.Minute)
		wg.Wait()
		assert.Zero(t, failed)
		assert.GreaterOrEqual(t, server.Stats().Connections, 4)
		assert.LessOrEqual(t, n.open.Load(), int32(2))
	})
}

func TestClientOfNothingButLongStreamsFollowsItsName(t *testing.T) {
	inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
		old, fresh := bulkheadtest.NewMemoryServer(t, p), bulkheadtest.NewMemoryServer(t, p)
		old.Stream(30, time.Minute)
		fresh.Stream(30, time.Minute)
		n := networkTo(old)
		time.AfterFunc(time.Second, func() { n.point(fresh) })
		failed, _ := newClient(httpx.Shape{Size: 20}, n.wrap).offer(anyHost, time.Minute, 20*time.Minute)
		assert.Zero(t, failed)
		assert.LessOrEqual(t, old.Stats().Requests, 7)
	})
}

func TestConnectionThatWasBusyDuringATrialIsRetiredAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		n := networkTo(old)
		c := newClient(httpx.Shape{Size: 2}, n.wrap)
		old.Stream(2, time.Second)
		go func() { assert.NoError(t, c.get(anyHost)) }()
		synctest.Wait()
		old.Recover()
		n.point(bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1))
		require.NoError(t, c.trial(anyHost))
		time.Sleep(3 * time.Second)
		c.offer(anyHost, time.Second, 20*time.Second)
		assert.Equal(t, 3, old.Stats().Requests, "the stream, the request that finds it old, and the one that carries Close")
	})
}

func TestUpgradeNeverCarriesClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		server.Handle(func(_ http.ResponseWriter, r *http.Request) { assert.False(t, r.Close) })
		c, req := newClient(httpx.Shape{Size: 1}, networkTo(server).wrap), request(http.MethodGet, anyHost, nil)
		req.Header.Set("Upgrade", "websocket")
		for range 10 {
			_, err := c.do(req, false)
			require.NoError(t, err)
			time.Sleep(time.Minute)
		}
	})
}

// The clock jumps, so that connections are retired all the time.
func TestRetirementCutsNoUploadThatCannotBeRepeated(t *testing.T) {
	for _, p := range protocols {
		server := bulkheadtest.NewServer(t, p)
		server.Handle(func(_ http.ResponseWriter, r *http.Request) {
			text, _ := io.ReadAll(r.Body)
			assert.Equal(t, "order", string(text))
		})
		c := newClient(httpx.Shape{Size: 16}, server.WrapTransport)
		c.ahead.Store(1)
		var wg sync.WaitGroup
		for range 16 {
			wg.Go(func() {
				for range 40 {
					c.ahead.Add(int64(4 * time.Second))
					_, err := c.do(request(http.MethodPost, server.URL, &source{Reader: strings.NewReader("order")}), false)
					assert.NoError(t, err)
				}
			})
		}
		wg.Wait()
		c.pool.CloseIdle()
		assert.Equal(t, 16*40, server.Stats().Requests)
	}
}

func TestServiceIsBackSoonAfterEveryConnectionDiesSilently(t *testing.T) {
	for _, tc := range []struct{ timeout, interval time.Duration }{
		{time.Second, 100 * time.Millisecond}, {3 * time.Second, 4 * time.Second}, {10 * time.Second, time.Second}, {time.Minute, time.Second},
	} {
		inMemory(t, fmt.Sprint(tc), func(t *testing.T, p bulkheadtest.Protocol) {
			server := bulkheadtest.NewMemoryServer(t, p)
			n := networkTo(server)
			c := newClient(httpx.Shape{Size: 80}, n.wrap)
			require.NoError(t, c.get(anyHost))
			burst(t, c, server, 80)
			n.epoch.Add(1)
			c.timeout = tc.timeout
			failed, last := c.offer(anyHost, tc.interval, 30*time.Second)
			assert.Positive(t, failed)
			assert.Less(t, last, 6*time.Second)
		})
	}
}

func TestServiceIsBackWithin15SecondsOfASilentFailoverWithABreakerToo(t *testing.T) {
	for _, interval := range []time.Duration{20 * time.Millisecond, 200 * time.Millisecond, 2 * time.Second} {
		inMemory(t, interval.String(), func(t *testing.T, p bulkheadtest.Protocol) {
			server := bulkheadtest.NewMemoryServer(t, p)
			n := networkTo(server)
			guarded := bulkhead.NewClient(bulkhead.MustNew(bulkhead.Config{
				Name: "dep", Limit: 20, Timeout: 3 * time.Second, Breaker: &bulkhead.BreakerConfig{}, Logger: slog.New(slog.DiscardHandler),
			}), &bulkhead.ClientOptions{WrapTransport: n.wrap})
			c := newClient(httpx.Shape{Plain: true}, func(*http.Transport) http.RoundTripper { return guarded.Transport })
			burst(t, c, server, 20)
			n.epoch.Add(1)
			failed, last := c.offer(anyHost, interval, 30*time.Second)
			assert.Positive(t, failed)
			assert.Less(t, last, 15*time.Second)
		})
	}
}

func TestTrialUsesAFreshConnection(t *testing.T) {
	inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
		old := bulkheadtest.NewMemoryServer(t, p)
		n := networkTo(old)
		c := newClient(httpx.Shape{Size: 10}, n.wrap)
		burst(t, c, old, 10)
		old.Fail(http.StatusServiceUnavailable)
		require.Error(t, c.trial(anyHost))
		synctest.Wait()
		n.point(bulkheadtest.NewMemoryServer(t, p))
		assert.NoError(t, c.trial(anyHost))
	})
}

func TestTrialsKeepAConnectionThatTookLongerThanACallToSetUp(t *testing.T) {
	inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
		n := networkTo(bulkheadtest.NewMemoryServer(t, p))
		c := newClient(httpx.Shape{Size: 1}, n.wrap)
		require.NoError(t, c.get(anyHost))
		c.timeout = time.Second
		n.dialTime.Store(int64(8 * time.Second))
		var worked []bool
		for range 5 {
			time.Sleep(5 * time.Second)
			worked = append(worked, c.trial(anyHost) == nil)
		}
		assert.Equal(t, []bool{false, false, true, true, true}, worked)
	})
}

func TestSlowDialServesTheNextRequestHoweverLateThatComes(t *testing.T) {
	inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
		n := networkTo(bulkheadtest.NewMemoryServer(t, p))
		c := newClient(httpx.Shape{Size: 1}, n.wrap)
		require.NoError(t, c.get(anyHost))
		time.Sleep(time.Hour)
		c.timeout = time.Second
		n.dialTime.Store(int64(2 * time.Second))
		require.Error(t, c.get(anyHost))
		time.Sleep(time.Minute)
		assert.NoError(t, c.get(anyHost))
	})
}

func TestFailingHostsRarelyCostAWorkingOneItsConnections(t *testing.T) {
	inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
		server, conns := bulkheadtest.NewMemoryServer(t, p), map[any]bool{}
		server.Handle(func(w http.ResponseWriter, r *http.Request) {
			if r.Host != "good.test" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		n := networkTo(server)
		c := newClient(httpx.Shape{Size: 10}, n.wrap)
		for range 60 {
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conns[info.Conn] = true }})
			_, err := c.do(request(http.MethodGet, "http://good.test", nil).WithContext(ctx), false)
			require.NoError(t, err)
			require.Error(t, c.trial("http://bad.test"))
			time.Sleep(time.Second)
		}
		assert.InDelta(t, 7, len(conns), 1)
	})
}
