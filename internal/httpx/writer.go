package httpx

import (
	"bufio"
	"io"
	"io/fs"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/bulkhead/bulkhead/internal/stream"
)

// Writer is a handler's ResponseWriter. It knows whether the response has begun,
// and gives the time spent writing to the client to a Stopwatch.
type Writer struct {
	inner  http.ResponseWriter
	client stream.CallerSide
	begun  atomic.Bool
}

// NewWriter wraps inner.
func NewWriter(inner http.ResponseWriter, client stream.CallerSide) *Writer {
	return &Writer{inner: inner, client: client}
}

// For returns w with the optional methods that net/http has for the protocol of r.
func (w *Writer) For(r *http.Request) http.ResponseWriter {
	if r.ProtoMajor == 1 {
		return http1Writer{w}
	}
	return http2Writer{w}
}

// Begun reports whether a final status has been given, or the connection taken over.
func (w *Writer) Begun() bool { return w.begun.Load() }

// Unwrap serves [http.ResponseController].
func (w *Writer) Unwrap() http.ResponseWriter { return w.inner }

// Header is that of the inner writer.
func (w *Writer) Header() http.Header { return w.inner.Header() }

// WriteHeader begins the response, unless the status is only informational.
func (w *Writer) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.begun.Store(true)
	}
	w.inner.WriteHeader(status)
}

func (w *Writer) startWriting() {
	w.begun.Store(true)
	w.client.Start()
}

func (w *Writer) Write(buf []byte) (int, error) {
	w.startWriting()
	defer w.client.Stop()
	return w.inner.Write(buf)
}

// WriteString saves the copy that the inner writer would have saved.
func (w *Writer) WriteString(text string) (int, error) {
	w.startWriting()
	defer w.client.Stop()
	return io.WriteString(w.inner, text)
}

// ReadFrom lets the inner writer use sendfile.
func (w *Writer) ReadFrom(source io.Reader) (int64, error) {
	if isFile(source) {
		w.begun.Store(true)
	} else {
		source = untimed{source, w}
	}
	w.client.Start()
	defer w.client.Stop()
	if inner, ok := w.inner.(io.ReaderFrom); ok {
		return inner.ReadFrom(source)
	}
	return io.Copy(w.inner, source)
}

// untimed is a source that may itself be slow, which is not the client's doing.
type untimed struct {
	source io.Reader
	w      *Writer
}

func (u untimed) Read(buf []byte) (int, error) {
	u.w.client.Stop()
	defer u.w.client.Start()
	n, err := u.source.Read(buf)
	if n > 0 {
		u.w.begun.Store(true)
	}
	return n, err
}

func isFile(source io.Reader) bool {
	if limited, ok := source.(*io.LimitedReader); ok {
		source = limited.R
	}
	file, ok := source.(interface{ Stat() (fs.FileInfo, error) })
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// FlushError serves [http.ResponseController].
func (w *Writer) FlushError() error {
	w.startWriting()
	defer w.client.Stop()
	w.client.Streaming()
	return http.NewResponseController(w.inner).Flush()
}

// Flush serves [http.Flusher].
func (w *Writer) Flush() { _ = w.FlushError() }

// CloseNotify is deprecated, but some routers call it without checking that it is there.
func (w *Writer) CloseNotify() <-chan bool {
	if inner, ok := w.inner.(interface{ CloseNotify() <-chan bool }); ok {
		return inner.CloseNotify()
	}
	return nil
}

type http1Writer struct{ *Writer }

func (w http1Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.inner).Hijack()
	if err == nil {
		w.begun.Store(true)
		w.client.Streaming()
		w.client.Start() // and never stopped: from here on, the client decides how long it takes
	}
	return conn, buffers, err
}

type http2Writer struct{ *Writer }

func (w http2Writer) Push(target string, opts *http.PushOptions) error {
	if inner, ok := w.inner.(http.Pusher); ok {
		return inner.Push(target, opts)
	}
	return http.ErrNotSupported
}

// TimeBody gives the time spent reading an incoming request's body to client.
func TimeBody(body io.ReadCloser, client Stopwatch) io.ReadCloser {
	if body == nil || body == http.NoBody {
		return body
	}
	return &timedBody{body, client}
}

type timedBody struct {
	io.ReadCloser
	client Stopwatch
}

func (b *timedBody) Read(buf []byte) (int, error) {
	b.client.Start()
	defer b.client.Stop()
	return b.ReadCloser.Read(buf)
}
