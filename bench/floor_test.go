package bench

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// record stands for the one allocation of a call, which is also its context.
type record struct {
	parent context.Context
	cell   *atomic.Pointer[record]
	begun  time.Duration
	ended  atomic.Bool
	_      [3]*int
}

var (
	epoch   = time.Now()
	escaped *record
)

// viaFloor has the parts that no call can do without: two readings of the clock for
// its latency, a slot from a channel, one allocation, and the standard timeout if it has one.
func viaFloor(ctx context.Context, timeLimit time.Duration, fn work) guarded {
	slots := make(chan struct{}, 100)
	return func() (int, error) {
		begun, ctx := time.Since(epoch), ctx
		slots <- struct{}{}
		if escaped = new(record); timeLimit > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeLimit)
			defer cancel()
		}
		n, err := fn(ctx)
		<-slots
		_ = time.Since(epoch) - begun
		return n, err
	}
}

// records keeps what a bulkhead keeps of a call, and decides nothing. Each fact is one
// atomic write: the admission, a place among the running calls and its removal, the one
// release, and the success with its latency.
type records struct {
	slots           chan struct{}
	admitted, ended atomic.Int64
	running         [16]atomic.Pointer[record]
}

func newRecords() *records { return &records{slots: make(chan struct{}, 100)} }

func (k *records) begin(r *record) {
	r.begun = time.Since(epoch)
	k.slots <- struct{}{}
	r.cell = &k.running[k.admitted.Add(1)&15]
	r.cell.CompareAndSwap(nil, r)
}

func (k *records) end(r *record) {
	took := time.Since(epoch) - r.begun
	r.ended.CompareAndSwap(false, true)
	r.cell.Store(nil)
	k.ended.Add(1<<42 + int64(took))
	<-k.slots
}

// viaRecords is the floor of a call that keeps its records.
func viaRecords(ctx context.Context, fn work) guarded {
	kept := newRecords()
	return func() (int, error) {
		r := &record{parent: ctx}
		kept.begin(r)
		defer kept.end(r)
		return fn(r.parent)
	}
}

// floorTransport is the floor of a request: the records, a timeout, a copy of the request,
// a trace that shows its connection, a watch that frees the slot if the body is left
// open, and the clock read around each wait.
type floorTransport struct {
	inner http.RoundTripper
	kept  *records
}

func floorClient(inner http.RoundTripper) *http.Client {
	return &http.Client{Transport: &floorTransport{inner, newRecords()}}
}

type floorBody struct {
	io.ReadCloser
	record
	kept    *records
	req     http.Request
	trace   httptrace.ClientTrace
	waited  time.Duration
	cancel  context.CancelFunc
	unwatch func() bool
}

func (t *floorTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), time.Minute)
	body := &floorBody{kept: t.kept, cancel: cancel}
	t.kept.begin(&body.record)
	body.trace.GotConn = func(httptrace.GotConnInfo) {}
	body.req = *req.WithContext(httptrace.WithClientTrace(ctx, &body.trace))
	resp, err := t.inner.RoundTrip(&body.req)
	if body.waited = time.Since(epoch) - body.begun; err != nil {
		body.end()
		return nil, err
	}
	body.ReadCloser, resp.Body, body.unwatch = resp.Body, body, context.AfterFunc(ctx, body.end)
	return resp, nil
}

func (t *floorTransport) CloseIdleConnections() {
	(&http.Client{Transport: t.inner}).CloseIdleConnections()
}

func (b *floorBody) Read(buf []byte) (int, error) {
	begun := time.Since(epoch)
	n, err := b.ReadCloser.Read(buf)
	b.waited += time.Since(epoch) - begun
	return n, err
}

func (b *floorBody) Close() error {
	if b.unwatch() {
		defer b.end()
	}
	return b.ReadCloser.Close()
}

func (b *floorBody) end() {
	b.cancel()
	b.kept.end(&b.record)
}
