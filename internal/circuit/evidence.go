package circuit

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// leadFactor times MinCalls is how far failures must be ahead of successes,
	// by default, while some calls succeed. A dependency that fails a third of its
	// calls gets 20 ahead by chance once in millions of calls; one that fails 60%
	// does in a hundred.
	leadFactor = 2
	// certainFailures are enough to show that it is not only impatient calls that fail.
	certainFailures = 3
	// minFailingKeys must fail before the fault can be taken for a shared one.
	minFailingKeys = 3
	// maxFailingKeys bounds the memory for counting them.
	maxFailingKeys = 1000
)

// counts are running totals, or the difference of two. They may wrap around,
// and a redirect's success may be taken back.
type counts struct {
	successes, failures, slow int32
	fullTime                  time.Duration
}

func (c counts) since(from *counts) counts {
	return counts{max(c.successes-from.successes, 0), c.failures - from.failures, c.slow - from.slow, c.fullTime - from.fullTime}
}

func (c counts) calls() int { return int(c.successes + c.failures) }

func (c counts) failing(r *Rules) bool {
	return c.failures > 0 && float64(c.failures)/float64(c.calls()) >= r.FailureThreshold
}

// evidence is what a closed circuit holds against the dependency, beside its
// window. Successes take no lock, so it catches up with them at each failure.
type evidence struct {
	successes int32 // the total that it has caught up with

	lead       int           // of failures over successes, since they were last level
	leadFirst  uint32        // the Number of the first of those failures
	recountAt  int           // the lead below which counting the running calls cannot help
	retryAfter time.Duration // the latest that was asked for

	streak streak
}

// streak is the failures since the last success.
type streak struct {
	since    clock.Time
	all      int
	keyless  int           // of all, those with no key but the circuit's own
	certain  int           // of all, those that are not Doubtful
	counted  int           // those that are both, and so count toward the failure rate
	live     int           // of all, those that are not deferred work
	patience time.Duration // the most that a Doubtful one had
	keys     map[string]bool
}

func (e *evidence) catchUp(successes int32, now clock.Time) {
	if n := int(successes - e.successes); n > 0 || now < e.streak.since {
		e.successes, e.lead, e.recountAt, e.streak = successes, max(e.lead-n, 0), 0, streak{}
	}
}

// add notes a failure. It reports whether it counts toward the failure rate,
// which that of a key does only on the key's own circuit.
func (e *evidence) add(c *Call, ownKey string) bool {
	s := &e.streak
	s.all++
	if !c.Deferred {
		s.live++
	}
	if s.all == 1 {
		s.since = c.End
	}
	if s.all == 1 && e.lead == 0 || c.RetryAfter > 0 {
		e.retryAfter = c.RetryAfter
	}
	if c.Key == ownKey {
		s.keyless++
	} else if len(s.keys) < maxFailingKeys {
		if s.keys == nil {
			s.keys = map[string]bool{}
		}
		s.keys[c.Key] = true
	}
	if c.Result == Doubtful {
		s.patience = max(s.patience, c.patience())
		return false
	}
	s.certain++
	if c.Key != ownKey {
		return false
	}
	s.counted++
	e.lead++
	if e.lead == 1 || before(c.Number, e.leadFirst) {
		e.leadFirst = c.Number
	}
	return true
}

// failureRateTooHigh judges the window w after a failure. stillRunning counts the
// running calls that were admitted between a given one and that failure.
func (e *evidence) failureRateTooHigh(r *Rules, w counts, stillRunning func(first uint32) int) bool {
	if !w.failing(r) {
		return false
	}
	lead, need := e.lead, leadFactor*r.MinCalls
	if w.successes == 0 { // the window reaches back to the last success
		lead, need = e.streak.counted, r.MinCalls
	}
	if r.FixedWindow {
		lead = min(lead, int(w.failures)-int(w.successes))
	}
	if r.FixedRate {
		return w.calls() >= r.MinCalls || w.successes == 0 && lead >= need
	}
	if lead < need || e.lead < e.recountAt {
		return false
	}
	// Errors often come back sooner than answers, so the calls that began among
	// the failures and still run count as successes. When one of those fails, the
	// shortfall drops by two, so there is no need to count again before half of it is gone.
	short := need + stillRunning(e.leadFirst) - lead
	e.recountAt = e.lead + short/2
	return short <= 0
}

// nothingWorks reports whether calls, Doubtful ones among them, have failed for a whole window.
func (e *evidence) nothingWorks(r *Rules, now clock.Time) bool {
	s := &e.streak
	return s.keyless > s.counted && s.keyless >= r.MinCalls && now.Sub(s.since) >= r.Window
}

// mostKeysFail reports whether nothing has succeeded for a whole window, and more
// keys have failed in it than are still waiting for an answer.
func (e *evidence) mostKeysFail(r *Rules, pool *Pool, now clock.Time) bool {
	s := &e.streak
	if len(s.keys) < minFailingKeys || s.all < r.MinCalls || now.Sub(s.since) < r.Window {
		return false
	}
	waiting := map[string]bool{}
	for c := range pool.Running(now) {
		if !s.keys[c.Key] {
			waiting[c.Key] = true
		}
	}
	return len(s.keys) > len(waiting)
}

// failedPatience returns how patient a call may be and still be expected to fail.
// Deferred work does not make up the number for live calls, since its items may be bad.
func (e *evidence) failedPatience(r *Rules) time.Duration {
	if e.streak.certain >= certainFailures && e.streak.live >= r.MinCalls {
		return Unlimited
	}
	return e.streak.patience
}

func (e *evidence) isEmpty() bool { return e.lead == 0 && e.streak.all == 0 }

func (e *evidence) askedToWait() time.Duration { return e.retryAfter }

func before(a, b uint32) bool { return int32(a-b) < 0 }

// slowRun is the slow calls since the last prompt success.
type slowRun struct {
	successes int32      // the total after the latest of them
	since     clock.Time // when the prompt success ended
	length    int
}

// add notes a slow call, given the successes before it and when the last of
// those ended. It returns the length of the run, in calls and in time.
func (s *slowRun) add(c *Call, successes int32, lastSuccess clock.Time) (int, time.Duration) {
	if s.length == 0 || successes != s.successes {
		*s = slowRun{successes: successes, since: max(lastSuccess, c.Start)}
	}
	s.length++
	if c.Result.succeeded() {
		s.successes++
	}
	return s.length, c.End.Sub(s.since)
}
