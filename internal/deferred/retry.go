package deferred

import (
	"cmp"
	"math/rand/v2"
	"time"
)

const (
	defaultAttempts = 5
	// longestFailing is how long an item may fail under the default attempts. It
	// outlasts most outages, and keeps a dead dependency from holding items for ever.
	longestFailing = time.Hour

	firstBackoff   = time.Second
	longestBackoff = 30 * time.Second
)

// Tally is a running count of the calls that ended.
type Tally struct{ Succeeded, Failed int64 }

func (t Tally) minus(u Tally) Tally { return Tally{t.Succeeded - u.Succeeded, t.Failed - u.Failed} }

// witnesses are the calls that show whether an item's dependency works.
type witnesses struct{ live, items Tally }

// trouble is a running count of what may point to an outage.
type trouble struct {
	calls int64 // failed calls, the items included
	items int64 // failed or refused tries of items
}

// retries is one item's record of failures.
type retries struct {
	rests    int       // times that it has backed off
	failures int       // all of them
	used     int       // the failures that used up an attempt
	seen     witnesses // at its last failure
	lastErr  error     // nil until it fails

	trouble  trouble // when it was added, or at its last failure
	notAlone bool    // something else has gone wrong since it was added
}

// fail notes a failure, and reports whether it used up the last attempt.
// attempts is the exact number allowed, or zero for the default.
func (r *retries) fail(err error, attempts int, now witnesses) (last bool) {
	if r.failures++; attempts > 0 || r.failures == 1 || r.workedSince(now) {
		r.used++
	}
	r.lastErr, r.seen = err, now
	return r.used >= cmp.Or(attempts, defaultAttempts)
}

// failedAlone follows each fail. It reports whether the item has had the default
// attempts, and its own failures are all the trouble since it was added.
func (r *retries) failedAlone(now trouble) bool {
	r.notAlone = r.notAlone || now != trouble{calls: r.trouble.calls + 1, items: r.trouble.items + 1}
	r.trouble = now
	return r.failures >= defaultAttempts && !r.notAlone
}

// workedSince reports whether most calls have succeeded since the item last
// failed. Live calls decide if there were any, as a backlog may be full of bad items.
func (r *retries) workedSince(now witnesses) bool {
	t := now.live.minus(r.seen.live)
	if t.Succeeded <= 0 && t.Failed <= 0 {
		t = now.items.minus(r.seen.items)
	}
	return t.Succeeded > 0 && t.Succeeded >= t.Failed
}

func (r *retries) lastError() error { return r.lastErr }

// backoff returns the wait before the next try. The jitter spreads out the
// items that failed together.
func (r *retries) backoff() time.Duration {
	d := min(firstBackoff<<min(r.rests, 10), longestBackoff)
	r.rests++
	return d + rand.N(d/4)
}
