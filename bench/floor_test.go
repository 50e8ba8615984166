package bench

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"
)

var escaped *[12]*int

// BenchmarkFloor times the parts that no call can do without.
func BenchmarkFloor(b *testing.B) {
	b.Run("clock", func(b *testing.B) {
		start := time.Now()
		for b.Loop() {
			_ = time.Since(start)
		}
	})
	b.Run("channel", func(b *testing.B) {
		slots := make(chan struct{}, 100)
		for b.Loop() {
			slots <- struct{}{}
			<-slots
		}
	})
	b.Run("channel-parallel", func(b *testing.B) {
		slots := make(chan struct{}, 100)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				slots <- struct{}{}
				<-slots
			}
		})
	})
	b.Run("AfterFunc", func(b *testing.B) {
		for b.Loop() {
			context.AfterFunc(b.Context(), func() {})()
		}
	})
	b.Run("allocation", func(b *testing.B) {
		for b.Loop() {
			escaped = new([12]*int)
		}
	})
	b.Run("timer", func(b *testing.B) {
		for b.Loop() {
			time.AfterFunc(time.Minute, func() {}).Stop()
		}
	})
	for _, n := range []int{10, 10_000} {
		b.Run(fmt.Sprint("waiters-", n), func(b *testing.B) {
			slot := make(chan struct{}, 1)
			_ = spread(n, b.N, func(int) error { // none fails
				defer time.AfterFunc(time.Minute, func() {}).Stop()
				slot <- struct{}{}
				runtime.Gosched() // so that the others queue up
				<-slot
				return nil
			})
		})
	}
	b.Run("WithTimeout", func(b *testing.B) {
		for b.Loop() {
			_, cancel := context.WithTimeout(background, time.Minute)
			cancel()
		}
	})
}
