package bulkhead_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"slices"
	"strings"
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

var distinctHosts = flag.Int("hosts", 10_000, "how many distinct hosts a registry's client is given")

// hostsClient is a registry's client over a stub, which answers /fail with 500.
type hostsClient struct {
	*http.Client
	bulkhead.Registry
	t           *testing.T
	made, swept atomic.Int32 // pools, and calls that closed their idle connections
}

func newHostsClient(t *testing.T, template bulkhead.Config) *hostsClient {
	c := &hostsClient{t: t}
	var err error
	c.Client, err = c.NewClient(template, &bulkhead.ClientOptions{WrapTransport: func(*http.Transport) http.RoundTripper {
		c.made.Add(1)
		return hostsStub{&c.swept}
	}})
	require.NoError(t, err)
	return c
}

type hostsStub struct{ swept *atomic.Int32 }

func (s hostsStub) CloseIdleConnections() { s.swept.Add(1) }

func (hostsStub) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := httpOK("ok")
	if req.URL.Path == "/fail" {
		resp.StatusCode = http.StatusInternalServerError
	}
	return resp, nil
}

func (c *hostsClient) visit(host string) error { return httpError(c.Client.Get("http://" + host)) }

func (c *hostsClient) of(host string) *bulkhead.Bulkhead { return c.Registry.Get("out/" + host) }

// fill takes n places, with the hosts h0, h1 and so on.
func (c *hostsClient) fill(n int) {
	for i := range n {
		require.NoError(c.t, c.visit(fmt.Sprint("h", i)))
	}
}

func TestEachHostGetsABulkheadAndAPoolOfItsOwn(t *testing.T) {
	c := newHostsClient(t, declaration("out"))
	var wg sync.WaitGroup
	for _, u := range []string{"http://a.test", "http://A.Test:80/x", "https://user:pw@a.test.:443", "http://a.test:8080", "http://[::1]:8080"} {
		wg.Go(func() { assert.NoError(t, httpError(c.Client.Get(u))) })
	}
	wg.Wait()
	assert.Equal(t, []string{"out", "out/[::1]:8080", "out/a.test", "out/a.test:8080"}, namesIn(&c.Registry))
	assert.Equal(t, declaration("out/a.test"), c.of("a.test").Config())
	assert.EqualValues(t, 3, c.of("a.test").Stats().Succeeded)
	assert.EqualValues(t, 4, c.made.Load())
	c.CloseIdleConnections()
	assert.EqualValues(t, 4, c.swept.Load())

	defer release(hold(t, c.of("a.test"), 10))
	assert.ErrorContains(t, c.visit("a.test"), "bulkhead out/a.test: at capacity (10/10)")
	assert.NoError(t, c.visit("a.test:8080"))
}

func TestTheTemplateMustBeValidAndItsNameFree(t *testing.T) {
	c := newHostsClient(t, declaration("out"))
	_, err := c.NewClient(declaration("out"), nil)
	assert.ErrorContains(t, err, "already has a bulkhead of this name")
	_, err = c.NewClient(bulkhead.Config{Name: "other", Limit: 1}, nil)
	assert.ErrorContains(t, err, "Config.Timeout")
}

func TestADeclaredHostIsUsedAsItIsAndNeedsNoPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newHostsClient(t, declaration("out"))
		early, late := c.MustNew(declaration("out/early")), c.MustNew(declaration("out/late"))
		require.NoError(t, c.visit("early"))
		time.Sleep(time.Second)
		c.fill(100)
		require.NoError(t, c.visit("late"))
		assert.EqualValues(t, 1, early.Stats().Succeeded)
		assert.EqualValues(t, 1, late.Stats().Succeeded)

		time.Sleep(time.Hour)
		require.NoError(t, c.visit("new"))
		assert.Same(t, early, c.of("early"))
		assert.Len(t, namesIn(&c.Registry), 103)
	})
}

func TestTheClientFollowsARemovedHost(t *testing.T) {
	c := newHostsClient(t, declaration("out"))
	for range 150 { // more than the places, so each must have been given back
		require.NoError(t, c.visit("a"))
		require.EqualValues(t, 1, c.of("a").Stats().Succeeded)
		c.Remove("out/a")
	}
	require.NoError(t, c.MustNew(declaration("out/a")).SetLimit(0))
	assert.ErrorIs(t, c.visit("a"), bulkhead.ErrRejected)
}

func TestANewHostReplacesOnlyOneWithNothingToLose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		template := declaration("out")
		template.Timeout, template.Breaker = bulkhead.NoTimeout, &bulkhead.BreakerConfig{MinCalls: 1}
		c := newHostsClient(t, template)
		c.fill(100)
		defer httpOpen(t.Context(), t, c.Client, "http://h0").Body.Close()
		c.of("h1").ForceCircuitOpen()
		require.NoError(t, c.of("h2").SetLimit(0))
		for range 100 {
			_ = c.visit("h3/fail") // the later ones are rejected
		}
		require.Equal(t, bulkhead.CircuitOpen, c.of("h3").Stats().Circuit)
		useTheOthersAfter := func(d time.Duration) {
			time.Sleep(d)
			for i := 5; i < 100; i++ {
				require.NoError(t, c.visit(fmt.Sprint("h", i)))
			}
		}
		hasPlace := func(host string) bool {
			require.NoError(t, c.visit(host))
			return c.of(host) != nil
		}

		useTheOthersAfter(10*time.Minute - time.Second)
		assert.False(t, hasPlace("new"))
		shared := c.Registry.Get("out")
		assert.EqualValues(t, 1, shared.Stats().Succeeded)
		assert.Equal(t, bulkhead.MaxLimit, shared.Config().PerKey)

		time.Sleep(time.Second)
		swept := c.swept.Load()
		assert.True(t, hasPlace("new"))
		assert.Nil(t, c.of("h4"))
		assert.Equal(t, swept+1, c.swept.Load(), "its connections are closed")
		assert.False(t, hasPlace("newer"))

		useTheOthersAfter(50 * time.Minute)
		assert.True(t, hasPlace("new"))
		assert.True(t, hasPlace("newer"))
		assert.Nil(t, c.of("h3"), "a dead host does not keep its place for ever")
		assert.False(t, hasPlace("newest"))
	})
}

func TestAnyNumberOfHostsTakesBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		template := declaration("out")
		template.Breaker = &bulkhead.BreakerConfig{}
		c := newHostsClient(t, template)
		heapAfter := func(from, to int) int64 {
			for i := from; i < to; i++ {
				if i%500 == 0 {
					time.Sleep(11 * time.Minute)
				}
				require.NoError(t, c.visit(fmt.Sprint("host-", i)))
			}
			require.Len(t, namesIn(&c.Registry), 101)
			var m runtime.MemStats
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		before := heapAfter(0, 1000)
		growth := heapAfter(1000, *distinctHosts) - before
		t.Logf("%d hosts: the heap grew by %d bytes", *distinctHosts, growth)
		assert.Less(t, growth, int64(256<<10))
		runtime.KeepAlive(c)
	})
}

func TestAMalformedHostMakesAValidNameOrNone(t *testing.T) {
	c := newHostsClient(t, declaration("out"))
	for _, host := range []string{"", strings.Repeat("a", 260), "a\xff"} {
		_ = httpError(c.Transport.RoundTrip(&http.Request{URL: &url.URL{Scheme: "http", Host: host}, Header: http.Header{}}))
	}
	assert.Equal(t, []string{"out", "out/a\ufffd"}, namesIn(&c.Registry))
}

func TestAPanicWhileAHostIsSetUpLeavesNothingBehind(t *testing.T) {
	var r bulkhead.Registry
	broken := false
	client, err := r.NewClient(declaration("out"), &bulkhead.ClientOptions{WrapTransport: func(*http.Transport) http.RoundTripper {
		if broken {
			panic("no certificate")
		}
		return hostsStub{}
	}})
	require.NoError(t, err)
	broken = true
	assert.PanicsWithValue(t, "no certificate", func() { _ = httpError(client.Get("http://a")) })
	assert.Equal(t, []string{"out"}, namesIn(&r))
	broken = false
	assert.Equal(t, "200 ok", httpText(client.Get("http://a")))
}

func TestRedirectsAcrossHostsKeepOneDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		server.Handle(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(400 * time.Millisecond):
				http.Redirect(w, r, "http://x"+r.Host, http.StatusFound)
			case <-r.Context().Done():
			}
		})
		var r bulkhead.Registry
		client, err := r.NewClient(declaration("out"), &bulkhead.ClientOptions{WrapTransport: server.WrapTransport})
		require.NoError(t, err)
		start := time.Now()
		assert.ErrorIs(t, httpError(client.Get("http://x")), context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		assert.Equal(t, []string{"out", "out/x", "out/xx", "out/xxx"}, namesIn(&r))
	})
}

// The template has every policy on, and the traffic would set off each of them.
func TestInDryRunTheClientBehavesAsASharedPool(t *testing.T) {
	play := func(connect func(*bulkheadtest.Server) *http.Client) (answers []string) {
		synctest.Test(t, func(t *testing.T) {
			server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
			server.Handle(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				time.Sleep(time.Second)
				switch r.URL.Path {
				case "/fail":
					w.WriteHeader(http.StatusServiceUnavailable)
				case "/moved":
					http.Redirect(w, r, "http://busy/fail", http.StatusTemporaryRedirect)
				}
				fmt.Fprint(w, r.Host, r.Header, r.Close, string(body))
			})
			client := connect(server)
			defer client.CloseIdleConnections()
			answers = make([]string, 450)
			var wg sync.WaitGroup
			for i := range answers {
				u := []string{"http://busy/fail", "http://old/moved", fmt.Sprint("http://h", i)}[i%3]
				time.Sleep(10 * time.Millisecond)
				wg.Go(func() {
					start := time.Now()
					answers[i] = fmt.Sprint(httpText(client.Post(u, "text/plain", strings.NewReader("hello"))), time.Since(start))
				})
			}
			wg.Wait()
		})
		return answers
	}
	want := play(func(s *bulkheadtest.Server) *http.Client {
		return &http.Client{Transport: s.WrapTransport(&http.Transport{})}
	})
	for _, dryRun := range []bool{true, false} {
		got := play(func(s *bulkheadtest.Server) *http.Client {
			cfg := declaration("out")
			cfg.Limit, cfg.Timeout, cfg.MaxWait, cfg.DryRun = 2, time.Minute, time.Second, dryRun
			cfg.Breaker, cfg.Adaptive = &bulkhead.BreakerConfig{}, &bulkhead.AdaptiveConfig{}
			client, err := new(bulkhead.Registry).NewClient(cfg, &bulkhead.ClientOptions{WrapTransport: s.WrapTransport})
			require.NoError(t, err)
			return client
		})
		if dryRun {
			assert.Equal(t, want, got)
		} else {
			assert.False(t, slices.Equal(want, got))
		}
	}
}

func ExampleRegistry_NewClient() {
	api := httptest.NewServer(http.NotFoundHandler())
	defer api.Close()

	var registry bulkhead.Registry
	client, err := registry.NewClient(bulkhead.Config{Name: "outbound", Limit: 20, Timeout: time.Minute, DryRun: true}, nil)
	if err != nil {
		panic(err)
	}
	if resp, err := client.Get(api.URL); err == nil {
		resp.Body.Close()
	}
	fmt.Println(registry.Get("outbound/" + api.Listener.Addr().String()).Stats().Admitted)
	// Output: 1
}
