// Package clock reads the monotonic clock as one integer, which costs half of
// [time.Now] and fits in an atomic.
package clock

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

// Time is nanoseconds since the process started. In a testing/synctest bubble
// it is far below zero and starts over with each bubble, so code that keeps a
// Time must expect the clock to go backwards.
type Time int64

// Never is later than any reading.
const Never Time = math.MaxInt64

var epoch = time.Now()

// Now returns the current time.
func Now() Time { return Time(time.Since(epoch)) }

// Of converts a standard time.
func Of(t time.Time) Time { return Time(t.Sub(epoch)) }

// DeadlineOf returns the deadline of ctx, or Never.
func DeadlineOf(ctx context.Context) Time {
	if deadline, ok := ctx.Deadline(); ok {
		return Of(deadline)
	}
	return Never
}

// anchor is one moment on both clocks.
type anchor struct {
	at  Time
	std time.Time
}

var recent atomic.Pointer[anchor]

// Std converts t to a standard time. The wall clock may have been set since the
// process started, so it counts from a reading within a second of now.
func (t Time) Std(now Time) time.Time {
	a := recent.Load()
	if a == nil || now.Sub(a.at).Abs() > time.Second {
		std := time.Now()
		a = &anchor{Of(std), std}
		recent.Store(a)
	}
	return a.std.Add(t.Sub(a.at))
}

// Add returns t+d, or Never if d is so long (146 years) that sums could overflow.
func (t Time) Add(d time.Duration) Time {
	if d >= 1<<62 {
		return Never
	}
	return t + Time(d)
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
