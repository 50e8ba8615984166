package bench

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"testing"
	"time"
)

// record stands for the one allocation of a call, which is also its context.
type record struct {
	parent context.Context
	ended  atomic.Bool
	_      [8]*int
}

var escaped *record

// BenchmarkFloor times the parts that no call can do without: two readings of the
// clock for its latency, a slot from a channel, and one allocation for its context.
func BenchmarkFloor(b *testing.B) {
	epoch, slots := time.Now(), make(chan struct{}, 100)
	call := func() {
		begun := time.Since(epoch)
		slots <- struct{}{}
		escaped = new(record)
		<-slots
		_ = time.Since(epoch) - begun
	}
	run := func(name string, fn func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				fn()
			}
		})
	}
	run("clock", func() { _ = time.Since(epoch) })
	run("call", call)
	run("call-with-timeout", func() {
		_, cancel := context.WithTimeout(background, time.Minute)
		call()
		cancel()
	})
}

// viaRecords is the floor of a call that keeps what a bulkhead keeps, and decides nothing.
// Each fact is one atomic write: the admission, a place among the running calls and its
// removal, the one release, the latency's bucket and its sum, and the breaker's success.
func viaRecords(ctx context.Context, fn work) guarded {
	epoch, slots := time.Now(), make(chan struct{}, 100)
	var kept struct {
		admitted, bucket, sum, successes atomic.Int64
		running                          [16]atomic.Pointer[record]
	}
	return func() (int, error) {
		begun := time.Since(epoch)
		slots <- struct{}{}
		r := &record{parent: ctx}
		cell := &kept.running[kept.admitted.Add(1)&15]
		cell.CompareAndSwap(nil, r)
		defer func() {
			took := time.Since(epoch) - begun
			r.ended.CompareAndSwap(false, true)
			cell.Store(nil)
			kept.bucket.Add(1)
			kept.sum.Add(int64(took))
			kept.successes.Add(1)
			<-slots
		}()
		return fn(r.parent)
	}
}

// floorTransport is the least that guards a request: a slot, a timeout, a copy of the
// request, a trace that shows its connection, and a watch that frees the slot if the
// body is left open. It counts nothing and reads no clock.
type floorTransport struct {
	inner http.RoundTripper
	slots chan struct{}
}

func floorClient(inner http.RoundTripper) *http.Client {
	return &http.Client{Transport: &floorTransport{inner, make(chan struct{}, callers)}}
}

type floorBody struct {
	io.ReadCloser
	slots   chan struct{}
	req     http.Request
	trace   httptrace.ClientTrace
	cancel  context.CancelFunc
	unwatch func() bool
}

func (t *floorTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.slots <- struct{}{}
	ctx, cancel := context.WithTimeout(req.Context(), time.Minute)
	body := &floorBody{slots: t.slots, cancel: cancel}
	body.trace.GotConn = func(httptrace.GotConnInfo) {}
	body.req = *req.WithContext(httptrace.WithClientTrace(ctx, &body.trace))
	resp, err := t.inner.RoundTrip(&body.req)
	if err != nil {
		body.end()
		return nil, err
	}
	body.ReadCloser, resp.Body, body.unwatch = resp.Body, body, context.AfterFunc(ctx, body.end)
	return resp, nil
}

func (b *floorBody) Close() error {
	if b.unwatch() {
		defer b.end()
	}
	return b.ReadCloser.Close()
}

func (b *floorBody) end() {
	b.cancel()
	<-b.slots
}
