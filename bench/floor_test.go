package bench

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

var escaped *[12]*int

// BenchmarkFloor times the parts that no call can do without: two readings of the
// clock for its latency, a slot from a channel, and one allocation for its context.
func BenchmarkFloor(b *testing.B) {
	epoch, slots := time.Now(), make(chan struct{}, 100)
	call := func() {
		begun := time.Since(epoch)
		slots <- struct{}{}
		escaped = new([12]*int)
		<-slots
		_ = time.Since(epoch) - begun
	}
	withTimeout := func() (context.Context, func()) { return context.WithTimeout(b.Context(), time.Minute) }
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
	// A request also has a context that can be canceled, a copy of itself, a watch
	// that frees its slot if the body is left open, and the clock read around its waits.
	req := httptest.NewRequest(http.MethodGet, "/", nil)
	run("request", func() {
		ctx, cancel := withTimeout()
		call()
		sent = req.WithContext(ctx)
		context.AfterFunc(ctx, func() {})()
		for range 4 {
			_ = time.Since(epoch)
		}
		cancel()
	})
}

var sent *http.Request
