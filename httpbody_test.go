package bulkhead_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

func TestHTTPSlotIsHeldWhileTheBodyStreams(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 5})
		client := d.Client(b)
		d.stallAfter("start", nil)
		for range 5 {
			defer httpOpen(t.Context(), t, client, d.URL).Body.Close()
		}
		for range 45 {
			_, err := client.Get(d.URL)
			require.ErrorContains(t, err, "bulkhead dep: at capacity (5/5)")
			rejection(t, err)
		}
		assert.Equal(t, 5, d.Stats().Peak)
		assert.Equal(t, httpTally{InFlight: 5, Rejected: 45}, httpTallyOf(b))
	})
}

func TestHTTPSlotIsFreedWhenTheBodyEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		serve func(http.ResponseWriter)
		end   func(*testing.T, io.ReadCloser)
		want  httpTally
	}{
		"EOF": {
			serve: func(w http.ResponseWriter) { fmt.Fprint(w, "rest") },
			end:   func(t *testing.T, body io.ReadCloser) { assert.NoError(t, iotest.TestReader(body, []byte("rest"))) },
			want:  httpTally{Succeeded: 1},
		},
		"read error": {
			serve: func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
			end: func(t *testing.T, body io.ReadCloser) {
				_, err := io.ReadAll(body)
				assert.Error(t, err)
			},
			want: httpTally{Failed: 1},
		},
		"Close": {
			serve: func(w http.ResponseWriter) { fmt.Fprint(w, "rest") },
			end: func(t *testing.T, body io.ReadCloser) {
				assert.NoError(t, body.Close())
				_, err := body.Read(make([]byte, 1))
				assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
			},
			want: httpTally{Succeeded: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			httpEverywhere(t, func(t *testing.T, d httpDep) {
				b, proceed := newBulkhead(t, bulkhead.Config{}), make(chan struct{})
				d.Handle(func(w http.ResponseWriter, _ *http.Request) {
					w.(http.Flusher).Flush()
					<-proceed
					tc.serve(w)
				})
				resp := httpOpen(t.Context(), t, d.Client(b), d.URL)
				close(proceed)
				assert.Equal(t, httpTally{InFlight: 1}, httpTallyOf(b))
				tc.end(t, resp.Body)
				assert.Equal(t, tc.want, httpTallyOf(b))
			})
		})
	}
}

func TestHTTPBodyEndedThreeWaysAtOnceFreesOneSlot(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		client := d.Client(b)
		for range 100 {
			ctx, cancel := context.WithCancel(t.Context())
			resp := httpOpen(ctx, t, client, d.URL)
			var wg sync.WaitGroup
			wg.Go(func() { _, _ = io.ReadAll(resp.Body) })
			wg.Go(func() { resp.Body.Close() })
			wg.Go(cancel)
			wg.Wait()
			synctest.Wait()
		}
		tally := httpTallyOf(b)
		assert.Equal(t, []int{0, 100}, []int{tally.InFlight, tally.Succeeded + tally.Ignored})
	})
}

func TestHTTPOnlyABodyThatIsNeverClosedCountsAsAbandoned(t *testing.T) {
	for _, p := range httpProtocols {
		for _, timeout := range []time.Duration{time.Hour, bulkhead.NoTimeout} {
			var logs logRecorder
			b := newBulkhead(t, bulkhead.Config{Limit: 11, Timeout: timeout, Logger: logs.logger()})
			synctest.Test(t, func(t *testing.T) {
				d := httpDep{bulkheadtest.NewMemoryServer(t, p), p}
				d.stallAfter("{}", nil)
				ctx, cancel := context.WithCancel(t.Context())
				client := d.Client(b)
				for range 10 {
					resp := httpOpen(ctx, t, client, d.URL)
					defer resp.Body.Close() // an hour after its context ends
					require.NoError(t, json.NewDecoder(resp.Body).Decode(new(struct{})))
				}
				leaked := httpOpen(ctx, t, client, d.URL+"/secret?token=secret")
				require.NoError(t, json.NewDecoder(leaked.Body).Decode(new(struct{})))
				cancel()
				synctest.Wait()
				assert.Equal(t, httpTally{Ignored: 11}, httpTallyOf(b))
				time.Sleep(time.Hour)
			})
			require.Eventually(t, func() bool { runtime.GC(); return len(logs.all()) > 0 }, time.Minute, time.Millisecond)
			runtime.GC()
			assert.EqualValues(t, 1, b.Stats().AbandonedBodies)
			record := logs.all()[0]
			assert.Equal(t, slog.LevelWarn, record.level)
			assert.Contains(t, record.msg, "not closed")
			assert.Equal(t, map[string]string{"bulkhead": "dep", "method": "GET", "host": "127.0.0.1:0"}, record.attrs)
		}
	}
}

func TestHTTPBodyThatWasNeverReadCountsAsAbandonedOnceAfterTenSeconds(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, Timeout: time.Second})
		client := d.Client(b)
		late, leaked := httpOpen(t.Context(), t, client, d.URL), httpOpen(t.Context(), t, client, d.URL)
		time.Sleep(10 * time.Second)
		late.Body.Close()
		assert.Zero(t, b.Stats().AbandonedBodies)
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 1, b.Stats().AbandonedBodies)
		runtime.KeepAlive(leaked)
		runtime.GC()
		runtime.GC()
		assert.EqualValues(t, 1, b.Stats().AbandonedBodies)
	})
}

func TestHTTPPanicWhileFreeingAnAbandonedBodyIsLoggedAndNotFatal(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		var logs logRecorder
		b := newBulkhead(t, bulkhead.Config{Logger: logs.logger(), IsFailure: func(error) bool { panic("in IsFailure") }})
		defer httpOpen(t.Context(), t, d.Client(b), d.URL).Body.Close()
		time.Sleep(time.Hour)
		assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
		require.NotEmpty(t, logs.all())
		assert.Equal(t, "in IsFailure", logs.all()[0].attrs["panic"])
	})
}

func TestHTTPResponseWithNoBodyFreesItsSlotAtOnce(t *testing.T) {
	for _, tc := range []struct {
		method string
		status int
	}{{"HEAD", 200}, {"GET", 204}, {"GET", 304}, {"GET", 200}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			httpEverywhere(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{})
				d.Handle(func(w http.ResponseWriter, r *http.Request) {
					if r.Method == http.MethodHead {
						w.Header().Set("Content-Length", "100")
					}
					w.WriteHeader(tc.status)
					if tc.status != http.StatusOK {
						w.(http.Flusher).Flush() // on HTTP/2, the length is then unknown
					}
				})
				resp, err := d.Client(b).Do(httpRequest(t.Context(), t, tc.method, d.URL, nil))
				assert.Equal(t, httpTally{Succeeded: 1}, httpTallyOf(b))
				assert.Equal(t, fmt.Sprint(tc.status, " "), httpText(resp, err))
			})
		})
	}
}

func TestHTTPHandMadeResponseHoldsItsSlotOnlyIfItHasABody(t *testing.T) {
	empty := func() io.ReadCloser { return io.NopCloser(strings.NewReader("")) }
	for name, tc := range map[string]struct {
		resp http.Response
		held int
	}{
		"nil body":           {},
		"NoBody":             {resp: http.Response{Body: http.NoBody}},
		"Content-Length 0":   {resp: http.Response{Body: empty(), Header: http.Header{"Content-Length": {"0"}}}},
		"open HTTP/2 stream": {resp: http.Response{Body: empty(), ProtoMajor: 2}, held: 1},
		"no ContentLength":   {resp: *httpOK("text"), held: 1},
		"trailers to follow": {resp: http.Response{Body: empty(), ProtoMajor: 2, Trailer: http.Header{"Sum": nil}}, held: 1},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{})
			client := httpStubClient(b, func(*http.Request) (*http.Response, error) { return &tc.resp, nil })
			defer httpOpen(t.Context(), t, client, httpStubURL).Body.Close()
			assert.Equal(t, tc.held, b.Stats().InFlight)
		})
	}
}

func TestHTTPBodyIsClosedOnceAndBeforeTheSlotIsFreed(t *testing.T) {
	for name, end := range map[string]func(io.ReadCloser){
		"EOF":     func(body io.ReadCloser) { _, _ = io.ReadAll(body) },
		"Close":   func(body io.ReadCloser) { body.Close() },
		"timeout": func(io.ReadCloser) { time.Sleep(time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b, heldAtClose := newBulkhead(t, bulkhead.Config{}), make(chan int, 9)
				client := d.clientWith(b, bulkhead.ClientOptions{WrapTransport: func(own *http.Transport) http.RoundTripper {
					return httpStub(func(req *http.Request) (*http.Response, error) {
						resp, err := own.RoundTrip(req)
						require.NoError(t, err)
						body := resp.Body
						resp.Body = &httpSpyBody{Reader: body, onClose: func() { body.Close(); heldAtClose <- b.Stats().InFlight }}
						return resp, nil
					})
				}})
				resp := httpOpen(t.Context(), t, client, d.URL)
				end(resp.Body)
				require.Len(t, heldAtClose, 1)
				resp.Body.Close()
				assert.Equal(t, 1, <-heldAtClose)
				assert.Empty(t, heldAtClose)
			})
		})
	}
}

func TestHTTPPlainCloseIsPassedOnAndIsTheLastUseOfTheBody(t *testing.T) {
	body := &httpSpyBody{Reader: strings.NewReader("unread"), closeErr: errBoom}
	client := httpStubClient(newBulkhead(t, bulkhead.Config{}), func(req *http.Request) (*http.Response, error) {
		body.onClose = func() { assert.NoError(t, req.Context().Err(), "cancelling first would cost the connection") }
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	})
	resp := httpOpen(t.Context(), t, client, httpStubURL)
	assert.ErrorIs(t, resp.Body.Close(), errBoom)
	assert.ErrorIs(t, httpError(resp, nil), http.ErrBodyReadAfterClose)
	assert.Equal(t, []int32{0, 1}, []int32{body.reads.Load(), body.closes.Load()})
}

func TestHTTPGzipErrorFreesTheConnectionWithTheSlot(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		client := d.Client(b)
		d.stallAfter("this is not what gzip looks like", http.Header{"Content-Encoding": {"gzip"}})
		_, err := io.ReadAll(httpOpen(t.Context(), t, client, d.URL).Body)
		require.ErrorIs(t, err, gzip.ErrHeader)
		d.Recover()
		assert.Equal(t, "200 ok", httpText(client.Get(d.URL)))
		d.AwaitInFlight(0)
		assert.Equal(t, httpTally{Succeeded: 1, Failed: 1}, httpTallyOf(b))
	})
}

func TestHTTPReadAfterTheContextEndedReturnsItsError(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		client := d.Client(newBulkhead(t, bulkhead.Config{Timeout: time.Second}))
		d.stallAfter("start", nil)
		resp := httpOpen(t.Context(), t, client, d.URL)
		time.Sleep(time.Minute)
		assert.ErrorIs(t, httpError(resp, nil), context.DeadlineExceeded)

		ctx, cancel := context.WithCancelCause(t.Context())
		resp = httpOpen(ctx, t, client, d.URL)
		cancel(errBoom)
		synctest.Wait()
		assert.ErrorIs(t, httpError(resp, nil), context.Canceled)
	})
}

func TestHTTPCloseEndsABlockedRead(t *testing.T) {
	for _, encoding := range []string{"identity", "gzip"} {
		t.Run(encoding, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{})
				d.stallAfter("", http.Header{"Content-Encoding": {encoding}})
				httpCloseDuringRead(t, b, httpOpen(t.Context(), t, d.Client(b), d.URL))
			})
		})
	}
	t.Run("a body whose Close waits for its Read", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{})
			client := httpStubClient(b, func(req *http.Request) (*http.Response, error) {
				r, w := io.Pipe()
				context.AfterFunc(req.Context(), func() { w.CloseWithError(errBoom) })
				return &http.Response{StatusCode: http.StatusOK, Body: &httpSpyBody{Reader: r, onClose: func() { <-req.Context().Done() }}}, nil
			})
			httpCloseDuringRead(t, b, httpOpen(t.Context(), t, client, httpStubURL))
		})
	})
}

func httpCloseDuringRead(t *testing.T, b *bulkhead.Bulkhead, resp *http.Response) {
	start, result := time.Now(), make(chan error)
	go func() {
		_, err := resp.Body.Read(make([]byte, 1))
		result <- err
	}()
	synctest.Wait()
	resp.Body.Close()
	assert.ErrorIs(t, <-result, http.ErrBodyReadAfterClose)
	assert.Zero(t, time.Since(start))
	assert.Equal(t, httpTally{Succeeded: 1}, httpTallyOf(b))
}

// From Go 1.27, HTTP/1.1 spends up to 50 ms after Close trying to save the connection.
func TestHTTPEarlyCloseHoldsUpTheNextCallForAMomentAtMost(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		client, start := d.Client(newBulkhead(t, bulkhead.Config{})), time.Now()
		d.stallAfter("start", nil)
		httpOpen(t.Context(), t, client, d.URL).Body.Close()
		assert.Zero(t, time.Since(start))
		d.Recover()
		assert.Equal(t, "200 ok", httpText(client.Get(d.URL)))
		assert.LessOrEqual(t, time.Since(start), 50*time.Millisecond)
	})
}

func TestHTTPContextLivesUntilTheBodyEnds(t *testing.T) {
	large := bytes.Repeat([]byte("0123456789abcdef"), 1<<19) // more than any buffer on the way
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		d.Handle(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(large) })
		n, err := io.Copy(io.Discard, httpOpen(t.Context(), t, d.Client(b), d.URL).Body)
		require.NoError(t, err)
		assert.EqualValues(t, len(large), n)
		bulkheadtest.VerifyIdle(t, b)
	})
}

// httpStalledBody gives nothing for an hour, unless it is closed.
func httpStalledBody() *httpSpyBody {
	r, w := io.Pipe()
	time.AfterFunc(time.Hour, func() { w.CloseWithError(errBoom) })
	return &httpSpyBody{Reader: r, onClose: func() { r.CloseWithError(errBoom) }}
}

func TestHTTPStalledUploadEndsAtTheDeadline(t *testing.T) {
	for name, rewind := range map[string]bool{"Body": false, "GetBody": true} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b, body := newBulkhead(t, bulkhead.Config{Timeout: 100 * time.Millisecond}), httpStalledBody()
				req, client := httpRequest(t.Context(), t, http.MethodPost, d.URL, body), d.Client(b)
				if rewind {
					req.Body = &httpSpyBody{}
					req.GetBody = func() (io.ReadCloser, error) { return body, nil }
					client = d.clientWith(b, bulkhead.ClientOptions{WrapTransport: httpRewinding})
				}
				start := time.Now()
				require.ErrorIs(t, httpError(client.Do(req)), context.DeadlineExceeded)
				assert.Equal(t, 100*time.Millisecond, time.Since(start))
				synctest.Wait()
				assert.EqualValues(t, 1, body.closes.Load())
				assert.Equal(t, httpTally{Ignored: 1}, httpTallyOf(b))
			})
		})
	}
}

// httpRewinding sends a fresh copy of the body, as a retry does.
func httpRewinding(own *http.Transport) http.RoundTripper {
	return httpStub(func(req *http.Request) (_ *http.Response, err error) {
		again := req.Clone(req.Context())
		if again.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
		return own.RoundTrip(again)
	})
}

func TestHTTPUploadArrivesWholeAndIsClosedOnce(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		d.Handle(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		body := &httpSpyBody{Reader: strings.NewReader("order")}
		assert.Equal(t, "200 order", httpText(d.Client(newBulkhead(t, bulkhead.Config{})).Post(d.URL, "text/plain", body)))
		synctest.Wait()
		assert.EqualValues(t, 1, body.closes.Load())
	})
}

func TestHTTPRejectedUploadIsClosedAndNotRead(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b, body := newBulkhead(t, bulkhead.Config{}), &httpSpyBody{Reader: strings.NewReader("order")}
		bulkheadtest.Saturate(t, b)
		rejection(t, httpError(d.Client(b).Post(d.URL, "text/plain", body)))
		assert.Equal(t, []int32{0, 1}, []int32{body.reads.Load(), body.closes.Load()})
		assert.Zero(t, d.Stats().Connections)
	})
}

// httpTrickle gives n bytes, one after each pause.
type httpTrickle struct {
	n     int
	pause time.Duration
}

func (r *httpTrickle) Read(buf []byte) (int, error) {
	if r.n--; r.n < 0 {
		return 0, io.EOF
	}
	time.Sleep(r.pause)
	return copy(buf, "."), nil
}

// httpReadSlowly reads a byte after each pause, until there is an error or EOF.
func httpReadSlowly(body io.ReadCloser, pause time.Duration) (err error) {
	defer body.Close()
	for err == nil {
		time.Sleep(pause)
		_, err = body.Read(make([]byte, 1))
	}
	return err
}

func httpDrain(_ http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

func TestHTTPTimeoutIsHeldAgainstWhoeverTookTheTime(t *testing.T) {
	long := func(status int) func(httpDep) {
		return func(d httpDep) {
			d.Handle(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, strings.Repeat("x", 100), status) })
		}
	}
	for name, tc := range map[string]struct {
		arrange func(httpDep)
		pause   time.Duration
		want    httpTally
	}{
		"slow reader":         {long(http.StatusOK), time.Second, httpTally{Ignored: 1}},
		"slow reader of 500":  {long(http.StatusInternalServerError), time.Second, httpTally{Failed: 1}},
		"slow server":         {func(d httpDep) { d.Stream(100, time.Second) }, 300 * time.Millisecond, httpTally{Failed: 1, TimedOut: 1}},
		"server that stalled": {func(d httpDep) { d.stallAfter("abc", nil) }, time.Second, httpTally{Failed: 1, TimedOut: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b := newBulkhead(t, bulkhead.Config{Timeout: 10 * time.Second})
				tc.arrange(d)
				require.ErrorIs(t, httpReadSlowly(httpOpen(t.Context(), t, d.Client(b), d.URL).Body, tc.pause), context.DeadlineExceeded)
				synctest.Wait()
				assert.Equal(t, tc.want, httpTallyOf(b))
			})
		})
	}
}

func TestHTTPRequestThatTheCallerSpoiledIsIgnored(t *testing.T) {
	for name, spoil := range map[string]func(*http.Request){
		"header":        func(r *http.Request) { r.Header.Set("Authorization", "Bearer abc\n") },
		"scheme":        func(r *http.Request) { r.URL.Scheme = "ftp" },
		"failed upload": func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(errBoom)) },
		"short upload":  func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(strings.NewReader("abc")), 9 },
		"slow upload":   func(r *http.Request) { r.Body = io.NopCloser(&httpTrickle{100, time.Second}) },
		"Cancel": func(r *http.Request) {
			cancel := make(chan struct{})
			time.AfterFunc(time.Second, func() { close(cancel) })
			r.Cancel = cancel //nolint:staticcheck // some SDKs still use it
		},
	} {
		for _, nested := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", nested ", nested), func(t *testing.T) {
				httpInMemory(t, func(t *testing.T, d httpDep) {
					b := newBulkhead(t, bulkhead.Config{})
					d.Handle(func(w http.ResponseWriter, r *http.Request) { httpDrain(w, r); <-r.Context().Done() })
					send := func(ctx context.Context) error {
						req := httpRequest(ctx, t, http.MethodPost, d.URL, nil)
						spoil(req)
						return httpError(d.Client(b).Do(req))
					}
					if nested {
						require.Error(t, b.Do(t.Context(), send))
					} else {
						require.Error(t, send(t.Context()))
					}
					assert.Equal(t, httpTally{Ignored: 1}, httpTallyOf(b))
					time.Sleep(time.Minute)
				})
			})
		}
	}
}

// It works through Request.Cancel as well as through the context.
func TestHTTPClientsOwnTimeoutIsTheCallersDeadline(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{SlowCall: time.Second}})
		client := d.Client(b)
		client.Timeout = 50 * time.Second
		d.Hang()
		require.Error(t, httpError(client.Get(d.URL)))
		assert.Equal(t, httpTally{Failed: 1}, httpTallyOf(b))
	})
}

func TestHTTPCallerGetsTheCauseOfItsCancellation(t *testing.T) {
	for _, arrange := range []func(httpDep){func(d httpDep) { d.Hang() }, func(d httpDep) { d.stallAfter("start", nil) }} {
		httpInMemory(t, func(t *testing.T, d httpDep) {
			arrange(d)
			client := d.Client(newBulkhead(t, bulkhead.Config{}))
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(time.Second, func() { cancel(errBoom) })
			for range 2 { // the second time, it has ended before the call
				err := httpError(client.Do(httpRequest(ctx, t, http.MethodGet, d.URL, nil)))
				assert.ErrorIs(t, err, errBoom)
				assert.ErrorIs(t, err, context.Canceled)
			}
		})
	}
}

func TestHTTPUndeclaredTrailerArrivesAfterAnEmptyBody(t *testing.T) {
	server := bulkheadtest.NewServer(t, bulkheadtest.HTTP2)
	server.Handle(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(http.TrailerPrefix+"Grpc-Status", "7") })
	resp, err := server.Client(newBulkhead(t, bulkhead.Config{})).Get(server.URL)
	require.Equal(t, "200 ", httpText(resp, err))
	assert.Equal(t, "7", resp.Trailer.Get("Grpc-Status"))
}

func TestHTTPIdleTimeoutEndsASilence(t *testing.T) {
	for name, arrange := range map[string]func(httpDep){
		"before the headers": func(d httpDep) { d.Hang() },
		"during the body":    func(d httpDep) { d.stallAfter("start", nil) },
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b, start := newBulkhead(t, bulkhead.Config{Timeout: 10 * time.Minute, IdleTimeout: 30 * time.Second}), time.Now()
				arrange(d)
				err := httpError(d.Client(b).Post(d.URL, "text/plain", strings.NewReader("prompt")))
				require.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorContains(t, err, "30s")
				assert.Equal(t, 30*time.Second, time.Since(start))
				assert.Equal(t, httpTally{Failed: 1, TimedOut: 1}, httpTallyOf(b))
			})
		})
	}
}

func TestHTTPIdleTimeoutSparesWhatIsMovingAndTheCallersOwnTime(t *testing.T) {
	for name, call := range map[string]func(*testing.T, httpDep, *http.Client) error{
		"stream": func(_ *testing.T, d httpDep, client *http.Client) error {
			d.Stream(20, 20*time.Second)
			return httpError(client.Get(d.URL))
		},
		"slow reader": func(t *testing.T, d httpDep, client *http.Client) error {
			assert.ErrorIs(t, httpReadSlowly(httpOpen(t.Context(), t, client, d.URL).Body, time.Minute), io.EOF)
			return nil
		},
		"slow source": func(_ *testing.T, d httpDep, client *http.Client) error {
			d.Handle(httpDrain)
			return httpError(client.Post(d.URL, "text/plain", &httpTrickle{3, time.Minute}))
		},
		"slow link": func(_ *testing.T, d httpDep, client *http.Client) error {
			d.Handle(func(_ http.ResponseWriter, r *http.Request) {
				for err := error(nil); err == nil; time.Sleep(5 * time.Second) {
					_, err = io.CopyN(io.Discard, r.Body, 512<<10)
				}
			})
			return httpError(client.Post(d.URL, "text/plain", bytes.NewReader(make([]byte, 6<<20))))
		},
		"upload after the headers": func(_ *testing.T, d httpDep, client *http.Client) error {
			d.Handle(func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).EnableFullDuplex()
				w.(http.Flusher).Flush()
				httpDrain(w, r)
			})
			return httpError(client.Post(d.URL, "text/plain", &httpTrickle{5, 20 * time.Second}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b, start := newBulkhead(t, bulkhead.Config{Timeout: 10 * time.Minute, IdleTimeout: 30 * time.Second}), time.Now()
				require.NoError(t, call(t, d, d.Client(b)))
				assert.Greater(t, time.Since(start), 30*time.Second)
				assert.Equal(t, httpTally{Succeeded: 1}, httpTallyOf(b))
			})
		})
	}
}

// The upload's Read began before the answer, and waits for the caller's next message for good.
func TestHTTPIdleTimeoutEndsASilenceWhileTheUploadStaysOpen(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b, start := newBulkhead(t, bulkhead.Config{Timeout: 10 * time.Minute, IdleTimeout: 30 * time.Second}), time.Now()
		d.Handle(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			time.Sleep(time.Second)
			w.(http.Flusher).Flush()
			httpDrain(w, r)
		})
		require.ErrorIs(t, httpError(d.Client(b).Post(d.URL, "text/plain", httpStalledBody())), context.DeadlineExceeded)
		assert.Equal(t, 31*time.Second, time.Since(start))
		assert.Equal(t, httpTally{Failed: 1, TimedOut: 1}, httpTallyOf(b))
	})
}
