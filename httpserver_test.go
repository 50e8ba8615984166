package bulkhead_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

const httpUnavailable = "503 temporarily unavailable, please try again"

// guard puts h behind a Handler on b, and returns a client with room to spare.
func (d httpDep) guard(t *testing.T, b *bulkhead.Bulkhead, h http.HandlerFunc) *http.Client {
	d.Handle(bulkhead.Handler(b, h).ServeHTTP)
	return d.Client(newBulkhead(t, bulkhead.Config{Name: "caller", Limit: 10, Timeout: time.Hour}))
}

func httpServe(ctx context.Context, b *bulkhead.Bulkhead, h http.HandlerFunc) string {
	w := httptest.NewRecorder()
	bulkhead.Handler(b, h).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	return httpText(w.Result(), nil)
}

func TestHandlerAnswers503WhileItsSlotsAreHeld(t *testing.T) {
	httpEverywhere(t, func(t *testing.T, d httpDep) {
		b, proceed := newBulkhead(t, bulkhead.Config{}), make(chan struct{})
		client := d.guard(t, b, func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			<-proceed
			fmt.Fprint(w, "ok")
		})
		running := httpOpen(t.Context(), t, client, d.URL)
		refused := httpOpen(t.Context(), t, client, d.URL)
		close(proceed)
		assert.Equal(t, httpUnavailable, httpText(refused, nil))
		assert.Equal(t, "1", refused.Header.Get("Retry-After"))
		assert.Equal(t, "200 ok", httpText(running, nil))
		assert.Equal(t, httpTally{Succeeded: 1, Rejected: 1}, httpTallyOf(b))
	})
}

func TestHandlerTimeoutEndsTheContextButNotTheSlot(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Timeout: time.Second})
		client := d.guard(t, b, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Minute)
			fmt.Fprint(w, r.Context().Err(), ", holding ", b.Stats().InFlight)
		})
		assert.Equal(t, "200 context deadline exceeded, holding 1", httpText(client.Get(d.URL)))
		assert.Equal(t, httpTally{Failed: 1, TimedOut: 1}, httpTallyOf(b))
	})
}

func TestHandlerBlamesAPanicButNotAClientThatLeft(t *testing.T) {
	for name, tc := range map[string]struct {
		leaves bool
		panics error
		want   httpTally
	}{
		"panic":                       {panics: errBoom, want: httpTally{Failed: 1}},
		"abort":                       {panics: http.ErrAbortHandler, want: httpTally{Failed: 1}},
		"client left":                 {leaves: true, want: httpTally{Ignored: 1}},
		"client left, then a panic":   {leaves: true, panics: errBoom, want: httpTally{Failed: 1}},
		"client left, a proxy aborts": {leaves: true, panics: http.ErrAbortHandler, want: httpTally{Ignored: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			defer func() {
				got, _ := recover().(error)
				assert.Equal(t, tc.panics, got)
				assert.Equal(t, tc.want, httpTallyOf(b))
			}()
			httpServe(ctx, b, func(http.ResponseWriter, *http.Request) {
				if tc.leaves {
					cancel()
				}
				if tc.panics != nil {
					panic(tc.panics)
				}
			})
		})
	}
}

func TestHandlerNeverBorrowsButLends(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	assert.Equal(t, "200 <nil> "+httpUnavailable, httpServe(t.Context(), b, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, b.Do(r.Context(), succeed), httpServe(r.Context(), b, http.NotFound))
	}))
}

func TestHandlerDoesNotAnswer200ToARequestItNeverRan(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, httpUnavailable, httpServe(ctx, newBulkhead(t, bulkhead.Config{}), http.NotFound))
}

// The server removes these only from the request that it made itself.
func TestHandlerRemovesTheFilesOfAMultipartForm(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
	files := func() int {
		entries, err := os.ReadDir(dir)
		assert.NoError(t, err)
		return len(entries)
	}
	httpInMemory(t, func(t *testing.T, d httpDep) {
		var form bytes.Buffer
		writer := multipart.NewWriter(&form)
		file, err := writer.CreateFormFile("scan", "passport.png")
		require.NoError(t, err)
		fmt.Fprint(file, "too large for memory")
		require.NoError(t, writer.Close())

		post := func(client *http.Client) string {
			return httpText(client.Post(d.URL, writer.FormDataContentType(), bytes.NewReader(form.Bytes())))
		}
		parse := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, r.ParseMultipartForm(1))
			fmt.Fprint(w, files())
		})
		b := newBulkhead(t, bulkhead.Config{})
		client := d.guard(t, b, parse)
		assert.Equal(t, "200 1", post(client))
		assert.Zero(t, files())

		d.Handle(func(w http.ResponseWriter, r *http.Request) {
			parse(w, r)
			bulkhead.Handler(b, parse).ServeHTTP(w, r)
			parse(w, r)
		})
		assert.Equal(t, "200 111", post(client), "a form parsed further out is not Handler's to remove")
		synctest.Wait()
	})
}

func TestWriteUnavailableAnswersRejectionsOnly(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{})
	bulkheadtest.Saturate(t, b)
	after := func(d time.Duration) error { return &bulkhead.RejectedError{Name: "dep", RetryAfter: d} }
	for name, tc := range map[string]struct {
		err        error
		retryAfter string // "": not answered
	}{
		"nil":           {},
		"other error":   {err: errBoom},
		"timeout":       {err: context.DeadlineExceeded},
		"from a client": {err: httpError(bulkhead.NewClient(b, nil).Get(httpStubURL)), retryAfter: "1"},
		"sentinel":      {err: bulkhead.ErrRejected, retryAfter: "1"},
		"negative":      {err: after(-time.Hour), retryAfter: "1"},
		"whole":         {err: after(2 * time.Second), retryAfter: "2"},
		"rounded up":    {err: fmt.Errorf("pay: %w", after(2001*time.Millisecond)), retryAfter: "3"},
	} {
		t.Run(name, func(t *testing.T) {
			w, want := httptest.NewRecorder(), "200 "
			if tc.retryAfter != "" {
				want = httpUnavailable
			}
			assert.Equal(t, tc.retryAfter != "", bulkhead.WriteUnavailable(w, tc.err))
			assert.Equal(t, tc.retryAfter, w.Header().Get("Retry-After"))
			assert.Equal(t, want, httpText(w.Result(), nil))
		})
	}
}

func TestHandlerThatTimesOutInSilenceAnswers503WithoutAnInvitationToRetry(t *testing.T) {
	for want, begin := range map[string]func(http.ResponseWriter){
		"503 timed out": func(w http.ResponseWriter) {
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(http.StatusEarlyHints)
		},
		"202 ":      func(w http.ResponseWriter) { w.WriteHeader(http.StatusAccepted) },
		"200 start": func(w http.ResponseWriter) { fmt.Fprint(w, "start") },
	} {
		httpInMemory(t, func(t *testing.T, d httpDep) {
			b := newBulkhead(t, bulkhead.Config{})
			resp, err := d.guard(t, b, func(w http.ResponseWriter, r *http.Request) { begin(w); <-r.Context().Done() }).Get(d.URL)
			require.Equal(t, want, httpText(resp, err))
			assert.Empty(t, resp.Header.Get("Retry-After"))
			assert.Equal(t, httpTally{Failed: 1, TimedOut: 1}, httpTallyOf(b))
		})
	}
	assert.Equal(t, "200 ", httpServe(t.Context(), newBulkhead(t, bulkhead.Config{}), func(http.ResponseWriter, *http.Request) {}))
}

func TestHandlerLeavesAHijackedConnectionAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, d := newBulkhead(t, bulkhead.Config{}), httpDep{Server: bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)}
		client := d.guard(t, b, func(w http.ResponseWriter, r *http.Request) {
			conn, _, err := w.(http.Hijacker).Hijack()
			if assert.NoError(t, err) {
				<-r.Context().Done()
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nmine")
				assert.NoError(t, conn.Close())
			}
		})
		assert.Equal(t, "200 mine", httpText(client.Get(d.URL)))
		synctest.Wait()
		assert.Equal(t, httpTally{Ignored: 1}, httpTallyOf(b))
	})
}

func TestHandlerShowsTheRouteToOuterMiddleware(t *testing.T) {
	mux, r := http.NewServeMux(), httptest.NewRequest(http.MethodGet, "/orders/7", nil)
	mux.HandleFunc("GET /orders/{id}", http.NotFound)
	bulkhead.Handler(newBulkhead(t, bulkhead.Config{}), mux).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, "GET /orders/{id}", r.Pattern)
}

func TestHandlersTrialEndsWhenItsStreamBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 20, Breaker: &bulkhead.BreakerConfig{}})
		httpTrip(t, b, func() { _ = b.Do(t.Context(), fail) })
		time.Sleep(time.Minute)
		for range 20 {
			go httpServe(t.Context(), b, func(w http.ResponseWriter, r *http.Request) { w.(http.Flusher).Flush(); <-r.Context().Done() })
			synctest.Wait()
		}
		assert.Equal(t, bulkhead.CircuitClosed, b.Stats().Circuit)
	})
}

// The work is done by a handler, by the backend of a proxy, or by that of a proxy inside Handler.
func TestClientThatMisbehavesIsNotHeldAgainstTheServerOrItsBackend(t *testing.T) {
	work := func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			return
		}
		for chunk := make([]byte, 64<<10); r.Context().Err() == nil; {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	}
	post := func(body func() io.Reader) func(*testing.T, *http.Client, string) {
		return func(_ *testing.T, client *http.Client, url string) {
			_ = httpError(client.Post(url, "text/plain", body()))
		}
	}
	for fault, misbehave := range map[string]func(*testing.T, *http.Client, string){
		"slow upload": post(func() io.Reader { return &httpTrickle{100, time.Second} }),
		"broken body": post(func() io.Reader { return io.MultiReader(&httpTrickle{3, time.Second}, iotest.ErrReader(errBoom)) }),
		"oversized":   post(func() io.Reader { return bytes.NewReader(make([]byte, 2000)) }),
		"slow download": func(t *testing.T, client *http.Client, url string) {
			resp := httpOpen(t.Context(), t, client, url)
			defer resp.Body.Close()
			for err := error(nil); err == nil; time.Sleep(time.Second) {
				_, err = io.CopyN(io.Discard, resp.Body, 256<<10)
			}
		},
	} {
		for _, way := range []string{"handler", "proxy", "proxy in handler"} {
			t.Run(fault+", "+way, func(t *testing.T) {
				httpInMemory(t, func(t *testing.T, d httpDep) {
					b, handler := newBulkhead(t, bulkhead.Config{Timeout: 10 * time.Second}), http.Handler(http.HandlerFunc(work))
					if way != "handler" {
						backend := bulkheadtest.NewMemoryServer(t, d.protocol)
						backend.Handle(work)
						proxy := httpProxy(t, backend.URL, backend.Client(b))
						proxy.ErrorLog = log.New(io.Discard, "", 0)
						// A body of unknown length is flushed by a goroutine, which can wait on a
						// mutex behind a blocked Write. That stops a bubble's clock.
						proxy.ModifyResponse = func(resp *http.Response) error {
							resp.ContentLength = 1 << 40
							return nil
						}
						handler = proxy
					}
					if way != "proxy" {
						handler = bulkhead.Handler(b, handler)
					}
					d.Handle(func(w http.ResponseWriter, r *http.Request) {
						// Lets a pending Read end. The server would wait for it on a mutex, which stops a bubble's clock.
						defer time.Sleep(2 * time.Second)
						r = r.WithContext(r.Context())
						r.Body = io.NopCloser(r.Body) // from Go 1.27, so would the proxy's Close
						http.MaxBytesHandler(handler, 1000).ServeHTTP(w, r)
					})
					misbehave(t, d.Client(newBulkhead(t, bulkhead.Config{Timeout: time.Hour})), d.URL)
					time.Sleep(time.Minute)
					tally := httpTallyOf(b)
					assert.Equal(t, 1, tally.Ignored+tally.Succeeded, "%+v", tally)
				})
			})
		}
	}
}

func TestHandlerCutsOffAClientThatStalls(t *testing.T) {
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		uploads bool
	}{
		"Read":  {httpDrain, true},
		"Write": {handler: func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 8<<20)) }},
	} {
		for timeout, freedAt := range map[time.Duration]time.Duration{time.Second: time.Minute, 2 * time.Minute: 2 * time.Minute} {
			t.Run(fmt.Sprint(name, " ", timeout), func(t *testing.T) {
				httpInMemory(t, func(t *testing.T, d httpDep) {
					b := newBulkhead(t, bulkhead.Config{Timeout: timeout})
					client := d.guard(t, b, tc.handler)
					req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, d.URL, nil)
					require.NoError(t, err)
					if tc.uploads {
						req.Body, _ = io.Pipe()
					}
					go func() {
						if resp, err := client.Do(req); err == nil {
							<-req.Context().Done()
							_ = resp.Body.Close()
						}
					}()
					time.Sleep(freedAt - time.Second)
					assert.Equal(t, 1, b.Stats().InFlight)
					time.Sleep(3 * time.Second)
					assert.Zero(t, b.Stats().InFlight)
					assert.Equal(t, httpTally{Ignored: 1}, httpTallyOf(b))
				})
			})
		}
	}
}

// net/http cancels the context of a connection whose read deadline has passed, and
// would take the rest of an upload for a new request.
func TestHandlerClosesTheConnectionOfAClientThatItCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		var aborted atomic.Bool
		guarded := bulkhead.Handler(newBulkhead(t, bulkhead.Config{Timeout: time.Minute}), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
		}))
		server.Handle(func(w http.ResponseWriter, r *http.Request) {
			aborted.Store(assert.PanicsWithValue(t, http.ErrAbortHandler, func() { guarded.ServeHTTP(w, r) }))
		})
		body, _ := io.Pipe()
		require.Error(t, httpError(server.Client(newBulkhead(t, bulkhead.Config{Timeout: time.Hour})).Post(server.URL, "text/plain", body)))
		assert.True(t, aborted.Load())
	})
}

func TestHandlerFinishesAResponseThatItCouldNotCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", &httpTrickle{1, time.Hour})
		bulkhead.Handler(newBulkhead(t, bulkhead.Config{Timeout: time.Second}), http.HandlerFunc(httpDrain)).ServeHTTP(w, r)
		assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	})
}

func TestHandlerFinishesForASlowClientThatKeepsReading(t *testing.T) {
	text := strings.Repeat("0123456", 1<<20)
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	for name, handler := range map[string]http.HandlerFunc{
		"Write":       func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(text)) },
		"WriteString": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) },
		"ServeFile":   func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) },
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				resp := httpOpen(t.Context(), t, d.guard(t, newBulkhead(t, bulkhead.Config{Timeout: time.Second}), handler), d.URL)
				defer resp.Body.Close()
				var got strings.Builder
				for err := error(nil); err == nil; time.Sleep(10 * time.Second) {
					_, err = io.CopyN(&got, resp.Body, 64<<10)
				}
				assert.Zero(t, strings.Compare(text, got.String()), "got %d bytes of %d", got.Len(), len(text))
			})
		})
	}
}

func TestHandlerDoesNotCutOffAHijackedConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := httpDep{bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1), bulkheadtest.HTTP1}
		client := d.guard(t, newBulkhead(t, bulkhead.Config{Timeout: time.Second}), func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				time.Sleep(2 * time.Minute)
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate")
				assert.NoError(t, conn.Close())
			}
		})
		assert.Equal(t, "200 late", httpText(client.Get(d.URL)))
	})
}

// Closing an incoming HTTP/1.1 body does not interrupt its Read.
func TestStalledUploadThroughAProxyFreesItsSlotWithItsContext(t *testing.T) {
	httpOnSockets(t, func(t *testing.T, d httpDep) {
		d.Handle(httpDrain)
		b, ended := newBulkhead(t, bulkhead.Config{Timeout: 50 * time.Millisecond}), make(chan error, 1)
		proxy := httpProxy(t, d.URL, d.Client(b))
		proxy.ErrorHandler = func(_ http.ResponseWriter, _ *http.Request, err error) { ended <- err }
		front := httptest.NewServer(proxy)
		defer front.Close()
		conn, err := net.Dial("tcp", front.Listener.Addr().String())
		require.NoError(t, err)
		defer func() { assert.NoError(t, conn.Close()) }()
		fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: front.test\r\nContent-Length: 1000\r\n\r\nthe start")
		assert.ErrorIs(t, <-ended, context.DeadlineExceeded)
		assert.Zero(t, b.Stats().InFlight)
	})
}
