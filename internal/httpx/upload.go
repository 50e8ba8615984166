package httpx

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
)

// Upload watches a request's body. It keeps a stalled reader from outlasting the
// request's context, and knows whether the reader was at fault. A nil Upload
// stands for a body that needs no watching.
type Upload struct {
	ctx    context.Context
	length int64 // as declared; 0 or less if unknown
	caller readTimer
	first  *body

	inside atomic.Int32 // calls of the reader's Read or Close that have not returned
	failed atomic.Bool
}

// WatchUpload wraps the body of req, which must be ours to modify. Time spent in
// its Read goes to caller. If showProgress is false, a body that net/http can send
// faster for knowing its type is left alone.
func WatchUpload(req *http.Request, caller Stopwatch, showProgress bool) *Upload {
	if req.Body == nil || req.Body == http.NoBody || hasFastPath(req, showProgress) {
		return nil
	}
	u := &Upload{ctx: req.Context(), length: req.ContentLength, caller: readTimer{caller: caller}}
	u.first = u.watch(req.Body)
	req.Body = u.first
	if getBody := req.GetBody; getBody != nil { // for a retry
		req.GetBody = func() (io.ReadCloser, error) {
			again, err := getBody()
			if err != nil {
				u.failed.Store(true)
				return nil, err
			}
			return u.watch(again), nil
		}
	} else {
		u.first.spare.Store(true)
	}
	return u
}

// nopCloser is the type that io.NopCloser gives to bytes, strings and files.
var nopCloser = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// oneRead is how much net/http reads at once. A smaller body has no progress to show.
const oneRead = 32 << 10

// hasFastPath reports whether the body has its declared length, cannot stall, and
// would go in one packet with the headers, or by sendfile.
func hasFastPath(req *http.Request, showProgress bool) bool {
	var reader io.Reader = req.Body
	if reflect.TypeOf(reader) == nopCloser {
		reader, _ = reflect.ValueOf(reader).Field(0).Interface().(io.Reader)
	}
	if req.ContentLength <= 0 || showProgress && req.ContentLength > oneRead {
		return false
	}
	switch r := reader.(type) {
	case *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return req.GetBody != nil && int64(r.(interface{ Len() int }).Len()) == req.ContentLength
	case *os.File:
		if req.URL == nil || req.URL.Scheme != "http" { // TLS rules out sendfile
			return false
		}
		info, statErr := r.Stat()
		offset, seekErr := r.Seek(0, io.SeekCurrent)
		return statErr == nil && seekErr == nil && info.Mode().IsRegular() && info.Size()-offset == req.ContentLength
	default:
		return false
	}
}

// Failed reports whether the reader returned an error, or did not have the declared length.
func (u *Upload) Failed() bool { return u != nil && u.failed.Load() }

func (u *Upload) roundTrip(rt http.RoundTripper, req *http.Request) (*http.Response, error) {
	if u == nil {
		return rt.RoundTrip(req)
	}
	defer u.caller.answered()
	if req.GetBody != nil { // so it is stored somewhere, and not arriving from a peer
		return rt.RoundTrip(req)
	}
	defer u.first.stopSparing()
	resp, err := u.roundTripOrLeave(rt, req)
	// A request can lose its HTTP/2 connection to retirement before anything is sent.
	// net/http then closes the body, and gives up because it cannot get another.
	for err != nil && u.first.spare.Load() && u.ctx.Err() == nil && strings.Contains(err.Error(), "cannot rewind body") {
		resp, err = u.roundTripOrLeave(rt, req)
	}
	return resp, err
}

// roundTripOrLeave returns when the context ends, even if the reader is stuck.
// net/http has dropped the connection by then, but waits for the reader, and
// closing does not interrupt one such as the body of a proxy's incoming request.
func (u *Upload) roundTripOrLeave(rt http.RoundTripper, req *http.Request) (*http.Response, error) {
	type result struct {
		resp     *http.Response
		err      error
		panicked any
	}
	results, left := make(chan result), make(chan struct{})
	go func() {
		r := result{err: errors.New("the transport ended its goroutine")}
		defer func() {
			r.panicked = recover()
			select {
			case results <- r:
			case <-left:
				if r.err == nil && r.resp != nil && r.resp.Body != nil {
					_ = r.resp.Body.Close()
				}
			}
		}()
		r.resp, r.err = rt.RoundTrip(req)
	}()

	var r result
	select {
	case r = <-results:
	case <-u.ctx.Done():
		// A body counts itself in before it looks at the context, so none gets stuck after this.
		if u.inside.Load() > 0 {
			close(left)
			return nil, u.ctx.Err()
		}
		r = <-results
	}
	if r.panicked != nil {
		panic(r.panicked)
	}
	return r.resp, r.err
}

// body is one reading of an upload. It is closed once, by the transport or by the context.
type body struct {
	upload  *Upload
	reader  io.Reader
	read    int64
	close   func() error
	unwatch func() bool
	closed  atomic.Bool

	// While spare is set, nothing has been read and the request may be sent again,
	// so a Close is only noted in closeDue.
	spare, closeDue atomic.Bool
}

func (u *Upload) watch(source io.ReadCloser) *body {
	b := &body{upload: u, reader: source}
	b.close = sync.OnceValue(func() error {
		b.closed.Store(true)
		return source.Close()
	})
	b.unwatch = context.AfterFunc(u.ctx, func() { _ = b.close() })
	return b
}

func (b *body) Read(buf []byte) (n int, err error) {
	u := b.upload
	u.inside.Add(1)
	defer u.inside.Add(-1)
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	b.spare.Store(false)
	b.closeDue.Store(false) // that was for an attempt which sent nothing

	u.caller.begin()
	n, err = b.reader.Read(buf)
	u.caller.end()

	b.read += int64(n)
	wrongLength := u.length > 0 && (b.read > u.length || err == io.EOF && b.read < u.length)
	if wrongLength || err != nil && err != io.EOF && !b.closed.Load() {
		u.failed.Store(true)
	}
	return n, err
}

func (b *body) Close() error {
	// stopSparing does these two in the other order, so one of us closes.
	if b.closeDue.Store(true); b.spare.Load() {
		return nil
	}
	u := b.upload
	u.inside.Add(1)
	defer u.inside.Add(-1)
	if u.ctx.Err() != nil {
		return nil // the context closes it, on a goroutine that may be kept waiting
	}
	b.unwatch()
	return b.close()
}

func (b *body) stopSparing() {
	if b.spare.Store(false); b.closeDue.Load() {
		_ = b.Close() // the request has its result already
	}
}

// readTimer counts an upload's reads as the caller's time, until the answer begins.
// From then on both directions are open, and a read that waits holds up nobody.
type readTimer struct {
	caller Stopwatch

	mu   sync.Mutex
	open int // reads that are being timed
	over bool
}

func (t *readTimer) begin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.over {
		t.open++
		t.caller.Start()
	}
}

func (t *readTimer) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over {
		t.caller.Start() // an interval of no length still shows progress
	} else {
		t.open--
	}
	t.caller.Stop()
}

func (t *readTimer) answered() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.over = true; t.open > 0; t.open-- {
		t.caller.Stop()
	}
}
