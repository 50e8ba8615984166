package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strconv"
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
		assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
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
	for status, falls := range map[int]bool{429: true, 503: true, 500: false, 404: false} {
		httpInMemory(t, func(t *testing.T, d httpDep) {
			b := newBulkhead(t, bulkhead.Config{Limit: 8, Adaptive: &bulkhead.AdaptiveConfig{}})
			client := d.Client(b)
			d.Fail(status)
			for range 40 {
				require.NoError(t, httpError(client.Get(d.URL)))
			}
			assert.Equal(t, falls, b.Stats().Limit < 8, "after %d", status)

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

func httpCached(_ *http.Request, cause error) (*http.Response, error) {
	return httpOK("cached, for " + cause.Error()), nil
}

func httpAnyError(error) bool { return true }

func TestHTTPFallbackAnswersRejectionsAndWhatFallbackOnAccepts(t *testing.T) {
	full := func(t *testing.T, _ httpDep, b *bulkhead.Bulkhead) { bulkheadtest.Saturate(t, b) }
	failing := func(_ *testing.T, d httpDep, _ *bulkhead.Bulkhead) { d.Fail(http.StatusBadGateway) }
	hanging := func(_ *testing.T, d httpDep, _ *bulkhead.Bulkhead) { d.Hang() }
	only503 := func(err error) bool { return errors.Is(err, bulkhead.StatusError(http.StatusServiceUnavailable)) }
	for name, tc := range map[string]struct {
		arrange    func(*testing.T, httpDep, *bulkhead.Bulkhead)
		fallbackOn func(error) bool
		want       string
	}{
		"full":                {arrange: full, want: "^200 cached, for bulkhead dep: at capacity"},
		"502":                 {arrange: failing, want: "^502 Bad Gateway"},
		"502, not accepted":   {arrange: failing, fallbackOn: only503, want: "^502 Bad Gateway"},
		"502, accepted":       {arrange: failing, fallbackOn: httpAnyError, want: "^200 cached, for HTTP status 502"},
		"timeout":             {arrange: hanging, want: "^error: .* timed out"},
		"timeout, accepted":   {arrange: hanging, fallbackOn: httpAnyError, want: "^200 cached, for bulkhead dep: timed out"},
		"success, FallbackOn": {arrange: func(*testing.T, httpDep, *bulkhead.Bulkhead) {}, fallbackOn: httpAnyError, want: "^200 ok"},
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{FallbackOn: tc.fallbackOn})
				tc.arrange(t, d, b)
				assert.Regexp(t, tc.want, httpText(d.clientWith(b, bulkhead.ClientOptions{Fallback: httpCached}).Get(d.URL)))
				assert.EqualValues(t, strings.Count(tc.want, "cached"), b.Stats().Fallbacks)
			})
		})
	}
}

func TestHTTPFallbackOnAloneChangesNothing(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		d.Fail(http.StatusBadGateway)
		client := d.Client(newBulkhead(t, bulkhead.Config{FallbackOn: httpAnyError}))
		assert.Equal(t, "502 Bad Gateway", httpText(client.Get(d.URL)))
	})
}

func TestHTTPFallbackRunsAfterTheDiscardedBodyIsClosed(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{FallbackOn: httpAnyError})
		d.stallAfter("start", nil)
		client := d.clientWith(b, bulkhead.ClientOptions{
			IsFailure: func(*http.Response) bool { return true },
			Fallback: func(*http.Request, error) (*http.Response, error) {
				assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
				return httpOK("cached"), nil
			},
		})
		assert.Equal(t, "200 cached", httpText(client.Get(d.URL)))
		d.AwaitInFlight(0)
	})
}

func TestHTTPFallbackIsNotForACallerWhoHasGone(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{FallbackOn: func(error) bool { t.Error("FallbackOn was asked"); return true }})
		client := d.clientWith(b, bulkhead.ClientOptions{Fallback: httpCached})
		d.Hang()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for range 2 { // the second time, it has gone before the call
			assert.ErrorIs(t, httpError(client.Do(httpRequest(ctx, t, http.MethodGet, d.URL, nil))), context.DeadlineExceeded)
		}
		assert.Zero(t, b.Stats().Fallbacks)
	})
}

// httpAlwaysFallingBack returns a client whose every request goes to fallback.
func httpAlwaysFallingBack(t *testing.T, fallback func(*http.Request, error) (*http.Response, error)) *http.Client {
	b := newBulkhead(t, bulkhead.Config{})
	bulkheadtest.Saturate(t, b)
	return bulkhead.NewClient(b, &bulkhead.ClientOptions{Fallback: fallback})
}

func TestHTTPFallbackMayReadTheRejectedUpload(t *testing.T) {
	body := &httpSpyBody{Reader: strings.NewReader("order")}
	client := httpAlwaysFallingBack(t, func(req *http.Request, _ error) (*http.Response, error) {
		assert.Zero(t, body.closes.Load())
		text, err := io.ReadAll(req.Body)
		return httpOK(string(text)), err
	})
	assert.Equal(t, "200 order", httpText(client.Post(httpStubURL, "text/plain", body)))
	assert.EqualValues(t, 1, body.closes.Load())
}

func TestHTTPFallbackThatFailsKeepsTheRejectionInItsError(t *testing.T) {
	body := &httpSpyBody{}
	err := httpError(httpAlwaysFallingBack(t, func(*http.Request, error) (*http.Response, error) {
		return &http.Response{Body: body}, errBoom
	}).Get(httpStubURL))
	rejection(t, err)
	assert.ErrorIs(t, err, errBoom)
	assert.EqualValues(t, 1, body.closes.Load())

	err = httpError(httpAlwaysFallingBack(t, func(*http.Request, error) (*http.Response, error) { return nil, nil }).Get(httpStubURL))
	rejection(t, err)
	assert.ErrorContains(t, err, "Fallback returned neither a response nor an error")
}

func TestHTTPBareFallbackResponseIsCompletedOnACopy(t *testing.T) {
	bare := &http.Response{StatusCode: http.StatusAccepted}
	client := httpAlwaysFallingBack(t, func(*http.Request, error) (*http.Response, error) { return bare, nil })
	proxy, w := httpProxy(t, httpStubURL, client), httptest.NewRecorder()
	proxy.ModifyResponse = func(resp *http.Response) error {
		resp.Header.Set("Answered", resp.Request.URL.Path)
		return nil
	}
	require.NotPanics(t, func() { proxy.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/orders", nil)) })
	assert.Equal(t, http.StatusAccepted, w.Code)
	assert.Equal(t, "/orders", w.Header().Get("Answered"))
	assert.Equal(t, &http.Response{StatusCode: http.StatusAccepted}, bare)
}

// countDown makes /n take a second and redirect to /n-1, until /0 answers with last.
func (d httpDep) countDown(last int) {
	d.Handle(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(time.Second):
		case <-r.Context().Done():
		}
		if n, _ := strconv.Atoi(r.URL.Path[1:]); n > 0 {
			http.Redirect(w, r, fmt.Sprint("/", n-1), http.StatusSeeOther)
			return
		}
		http.Error(w, "last", last)
	})
}

func TestHTTPRedirectChainHasOneDeadlineAndNeedsOneSlot(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Timeout: 3500 * time.Millisecond})
		client := d.Client(b)
		d.countDown(http.StatusOK)
		assert.Equal(t, "200 last", httpText(client.Get(d.URL+"/2")))

		start := time.Now()
		err := httpError(client.Get(d.URL + "/5"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "bulkhead dep: timed out")
		assert.Equal(t, 3500*time.Millisecond, time.Since(start))
		assert.Equal(t, httpTally{Succeeded: 6, Failed: 1, TimedOut: 1}, httpTallyOf(b))
	})
}

func TestHTTPRedirectChainBorrowsTheSlotOfTheCallAroundIt(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		d.countDown(http.StatusOK)
		assert.NoError(t, b.Do(t.Context(), func(ctx context.Context) error {
			return httpError(d.Client(b).Do(httpRequest(ctx, t, http.MethodGet, d.URL+"/3", nil)))
		}))
		assert.Equal(t, httpTally{Succeeded: 1}, httpTallyOf(b))
	})
}

func TestHTTPHopIsUrgentAndNeverARejectionOrAFallback(t *testing.T) {
	for name, tc := range map[string]struct {
		between func(*testing.T, *bulkhead.Bulkhead)
		status  int
		want    string
		took    time.Duration
	}{
		"full for a while": {status: 200, want: "^200 last", took: 5 * time.Second,
			between: func(t *testing.T, b *bulkhead.Bulkhead) { time.AfterFunc(3*time.Second, bulkheadtest.Saturate(t, b)) }},
		"full for good": {want: "^error: .*bulkhead dep: timed out after 1m0s", took: time.Minute,
			between: func(t *testing.T, b *bulkhead.Bulkhead) { bulkheadtest.Saturate(t, b) }},
		"circuit forced open": {want: "^error: .*request sent, but its redirect was not followed: bulkhead dep: circuit open", took: time.Second,
			between: func(t *testing.T, b *bulkhead.Bulkhead) { bulkheadtest.Trip(t, b) }},
		"failing response": {status: 502, want: "^502 last", took: 2 * time.Second,
			between: func(*testing.T, *bulkhead.Bulkhead) {}},
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b, start := newBulkhead(t, bulkhead.Config{FallbackOn: httpAnyError}), time.Now()
				d.countDown(tc.status)
				client := d.clientWith(b, bulkhead.ClientOptions{Fallback: httpCached})
				client.CheckRedirect = func(req *http.Request, _ []*http.Request) error {
					req.Response.Body.Close()
					tc.between(t, b)
					return nil
				}
				resp, err := client.Post(d.URL+"/1", "text/plain", nil)
				assert.NotErrorIs(t, err, bulkhead.ErrRejected)
				assert.Regexp(t, tc.want, httpText(resp, err))
				assert.Equal(t, tc.took, time.Since(start))
				assert.Zero(t, b.Stats().Fallbacks)
			})
		})
	}
}

func TestHTTPHopWhoseCallerHasGoneReturnsTheContextsError(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		d.countDown(http.StatusOK)
		client := d.Client(newBulkhead(t, bulkhead.Config{}))
		client.CheckRedirect = func(*http.Request, []*http.Request) error { cancel(); return nil }
		assert.ErrorIs(t, httpError(client.Do(httpRequest(ctx, t, http.MethodGet, d.URL+"/1", nil))), context.Canceled)
	})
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

// Each SDK marks its attempts in its own way.
func TestHTTPRejectedRetryOfASentRequestIsNotARejection(t *testing.T) {
	for name, mark := range map[string]func(call string, attempt int) http.Header{
		"Stripe":    func(call string, _ int) http.Header { return http.Header{"Idempotency-Key": {call}} },
		"AWS":       func(call string, _ int) http.Header { return http.Header{"Amz-Sdk-Invocation-Id": {call}} },
		"Anthropic": func(_ string, n int) http.Header { return http.Header{"X-Stainless-Retry-Count": {strconv.Itoa(n)}} },
	} {
		for fault, arrange := range map[string]func(httpDep){
			"hang":        func(d httpDep) { d.Hang() },
			"500":         func(d httpDep) { d.Fail(http.StatusInternalServerError) },
			"broken body": func(d httpDep) { d.stallAfter("start", nil) },
		} {
			t.Run(name+" "+fault, func(t *testing.T) {
				httpInMemory(t, func(t *testing.T, d httpDep) {
					b := newBulkhead(t, bulkhead.Config{})
					client := d.clientWith(b, bulkhead.ClientOptions{Fallback: httpCached})
					pay := func(call string, attempt int) (string, error) {
						req := httpRequest(t.Context(), t, http.MethodPost, d.URL, strings.NewReader(call))
						req.Header = mark(call, attempt)
						return httpRead(client.Do(req))
					}
					arrange(d)
					_, _ = pay("sent", 0)
					bulkheadtest.Trip(t, b)

					_, err := pay("sent", 1)
					require.ErrorContains(t, err, "request was sent, but its retry was not: bulkhead dep: circuit open")
					assert.NotErrorIs(t, err, bulkhead.ErrRejected)
					assertNotRetryable(t, err)
					for attempt := range 2 {
						text, _ := pay("never sent", attempt)
						assert.Contains(t, text, "cached")
					}
				})
			})
		}
	}
}

// S3 can report an error in the body of a 200, which the SDK then retries.
func TestHTTPRejectedRetryOfARequestThatSeemedToSucceedIsNotARejection(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	client := httpStubClient(b, func(*http.Request) (*http.Response, error) { return httpOK("<Error/>"), nil })
	req := httpRequest(t.Context(), t, http.MethodPost, httpStubURL, nil)
	req.Header.Set("Amz-Sdk-Invocation-Id", "1")
	require.NoError(t, httpError(client.Do(req)))
	bulkheadtest.Saturate(t, b)
	assert.ErrorContains(t, httpError(client.Do(req)), "request was sent")
}

// assertNotRetryable asks what the AWS SDK asks.
func assertNotRetryable(t *testing.T, err error) {
	t.Helper()
	var asked interface{ RetryableError() bool }
	require.ErrorAs(t, err, &asked)
	assert.False(t, asked.RetryableError())
}

func TestHTTPRejectionTellsSDKsNotToRetry(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	bulkheadtest.Saturate(t, b)
	assertNotRetryable(t, httpError(bulkhead.NewClient(b, nil).Get(httpStubURL)))
}

// Paging code often builds the next request from resp.Request, which after a
// redirect still looks like a hop.
func TestHTTPRequestCopiedFromAHopIsANewCall(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}})
		client := d.Client(b)
		d.countDown(http.StatusOK)
		resp, err := client.Get(d.URL + "/1")
		require.Equal(t, "200 last", httpText(resp, err))
		time.Sleep(time.Hour)
		assert.Equal(t, "200 last", httpText(client.Do(resp.Request.Clone(t.Context()))))

		d.Fail(http.StatusInternalServerError)
		httpTrip(t, b, func() { _ = httpError(client.Get(d.URL)) })
		assert.Equal(t, bulkhead.ReasonCircuitOpen, rejection(t, httpError(client.Do(resp.Request.Clone(t.Context())))).Reason)
	})
}

func TestHTTPOnlyTheLastHopHasASay(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{MinCalls: 3, FailureThreshold: 0.5, Window: time.Minute}})
		client := d.Client(b)
		d.countDown(http.StatusInternalServerError)
		for range 3 {
			require.Equal(t, "500 last", httpText(client.Get(d.URL+"/2")))
		}
		require.Equal(t, bulkhead.CircuitOpen, b.Stats().Circuit)

		time.Sleep(time.Minute)
		require.Equal(t, "500 last", httpText(client.Get(d.URL+"/2")))
		assert.Equal(t, bulkhead.CircuitOpen, b.Stats().Circuit, "the trial's redirects are no success")

		time.Sleep(time.Minute)
		d.countDown(http.StatusOK)
		for range 20 {
			require.Equal(t, "200 last", httpText(client.Get(d.URL+"/2")))
		}
		assert.Equal(t, bulkhead.CircuitClosed, b.Stats().Circuit)
	})
}

func TestHTTPTrialsHopHasItsSayThoughAnotherTrialBeganMeanwhile(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, Breaker: &bulkhead.BreakerConfig{}})
		httpTrip(t, b, func() { _ = b.Do(t.Context(), fail) })
		time.Sleep(time.Minute)
		d.countDown(http.StatusOK)
		client := d.Client(b)
		client.CheckRedirect = func(req *http.Request, _ []*http.Request) error {
			req.Response.Body.Close()
			hold(t, b, 1)
			return nil
		}
		require.Equal(t, "200 last", httpText(client.Get(d.URL+"/1")))
		assert.NoError(t, b.Do(t.Context(), succeed), "its success lets more calls through")
	})
}

func TestHTTPRedirectThatIsNotFollowedIsASuccess(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{MinCalls: 3, FailureThreshold: 0.5, Window: time.Minute}})
		client := d.Client(b)
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		d.countDown(http.StatusInternalServerError)
		for i := range 30 {
			require.NoError(t, httpError(client.Get(fmt.Sprint(d.URL, "/", (i+1)%3))))
		}
		assert.Equal(t, httpTally{Succeeded: 20, Failed: 10}, httpTallyOf(b))
	})
}

func TestHTTPNoAnswerSpeaksForTheCallAroundItWhateverIsFailureSays(t *testing.T) {
	for status, want := range map[int]httpTally{404: {Succeeded: 1}, 429: {Failed: 1}, 200: {Failed: 1}} {
		httpInMemory(t, func(t *testing.T, d httpDep) {
			b := newBulkhead(t, bulkhead.Config{IsFailure: httpAnyError})
			d.Handle(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "text", status) })
			_ = b.Do(t.Context(), func(ctx context.Context) error {
				return errors.Join(httpOpen(ctx, t, d.Client(b), d.URL).Body.Close(), errBoom)
			})
			assert.Equal(t, want, httpTallyOf(b), status)
		})
	}
}

func TestHTTPRetryAfterLengthensTheCooldown(t *testing.T) {
	for _, nested := range []bool{false, true} {
		httpInMemory(t, func(t *testing.T, d httpDep) {
			b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}})
			client := d.Client(b)
			d.Handle(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Retry-After", "60")
				w.WriteHeader(http.StatusTooManyRequests)
			})
			get := func(ctx context.Context) error {
				return httpError(client.Do(httpRequest(ctx, t, http.MethodGet, d.URL, nil)))
			}
			httpTrip(t, b, func() {
				if nested {
					_ = b.Do(t.Context(), get)
				} else {
					_ = get(t.Context())
				}
			})
			time.Sleep(59 * time.Second)
			rejection(t, get(t.Context()))
			time.Sleep(time.Minute)
			assert.NoError(t, get(t.Context()))
		})
	}
}

func TestHTTPTrialOfAStreamEndsWhenItStartsToAnswer(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 20, Timeout: time.Hour, Breaker: &bulkhead.BreakerConfig{}})
		client := d.Client(b)
		d.Fail(http.StatusInternalServerError)
		httpTrip(t, b, func() { _ = httpError(client.Get(d.URL)) })
		time.Sleep(time.Minute)
		d.Stream(100, time.Second)
		for range 20 {
			defer httpOpen(t.Context(), t, client, d.URL).Body.Close()
		}
		assert.Equal(t, bulkhead.CircuitClosed, b.Stats().Circuit)
	})
}

func TestHTTPLongStreamsThatFillThePoolLeaveTheCircuitClosed(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Timeout: bulkhead.NoTimeout, Breaker: &bulkhead.BreakerConfig{SlowCall: 5 * time.Second}})
		client := d.Client(b)
		d.Stream(60, time.Second)
		var wg sync.WaitGroup
		for range 300 {
			wg.Go(func() { _ = httpError(client.Get(d.URL)) })
			time.Sleep(time.Second)
			require.Equal(t, bulkhead.CircuitClosed, b.Stats().Circuit)
		}
		wg.Wait()
		assert.Positive(t, b.Stats().Rejected)
	})
}

func TestHTTPTrialGetsANewConnection(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}})
		client := d.Client(b)
		d.Fail(http.StatusServiceUnavailable)
		httpTrip(t, b, func() { _ = httpError(client.Get(d.URL)) })
		time.Sleep(10 * time.Second)
		require.NoError(t, httpError(client.Get(d.URL)))
		assert.Equal(t, 2, d.Stats().Connections)
	})
}

func TestHTTPNestedRequestTakesItsHostsShareOnceThereAreSeveral(t *testing.T) {
	for _, several := range []bool{false, true} {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, PerKey: 1})
		client := httpStubClient(b, func(*http.Request) (*http.Response, error) { return httpOK("ok"), nil })
		if several {
			require.NoError(t, httpError(client.Get("http://other.test")))
		}
		open := func(ctx context.Context) (*http.Response, error) {
			return client.Do(httpRequest(ctx, t, http.MethodGet, "http://slow.test", nil))
		}
		first, err := bulkhead.Call(t.Context(), b, open)
		require.NoError(t, err)
		if err = httpError(bulkhead.Call(t.Context(), b, open)); several {
			assert.Equal(t, bulkhead.ReasonKeyFull, rejection(t, err).Reason)
		} else {
			assert.NoError(t, err)
		}
		require.NoError(t, first.Body.Close())
		assert.NoError(t, httpError(bulkhead.Call(t.Context(), b, open)))
	}
}

func TestHTTPClientFollowsUpdate(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, Timeout: time.Second})
		client := d.Client(b)
		update := func(change func(*bulkhead.Config)) { require.NoError(t, b.Update(change)) }
		update(func(c *bulkhead.Config) { c.Limit = 5 })
		httpBurst(t, d, client, 5)
		update(func(c *bulkhead.Config) { c.DryRun = true })
		httpBurst(t, d, client, 20)
		update(func(c *bulkhead.Config) { c.DryRun, c.Timeout = false, time.Minute })
		d.Slow(50 * time.Second)
		assert.Equal(t, "200 ok", httpText(client.Get(d.URL)))
	})
}
