package bulkhead_test

import (
	"bytes"
	"context"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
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
