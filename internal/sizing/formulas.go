// Package sizing works out how many slots a load needs, and judges a limit by the
// traffic that it has met.
package sizing

import (
	"math"
	"sort"
)

const (
	// DefaultHeadroom is the share of slots that is added to the minimum.
	DefaultHeadroom = 0.25
	// DefaultRejection is the share of calls that may find no slot.
	DefaultRejection = 0.01
)

// LittlesLaw returns the whole slots for busy calls at once, without and with
// headroom. They may be too many for an int.
func LittlesLaw(busy, headroom float64) (minimum, withHeadroom float64) {
	minimum = roundUp(busy)
	return minimum, roundUp(minimum * (1 + headroom))
}

// Lean returns the smallest limit that rejects no more than the given share of
// calls, or most+1 if none up to most does.
func Lean(busy, rejection float64, most int) int {
	return 1 + sort.Search(most, func(i int) bool { return ErlangB(busy, 1+i) <= rejection })
}

// ErlangB returns the share of calls that find no slot, if they arrive at random
// and would keep busy slots in use on average.
func ErlangB(busy float64, limit int) float64 {
	// 1/B is the sum over k of limit!/((limit-k)! a^k). The terms soon vanish or
	// overflow, so this takes some √limit steps where the usual recurrence takes limit.
	sum, term := 1.0, 1.0
	for n := limit; n > 0 && term > sum*1e-18; n-- {
		term *= float64(n) / busy
		sum += term
	}
	return 1 / sum
}

// roundUp rounds up to at least 1, but not for an error in the last digits:
// 100 × 0.07 is 7.000000000000001 in floating point.
func roundUp(x float64) float64 { return max(math.Ceil(x*(1-1e-13)), 1) }
