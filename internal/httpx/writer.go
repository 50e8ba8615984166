package httpx

import (
	"bufio"
	"io"
	"io/fs"
	"math"
	"net"
	"net/http"
	"sync/atomic"
)

// Writer is a handler's ResponseWriter. It knows whether the response has begun,
// and marks its writes as waits for the client.
type Writer struct {
	inner  http.ResponseWriter
	client *Client
	begun  atomic.Bool
}

// NewWriter wraps inner.
func NewWriter(inner http.ResponseWriter, client *Client) *Writer {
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

// piece is the most that is written at once, so that a slow client is not taken for a stalled one.
const piece = 64 << 10

func (w *Writer) noteProgress() {
	w.client.Stop()
	w.client.Start()
}

func writeInPieces[T string | []byte](w *Writer, data T, write func(io.Writer, T) (int, error)) (written int, err error) {
	w.startWriting()
	defer w.client.Stop()
	for {
		n, err := write(w.inner, data[written:min(written+piece, len(data))])
		if written += n; err != nil || n < piece || written == len(data) {
			return written, err
		}
		w.noteProgress()
	}
}

func (w *Writer) Write(buf []byte) (int, error) { return writeInPieces(w, buf, io.Writer.Write) }

// WriteString saves the copy that the inner writer would have saved.
func (w *Writer) WriteString(text string) (int, error) { return writeInPieces(w, text, io.WriteString) }

// ReadFrom lets the inner writer use sendfile.
func (w *Writer) ReadFrom(source io.Reader) (written int64, err error) {
	w.client.Start()
	defer w.client.Stop()
	rest, ok := source.(*io.LimitedReader)
	if !ok {
		rest = &io.LimitedReader{R: source, N: math.MaxInt64}
	}
	inner, ok := w.inner.(io.ReaderFrom)
	if !ok || !isFile(rest.R) {
		return io.Copy(w.inner, untimed{source, w})
	}
	w.begun.Store(true)
	for {
		n, err := inner.ReadFrom(io.LimitReader(rest.R, min(rest.N, piece))) // sendfile sees through one limit only
		if written, rest.N = written+n, rest.N-n; err != nil || n < piece {
			return written, err
		}
		w.noteProgress()
	}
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
		w.client.Leave()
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

// Close may read the rest of the body, to save the connection.
func (b *timedBody) Close() error {
	b.client.Start()
	defer b.client.Stop()
	return b.ReadCloser.Close()
}
