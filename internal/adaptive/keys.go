package adaptive

import (
	"slices"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// keysRemembered bounds the table. A key that drops out of it between its
	// calls has too few of them to move the limit.
	keysRemembered = 16
	// keyMemory is how long a quiet key shields the limit from another's trouble.
	keyMemory = 10 * time.Minute
	// keyWeight is that of a call in its key's shares, which so cover about ten calls.
	keyWeight = 0.1
)

// keyRecord has the shares of a key's recent calls that were overloaded, and late.
type keyRecord struct {
	key              string
	overloaded, late float64
	at               clock.Time
}

// recentKeys holds the keys that were seen last, the latest at the end.
type recentKeys []keyRecord

// standsOut notes a call, and reports whether its key was in far more trouble
// than the others. It goes by the key's earlier calls: leaving calls out for
// their own outcome would make the rest look better than they are.
func (k *recentKeys) standsOut(key string, overloaded, late bool, now clock.Time) bool {
	own := keyRecord{key: key}
	var sum keyRecord
	others := slices.DeleteFunc(*k, func(r keyRecord) bool {
		switch {
		case r.key == key:
			own = r
		case now.Sub(r.at).Abs() <= keyMemory:
			sum.overloaded, sum.late = sum.overloaded+r.overloaded, sum.late+r.late
			return false
		}
		return true
	})
	n := float64(len(others))
	out := n > 0 && (farOver(own.overloaded, sum.overloaded/n) || farOver(own.late, sum.late/n))

	if len(others) == keysRemembered {
		others = slices.Delete(others, 0, 1)
	}
	*k = append(others, keyRecord{key, share(own.overloaded, overloaded), share(own.late, late), now})
	return out
}

// farOver allows a key twice the others' share, and one bad call.
func farOver(own, others float64) bool { return own > 2*others+keyWeight }

func share(before float64, now bool) float64 {
	if now {
		return before + keyWeight*(1-before)
	}
	return before * (1 - keyWeight)
}
