// Package histogram counts durations without a lock, in ten buckets a decade
// from 100 µs to 100 s.
package histogram

import (
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// Buckets is the number of buckets. The last has no upper bound.
	Buckets = 62
	// CoarseBounds is the number of bounds that Coarse keeps.
	CoarseBounds = 19
)

var (
	bounds      [Buckets - 1]time.Duration // inclusive upper bounds
	firstBucket [65]uint8                  // by bit length: the lowest bucket that can hold such a duration
	decade      = [10]time.Duration{100, 125, 160, 200, 250, 320, 400, 500, 630, 800}
)

func init() {
	unit := time.Microsecond
	for i := range bounds {
		bounds[i] = decade[i%10] * unit
		if i%10 == 9 {
			unit *= 10
		}
	}
	for length := range firstBucket {
		for _, bound := range bounds {
			if bits.Len64(uint64(bound)) < length {
				firstBucket[length]++
			}
		}
	}
}

// Histogram is ready to use as its zero value. Observe is safe for concurrent
// use; calls of Read must not overlap each other.
type Histogram struct {
	nanos   atomic.Int64 // observed since the last Read
	counts  [Buckets]atomic.Uint64
	seconds float64 // observed before it: 10,000 busy slots would overflow nanos in 11 days
}

// Observe counts d, which must not be negative.
func (h *Histogram) Observe(d time.Duration) {
	h.counts[bucketOf(d)].Add(1)
	h.nanos.Add(int64(d))
}

func bucketOf(d time.Duration) int {
	i := int(firstBucket[bits.Len64(uint64(d))])
	for i < len(bounds) && d > bounds[i] {
		i++
	}
	return i
}

// Read returns all that has been observed, and its sum in seconds.
func (h *Histogram) Read() (c Counts, seconds float64) {
	for i := range c {
		c[i] = h.counts[i].Load()
	}
	h.seconds += time.Duration(h.nanos.Swap(0)).Seconds()
	return c, h.seconds
}

// Batch holds observations on their way to a Histogram. A bucket's count and sum
// share one word, so each costs one atomic write and not two. The zero value is
// ready, and safe for concurrent use.
type Batch [Buckets]atomic.Uint64

// The low bits of a word hold 73 minutes of nanoseconds, and the rest four million observations.
const (
	sumBits  = 42
	maxSum   = 1<<sumBits - 1
	maxCount = 1<<(64-sumBits) - 1
)

// TryObserve counts d, unless its bucket is full or another write came in between.
func (b *Batch) TryObserve(d time.Duration) bool {
	word := &b[bucketOf(d)]
	old := word.Load()
	return old>>sumBits < maxCount && old&maxSum+uint64(d) <= maxSum && word.CompareAndSwap(old, old+1<<sumBits+uint64(d))
}

// MoveTo empties the batch into h, and returns how many observations it held.
func (b *Batch) MoveTo(h *Histogram) (n uint64) {
	for i := range b {
		if b[i].Load() != 0 {
			word := b[i].Swap(0)
			h.counts[i].Add(word >> sumBits)
			h.nanos.Add(int64(word & maxSum))
			n += word >> sumBits
		}
	}
	return n
}

// Counts is the number of observations in each bucket.
type Counts [Buckets]uint64

// Total returns the number of observations.
func (c *Counts) Total() (n uint64) {
	for _, count := range c {
		n += count
	}
	return n
}

// Since returns what was observed after earlier was read.
func (c *Counts) Since(earlier *Counts) (diff Counts) {
	for i := range c {
		diff[i] = c[i] - earlier[i]
	}
	return diff
}

// SumOfSquares estimates the sum of the observations' squares, in seconds squared.
// It takes each to be at the geometric middle of its bucket, and at most the highest bound.
func (c *Counts) SumOfSquares() (sum float64) {
	var lower float64
	for i, n := range c {
		upper := float64(bounds[min(i, len(bounds)-1)])
		sum, lower = sum+float64(n)*lower*upper, upper
	}
	return sum / float64(time.Second*time.Second)
}

// Quantile estimates the duration that a share q of the observations do not
// exceed. It is 0 without observations, and at most the highest bound.
func (c *Counts) Quantile(q float64) time.Duration {
	rank := q * float64(c.Total())
	if rank == 0 {
		return 0
	}
	var lower time.Duration
	for i, upper := range bounds {
		n := float64(c[i])
		if rank <= n {
			return lower + time.Duration(float64(upper-lower)*rank/n)
		}
		rank, lower = rank-n, upper
	}
	return lower
}

// Coarse merges the buckets into three a decade, at 1, 2.5 and 5, which is few
// enough to export.
func (c *Counts) Coarse() (upper [CoarseBounds]time.Duration, counts [CoarseBounds + 1]uint64) {
	j := 0
	for i, bound := range bounds {
		counts[j] += c[i]
		if step := decade[i%10]; step == 100 || step == 250 || step == 500 {
			upper[j] = bound
			j++
		}
	}
	counts[j] = c[Buckets-1]
	return upper, counts
}
