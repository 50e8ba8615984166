package httpx_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/httpx"
)

// source is a body that cannot be read again, or once it is closed.
type source struct {
	io.Reader
	onClose func()
	closes  atomic.Int32
}

func (s *source) Read(buf []byte) (int, error) {
	if s.closes.Load() > 0 {
		return 0, os.ErrClosed
	}
	return s.Reader.Read(buf)
}

func (s *source) Close() error {
	if s.closes.Add(1); s.onClose != nil {
		s.onClose()
	}
	return nil
}

// pause is a reader that takes this long to say that it is empty.
type pause time.Duration

func (p pause) Read([]byte) (int, error) {
	time.Sleep(time.Duration(p))
	return 0, io.EOF
}

func drain(_ http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

func TestStalledUploadEndsWithItsContext(t *testing.T) {
	for name, stalled := range map[string]func() *source{
		"in a Read that Close ends": func() *source {
			r, _ := io.Pipe()
			return &source{Reader: r, onClose: func() { r.CloseWithError(errBoom) }}
		},
		"in a Read that nothing ends": func() *source { return &source{Reader: pause(time.Hour)} },
		"in Close":                    func() *source { return &source{Reader: pause(0), onClose: func() { time.Sleep(time.Hour) }} },
	} {
		inMemory(t, name, func(t *testing.T, p bulkheadtest.Protocol) {
			server, body, start := bulkheadtest.NewMemoryServer(t, p), stalled(), time.Now()
			server.Hang()
			c := newClient(httpx.Shape{Size: 1}, server.WrapTransport)
			c.timeout = time.Second
			upload, err := c.do(request(http.MethodPost, anyHost, body), false)
			require.Error(t, err)
			assert.Equal(t, time.Second, time.Since(start))
			time.Sleep(2 * time.Hour)
			assert.EqualValues(t, 1, body.closes.Load())
			assert.False(t, upload.Failed())
		})
	}
}

func TestUploadWaitsForATransportThatIsStillWorkingAndPassesOnItsPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := newClient(httpx.Shape{}, func(*http.Transport) http.RoundTripper {
			return stub(func(*http.Request) (*http.Response, error) { time.Sleep(time.Minute); panic(errBoom) })
		}), time.Now()
		c.timeout = time.Second
		assert.PanicsWithValue(t, errBoom, func() { _, _ = c.do(request(http.MethodPost, anyHost, &source{}), false) })
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestUploadKnowsWhenItsReaderWasAtFault(t *testing.T) {
	for name, tc := range map[string]struct {
		body   func() io.Reader
		length int64
	}{
		"error":              {body: func() io.Reader { return iotest.ErrReader(errBoom) }},
		"error behind bufio": {body: func() io.Reader { return bufio.NewReader(iotest.ErrReader(errBoom)) }, length: 5},
		"too short":          {body: func() io.Reader { return strings.NewReader("order") }, length: 6},
		"too long":           {body: func() io.Reader { return strings.NewReader("order") }, length: 4},
		"short file":         {body: func() io.Reader { return file(t, "order") }, length: 6},
	} {
		inMemory(t, name, func(t *testing.T, p bulkheadtest.Protocol) {
			server, req := bulkheadtest.NewMemoryServer(t, p), request(http.MethodPost, anyHost, tc.body())
			server.Hang()
			req.ContentLength = tc.length
			upload, err := newClient(httpx.Shape{}, server.WrapTransport).do(req, false)
			require.Error(t, err)
			assert.True(t, upload.Failed())
		})
	}
	inMemory(t, "the server hangs up", func(t *testing.T, p bulkheadtest.Protocol) {
		server := bulkheadtest.NewMemoryServer(t, p)
		server.Handle(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		body := &source{Reader: strings.NewReader(strings.Repeat("x", 4<<20))}
		upload, err := newClient(httpx.Shape{}, server.WrapTransport).do(request(http.MethodPost, anyHost, body), false)
		require.Error(t, err)
		assert.False(t, upload.Failed())
	})
}

func TestUploadThatWasClosedUnreadIsSentAgain(t *testing.T) {
	for firstReads, wantAttempts := range []int{2, 1} {
		body, attempts := &source{Reader: strings.NewReader("order")}, 0
		c := newClient(httpx.Shape{}, func(*http.Transport) http.RoundTripper {
			return stub(func(req *http.Request) (*http.Response, error) {
				defer req.Body.Close()
				if attempts++; attempts == 1 {
					_, _ = io.CopyN(io.Discard, req.Body, int64(firstReads))
					return nil, errors.New("net/http: cannot rewind body after connection loss")
				}
				return &http.Response{Body: http.NoBody}, iotest.TestReader(req.Body, []byte("order"))
			})
		})
		_, err := c.do(request(http.MethodPost, anyHost, body), false)
		assert.Equal(t, wantAttempts == 2, err == nil)
		assert.Equal(t, wantAttempts, attempts)
		assert.EqualValues(t, 1, body.closes.Load())
	}
}

func TestUploadTimesItsReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watch stopwatch
		req := request(http.MethodPost, anyHost, io.MultiReader(pause(time.Second), strings.NewReader("order"), pause(time.Second)))
		httpx.WatchUpload(req, &watch, false)
		require.NoError(t, iotest.TestReader(req.Body, []byte("order")))
		assert.Equal(t, 2*time.Second, watch.elapsed())
	})
}

func file(t *testing.T, text string) *os.File {
	path := filepath.Join(t.TempDir(), "upload")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	f, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// sendfileSpy sees what net.TCPConn would be given.
type sendfileSpy struct {
	net.Conn
	possible *atomic.Bool
}

func (s sendfileSpy) ReadFrom(r io.Reader) (int64, error) {
	if limited, ok := r.(*io.LimitedReader); ok {
		_, ok = limited.R.(syscall.Conn)
		s.possible.Store(ok)
	}
	return io.Copy(s.Conn, r)
}

func TestFileIsSentBySendfile(t *testing.T) {
	server := bulkheadtest.NewServer(t, bulkheadtest.HTTP1)
	server.Handle(drain)
	var possible atomic.Bool
	c := newClient(httpx.Shape{}, func(own *http.Transport) http.RoundTripper {
		dial := own.DialContext
		own.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return sendfileSpy{conn, &possible}, err
		}
		return own
	})
	req := request(http.MethodPut, server.URL, file(t, strings.Repeat("x", 1<<20)))
	req.ContentLength = 1 << 20
	_, err := c.do(req, false)
	require.NoError(t, err)
	assert.True(t, possible.Load())
}

func TestBodyInMemoryIsWatchedOnlyIfItHasProgressToShow(t *testing.T) {
	for _, size := range []int{0, 5, 1 << 20} {
		for _, showProgress := range []bool{false, true} {
			req := request(http.MethodPost, anyHost, strings.NewReader(strings.Repeat("x", size)))
			assert.Equal(t, showProgress && size > 5, httpx.WatchUpload(req, new(stopwatch), showProgress) != nil)
		}
	}
}
