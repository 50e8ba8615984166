// Package clock reads the monotonic clock as one integer, which costs half of
// [time.Now] and fits in an atomic.
package clock

import (
	"math"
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

// Std converts t to a standard time. It counts from the present, because the
// wall clock may have been set since the process started.
func (t Time) Std() time.Time {
	now := time.Now()
	return now.Add(t.Sub(Of(now)))
}

// Add returns t+d, or Never if that would overflow.
func (t Time) Add(d time.Duration) Time {
	sum := t + Time(d)
	if d > 0 && sum < t {
		return Never
	}
	return sum
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
