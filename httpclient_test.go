package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

func TestHTTPCallersRequestIsUntouchedAndTrailersArrive(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		d.Handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "Sum")
			_, _ = io.Copy(w, r.Body)
			w.Header().Set("Sum", r.Trailer.Get("Sum"))
		})
		body := &httpSpyBody{Reader: strings.NewReader("order")}
		req := httpRequest(t.Context(), t, http.MethodPost, d.URL, body)
		req.Trailer = http.Header{"Sum": {"42"}}
		before := req.Clone(req.Context())

		resp, err := d.Client(newBulkhead(t, bulkhead.Config{})).Do(req)
		require.Equal(t, "200 order", httpText(resp, err))
		assert.EqualValues(t, d.protocol, resp.ProtoMajor)
		assert.Equal(t, "42", resp.Trailer.Get("Sum"))
		assert.Same(t, req, resp.Request)
		assert.NoError(t, resp.Request.Context().Err())
		assert.Equal(t, before, req)
	})
}

func TestHTTPTimeoutMatchesDeadlineExceededAndNamesTheBulkhead(t *testing.T) {
	for name, stall := range map[string]func(httpDep){
		"before the headers": func(d httpDep) { d.Hang() },
		"during the body":    func(d httpDep) { d.stallAfter("start", nil) },
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{Timeout: time.Second})
				client, start := d.Client(b), time.Now()
				assert.Zero(t, client.Timeout, "it loses errors.Is, and costs goroutines")
				stall(d)
				for range 20 {
					err := httpError(client.Get(d.URL))
					require.ErrorIs(t, err, context.DeadlineExceeded)
					require.ErrorContains(t, err, "bulkhead dep: timed out after 1s")
					netErr, ok := errors.AsType[net.Error](err)
					require.True(t, ok && netErr.Timeout())
				}
				assert.Equal(t, 20*time.Second, time.Since(start))
				assert.Equal(t, httpTally{Failed: 20, TimedOut: 20}, httpTallyOf(b))
			})
		})
	}
}

func TestHTTPCallerWhoGivesUpGetsItsOwnErrorAndBlamesNobody(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		client := d.Client(b)
		d.Hang()
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errBoom)
		defer cancel()
		for range 2 { // the second time, it has ended before the call
			err := httpError(client.Do(httpRequest(ctx, t, http.MethodGet, d.URL, nil)))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.NotContains(t, err.Error(), "bulkhead")
		}
		assert.Equal(t, httpTally{Ignored: 1}, httpTallyOf(b))
		assert.Equal(t, 1, d.Stats().Requests)
	})
}

func TestHTTPFailingResponseIsReturnedWholeAndCounted(t *testing.T) {
	notFound := func(resp *http.Response) bool { return resp.StatusCode == http.StatusNotFound }
	for name, tc := range map[string]struct {
		status    int
		isFailure func(*http.Response) bool
		want      httpTally
	}{
		"404":            {status: 404, want: httpTally{Succeeded: 1}},
		"429":            {status: 429, want: httpTally{Failed: 1}},
		"500":            {status: 500, want: httpTally{Failed: 1}},
		"503":            {status: 503, want: httpTally{Failed: 1}},
		"404, IsFailure": {status: 404, isFailure: notFound, want: httpTally{Failed: 1}},
		"503, IsFailure": {status: 503, isFailure: notFound, want: httpTally{Succeeded: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{})
				d.Fail(tc.status)
				client := d.clientWith(b, bulkhead.ClientOptions{IsFailure: tc.isFailure})
				assert.Equal(t, fmt.Sprint(tc.status, " ", http.StatusText(tc.status)), httpText(client.Get(d.URL)))
				assert.Equal(t, tc.want, httpTallyOf(b))
			})
		})
	}
}

func TestHTTPFailingStatusStandsIfTheCallerThenCancels(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		d.Fail(http.StatusInternalServerError)
		ctx, cancel := context.WithCancel(t.Context())
		httpOpen(ctx, t, d.Client(b), d.URL)
		cancel()
		synctest.Wait()
		assert.Equal(t, httpTally{Failed: 1, Abandoned: 1}, httpTallyOf(b))
	})
}

func TestHTTPBrokenTransportIsAFailureAndFreesTheSlot(t *testing.T) {
	for want, stub := range map[string]httpStub{
		"boom":                            func(*http.Request) (*http.Response, error) { return nil, errBoom },
		"neither a response nor an error": func(*http.Request) (*http.Response, error) { return nil, nil },
	} {
		b := newBulkhead(t, bulkhead.Config{})
		assert.ErrorContains(t, httpError(httpStubClient(b, stub).Get(httpStubURL)), want)
		assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
	}
}

func TestHTTPPanicReachesTheCallerAndFreesTheSlot(t *testing.T) {
	var body *httpSpyBody
	failing := httpStub(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusBadGateway, Body: body}, nil
	})
	for name, tc := range map[string]struct {
		cfg    bulkhead.Config
		opts   bulkhead.ClientOptions
		closes int32
	}{
		"RoundTrip": {opts: bulkhead.ClientOptions{WrapTransport: httpStub(func(*http.Request) (*http.Response, error) { panic(errBoom) }).wrap}},
		"IsFailure": {closes: 1, opts: bulkhead.ClientOptions{WrapTransport: failing.wrap, IsFailure: func(*http.Response) bool { panic(errBoom) }}},
		"FallbackOn": {
			closes: 1,
			cfg:    bulkhead.Config{FallbackOn: func(error) bool { panic(errBoom) }},
			opts:   bulkhead.ClientOptions{WrapTransport: failing.wrap, Fallback: httpCached},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBulkhead(t, tc.cfg)
			body = &httpSpyBody{}
			assert.PanicsWithValue(t, errBoom, func() { _, _ = bulkhead.NewClient(b, &tc.opts).Get(httpStubURL) })
			assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
			assert.Equal(t, tc.closes, body.closes.Load())
		})
	}
	t.Run("Goexit", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		client := httpStubClient(b, func(*http.Request) (*http.Response, error) { runtime.Goexit(); return nil, nil })
		var wg sync.WaitGroup
		wg.Go(func() { _, _ = client.Get(httpStubURL) })
		wg.Wait()
		assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
	})
}

// HTTP/2 has no 101.
func TestHTTPUpgradeFreesTheSlotAndOutlivesTheTimeout(t *testing.T) {
	for _, proxied := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b, echo := newBulkhead(t, bulkhead.Config{Timeout: time.Second}), bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
			echo.Handle(func(w http.ResponseWriter, _ *http.Request) {
				conn, _, err := http.NewResponseController(w).Hijack()
				if assert.NoError(t, err) {
					fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
					_, _ = io.CopyN(conn, conn, 4)
					assert.NoError(t, conn.Close())
				}
			})
			client := echo.Client(b)
			if proxied {
				proxy := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
				proxy.Handle(httpProxy(t, echo.URL, client).ServeHTTP)
				client = proxy.Client(newBulkhead(t, bulkhead.Config{}))
			}
			req := httpRequest(t.Context(), t, http.MethodGet, echo.URL, nil) // every memory server has this URL
			req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
			resp, err := client.Do(req)
			require.NoError(t, err)
			defer resp.Body.Close()
			assert.Equal(t, httpTally{Succeeded: 1}, httpTallyOf(b))

			time.Sleep(time.Minute)
			require.Implements(t, (*io.Writer)(nil), resp.Body)
			fmt.Fprint(resp.Body.(io.Writer), "ping")
			assert.Equal(t, "101 ping", httpText(resp, nil))
		})
	}
}

func httpProxy(t *testing.T, to string, client *http.Client) *httputil.ReverseProxy {
	target, err := url.Parse(to)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = client.Transport
	return proxy
}

func TestHTTPCallCanReturnAnUnreadResponse(t *testing.T) {
	for _, timeout := range []time.Duration{time.Minute, bulkhead.NoTimeout} {
		httpInMemory(t, func(t *testing.T, d httpDep) {
			b := newBulkhead(t, bulkhead.Config{Timeout: timeout})
			client := d.Client(b)
			d.Stream(3, time.Second)
			resp, err := bulkhead.Call(t.Context(), b, func(ctx context.Context) (*http.Response, error) {
				return client.Do(httpRequest(ctx, t, http.MethodGet, d.URL, nil))
			})
			assert.Equal(t, httpTally{InFlight: 1}, httpTallyOf(b))
			assert.Equal(t, "200 ...", httpText(resp, err))
			assert.Equal(t, httpTally{Succeeded: 1}, httpTallyOf(b))
		})
	}
}

func TestHTTPBorrowedRequestRunsUnderTheOuterDeadline(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b, start := newBulkhead(t, bulkhead.Config{Timeout: 3 * time.Second}), time.Now()
		d.Slow(2 * time.Second)
		err := b.Do(t.Context(), func(ctx context.Context) error {
			client, req := d.Client(b), httpRequest(ctx, t, http.MethodGet, d.URL, nil)
			assert.Equal(t, "200 ok", httpText(client.Do(req)))
			return httpError(client.Do(req))
		})
		assert.ErrorContains(t, err, "bulkhead dep: timed out")
		assert.Equal(t, 3*time.Second, time.Since(start))
		assert.Equal(t, httpTally{Failed: 1, TimedOut: 1}, httpTallyOf(b))
	})
}

func TestHTTPStatusSpeaksForTheCallAroundIt(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		do := func(status int, result error) httpTally {
			d.Fail(status)
			assert.Equal(t, result, b.Do(t.Context(), func(ctx context.Context) error {
				httpOpen(ctx, t, d.Client(b), d.URL).Body.Close()
				return result
			}))
			return httpTallyOf(b)
		}
		assert.Equal(t, httpTally{Succeeded: 1}, do(http.StatusNotFound, errBoom))
		assert.Equal(t, httpTally{Succeeded: 1, Failed: 1}, do(http.StatusBadGateway, nil))
	})
}

func TestHTTPDefaultKeyIsTheHostHoweverSpelled(t *testing.T) {
	for _, tc := range []struct {
		first, second, key string
		shared             bool
	}{
		{first: "http://a.test/x", second: "http://a.test/y", shared: true},
		{first: "http://a.test", second: "http://user:pass@A.Test.", shared: true},
		{first: "http://a.test:80", second: "https://a.test:443", shared: true},
		{first: "http://a.test:81", second: "http://a.test.:81", shared: true},
		{first: "http://a.test", second: "http://b.test"},
		{first: "http://a.test", second: "http://a.test:443"},
		{first: "http://a.test", second: "http://a.test", key: "tenant"},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{Limit: 2, PerKey: 1})
			client := httpStubClient(b, func(*http.Request) (*http.Response, error) { return httpOK("ok"), nil })
			defer httpOpen(t.Context(), t, client, tc.first).Body.Close()
			err := httpError(client.Do(httpRequest(b.WithKey(t.Context(), tc.key), t, http.MethodGet, tc.second, nil)))
			if tc.shared {
				assert.Equal(t, bulkhead.ReasonKeyFull, rejection(t, err).Reason)
			} else {
				assert.NoError(t, err)
			}
		})
	}
}

func TestHTTPAdaptiveLimitFallsOn429And503Only(t *testing.T) {
	for status, want := range map[int]int{429: 6, 503: 6, 500: 8, 404: 8} {
		httpInMemory(t, func(t *testing.T, d httpDep) {
			b := newBulkhead(t, bulkhead.Config{Limit: 8, Adaptive: &bulkhead.AdaptiveConfig{}})
			client := d.Client(b)
			d.Fail(status)
			require.NoError(t, httpError(client.Get(d.URL)))
			assert.Equal(t, want, b.Stats().Limit, "after %d", status)

			d.Recover()
			for range 20 {
				require.NoError(t, httpError(client.Get(d.URL)))
			}
			httpBurst(t, d, client, 8)
		})
	}
}

func TestHTTPRejectionLogHoldsMethodAndHostOnly(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Critical: true, Logger: logs.logger()})
		bulkheadtest.Saturate(t, b)
		req := httpRequest(t.Context(), t, http.MethodPost, d.URL+"/secret?token=secret#secret", strings.NewReader("secret"))
		req.URL.User = url.UserPassword("secret", "secret")
		req.Header.Set("Cookie", "secret")
		rejection(t, httpError(d.Client(b).Do(req)))

		require.Len(t, logs.all(), 1)
		record := logs.all()[0]
		assert.Equal(t, "bulkhead: call rejected", record.msg)
		assert.Equal(t, map[string]string{"bulkhead": "dep", "method": "POST", "host": req.URL.Host, "reason": "full", "limit": "1"}, record.attrs)
		assert.Same(t, t.Context(), record.ctx)
	})
}
