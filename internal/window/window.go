// Package window turns running totals into totals over the recent past.
//
// Counting each event into a time bucket would put a second write on every
// call. A Ring instead keeps copies of the totals as they stood at the last
// few ticks, and the recent total is the present one less the oldest copy.
package window

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Ring holds one sample for each tick of a sliding window. Due is safe for
// concurrent use; the other methods need the owner's lock.
type Ring[T any] struct {
	newest  atomic.Int64 // the clock.Time of samples[head]
	tick    time.Duration
	samples []T
	head    int
	filled  int
}

// Init divides span into ticks and starts the window at now.
func (r *Ring[T]) Init(span time.Duration, ticks int, now clock.Time, first T) {
	r.tick = max(span/time.Duration(ticks), 1)
	r.samples = make([]T, ticks+1)
	r.Restart(now, first)
}

// Restart forgets the past.
func (r *Ring[T]) Restart(now clock.Time, first T) {
	r.samples[0], r.head, r.filled = first, 0, 1
	r.newest.Store(int64(now))
}

// Due reports whether now is outside the newest tick, on either side.
func (r *Ring[T]) Due(now clock.Time) bool {
	return uint64(int64(now)-r.newest.Load()) >= uint64(r.tick)
}

// NewestTick returns when the newest tick began, and its length.
func (r *Ring[T]) NewestTick() (clock.Time, time.Duration) {
	return clock.Time(r.newest.Load()), r.tick
}

// Advance takes a sample for each tick that has begun since the last call, or
// restarts if the clock went backwards. Read now under the lock, so that an
// old reading is not mistaken for that.
func (r *Ring[T]) Advance(now clock.Time, sample func(at clock.Time) T) {
	at := clock.Time(r.newest.Load())
	if now < at {
		r.Restart(now, sample(now))
		return
	}
	missed := now.Sub(at) / r.tick
	kept := min(missed, time.Duration(len(r.samples)))
	at = at.Add((missed - kept) * r.tick)
	for range kept {
		at = at.Add(r.tick)
		r.head = (r.head + 1) % len(r.samples)
		r.samples[r.head] = sample(at)
		r.filled = min(r.filled+1, len(r.samples))
	}
	r.newest.Store(int64(at))
}

// All yields the samples that are no older than the span, oldest first.
func (r *Ring[T]) All(now clock.Time) iter.Seq2[clock.Time, *T] {
	return func(yield func(clock.Time, *T) bool) {
		for age := r.oldestAge(now); age >= 0; age-- {
			if !yield(r.at(age)) {
				return
			}
		}
	}
}

// Oldest returns the first sample that All would yield.
func (r *Ring[T]) Oldest(now clock.Time) (clock.Time, *T) { return r.at(r.oldestAge(now)) }

func (r *Ring[T]) oldestAge(now clock.Time) int {
	if r.filled == len(r.samples) && int64(now) > r.newest.Load() {
		return r.filled - 2
	}
	return r.filled - 1
}

func (r *Ring[T]) at(age int) (clock.Time, *T) {
	i := (r.head - age + len(r.samples)) % len(r.samples)
	return clock.Time(r.newest.Load()).Add(-time.Duration(age) * r.tick), &r.samples[i]
}
