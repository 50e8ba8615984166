package httpx_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/httpx"
)

// slowWriter takes a second for each write, and notes what ReadFrom was given.
type slowWriter struct {
	http.ResponseWriter
	source io.Reader
}

func (*slowWriter) Write(buf []byte) (int, error) {
	time.Sleep(time.Second)
	return len(buf), nil
}

func (*slowWriter) Flush() { time.Sleep(time.Second) }

func (w *slowWriter) ReadFrom(source io.Reader) (int64, error) {
	w.source = source
	return io.Copy(struct{ io.Writer }{w}, source)
}

func newWriter(inner http.ResponseWriter, watch *stopwatch) *httpx.Writer {
	return httpx.NewWriter(inner, httpx.WatchClient(inner, watch, -1, clock.Now()))
}

func TestWriterKnowsWhetherItHasBegunAndTimesOnlyTheClient(t *testing.T) {
	for name, tc := range map[string]struct {
		use   func(http.ResponseWriter)
		begun bool
		took  time.Duration
	}{
		"Header":      {use: func(w http.ResponseWriter) { w.Header().Set("A", "b") }},
		"103":         {use: func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) }},
		"204":         {use: func(w http.ResponseWriter) { w.WriteHeader(http.StatusNoContent) }, begun: true},
		"Write":       {use: func(w http.ResponseWriter) { fmt.Fprint(w, "x") }, begun: true, took: time.Second},
		"WriteString": {use: func(w http.ResponseWriter) { _, _ = io.WriteString(w, "x") }, begun: true, took: time.Second},
		"Flush":       {use: func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, begun: true, took: time.Second},
		"empty copy":  {use: func(w http.ResponseWriter) { _, _ = io.Copy(w, pause(time.Hour)) }},
		"slow source": {begun: true, took: time.Second, use: func(w http.ResponseWriter) {
			_, _ = w.(io.ReaderFrom).ReadFrom(io.MultiReader(pause(time.Hour), strings.NewReader("x")))
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var watch stopwatch
			w := newWriter(&slowWriter{ResponseWriter: httptest.NewRecorder()}, &watch)
			tc.use(w)
			assert.Equal(t, tc.begun, w.Begun(), name)
			assert.Equal(t, tc.took, watch.elapsed(), name)
		})
	}
}

func TestWriterHandsAFileOnForSendfile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := &slowWriter{ResponseWriter: httptest.NewRecorder()}
		w := newWriter(inner, new(stopwatch))
		http.ServeContent(w, httptest.NewRequest(http.MethodGet, "/", nil), "a.txt", time.Time{}, file(t, "text"))
		require.IsType(t, new(io.LimitedReader), inner.source)
		assert.IsType(t, new(os.File), inner.source.(*io.LimitedReader).R)
	})
}

func TestWriterHasTheMethodsOfTheServersOwn(t *testing.T) {
	methods := func(w http.ResponseWriter) []bool {
		_, flushes := w.(http.Flusher)
		_, hijacks := w.(http.Hijacker)
		_, pushes := w.(http.Pusher)
		notifier, notifies := w.(interface{ CloseNotify() <-chan bool })
		deadlineErr := http.NewResponseController(w).SetWriteDeadline(time.Time{})
		return []bool{flushes, hijacks, pushes, notifies && notifier.CloseNotify() != nil, deadlineErr == nil}
	}
	inMemory(t, "", func(t *testing.T, p bulkheadtest.Protocol) {
		server := bulkheadtest.NewMemoryServer(t, p)
		server.Handle(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, methods(w), methods(newWriter(w, new(stopwatch)).For(r)))
		})
		assert.NoError(t, newClient(httpx.Shape{}, server.WrapTransport).get(anyHost))
	})
}
