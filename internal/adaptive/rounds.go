package adaptive

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// roundCalls is the fewest calls in a round. It measures the cost of an
	// ordinary dependency to about a tenth.
	roundCalls = 24
	// roundTime is the shortest round. It spans the period of most quotas.
	roundTime = time.Second
	// unknownPerCall is how many calls that say nothing count as one toward a round.
	// They must count, because under one call's fan-out there are no others. If
	// the round has no others at all, each counts as one.
	unknownPerCall = 8
	// overtaken ends the wait for a round's calls, which may never end, once this
	// many times the round and the running calls have ended since it closed.
	overtaken = 4
)

// round is the calls that began in one stretch of time, under one limit.
// Grouping calls by when they end would favor the quick ones after each change.
type round struct {
	tally
	full bool // the slots ran out
	peak int  // the highest load at which a call succeeded

	opened                clock.Time
	began, ended, unknown int
	closedAt              uint64 // rounds.ended, when it closed
}

// starved reports whether the round served under half as much as before, because
// most calls said nothing. They hold slots while their nested calls find none, and
// the cost of the few that finish does not show it.
func (r *round) starved(before tally) bool {
	return 2*r.unknown > r.began && 2*r.successes/r.seconds < before.successes/before.seconds
}

// rounds sorts calls into rounds, and gives these back in order as they finish.
type rounds struct {
	queue []round // the last is open to new calls
	first uint32  // the number of queue[0]
	ended uint64  // calls, in any round or none
}

// restart forgets the calls that have begun, and those that begin before from.
func (q *rounds) restart(from clock.Time) {
	q.first += uint32(len(q.queue)) + 1 // the extra number is for the calls before from
	q.queue = append(q.queue[:0], round{opened: from})
}

// begin returns the round of a call. The round closes when it has enough
// calls, and has lasted at least the given time.
func (q *rounds) begin(now clock.Time, full bool, atLeast time.Duration) uint32 {
	if q.queue[len(q.queue)-1].opened > now.Add(roundTime) { // the first call, or the clock went back
		q.restart(now)
	}
	last := len(q.queue) - 1
	r := &q.queue[last]
	if now < r.opened {
		return q.first - 1
	}
	r.began++
	r.full = r.full || full
	enough := r.began-r.unknown+r.unknown/unknownPerCall >= roundCalls || r.unknown >= roundCalls && r.calls() == 0
	if lasted := now.Sub(r.opened); enough && lasted >= atLeast {
		r.seconds, r.closedAt = lasted.Seconds(), q.ended
		q.queue = append(q.queue, round{opened: now})
	}
	return q.first + uint32(last)
}

// anyClosed reports whether a round is waiting for its calls to end.
func (q *rounds) anyClosed() bool { return len(q.queue) > 1 }

// oldest returns the number of the first round that is still to be given back.
func (q *rounds) oldest() uint32 { return q.first }

// end counts a call. Its latency is a logarithm.
func (q *rounds) end(c Call, o Outcome, latency float64) {
	q.ended++
	if c.round-q.first >= uint32(len(q.queue)) {
		return
	}
	r, load := &q.queue[c.round-q.first], int(c.load)
	r.ended++
	switch o {
	case Succeeded:
		r.tally = r.then(tally{successes: 1, load: float64(load), latency: latency, squares: latency * latency}, 1)
		r.peak = max(r.peak, load)
	case Overloaded:
		r.overloads++
	default:
		r.unknown++
	}
}

// next removes the oldest round, if it has finished. It waits for every call,
// because the last are the slowest, and a round without them sets a standard that
// the others miss.
func (q *rounds) next(running int) (round, bool) {
	if !q.anyClosed() {
		return round{}, false
	}
	r := &q.queue[0]
	if r.ended < r.began && q.ended-r.closedAt < uint64(overtaken*(r.began+running)) {
		return round{}, false
	}
	q.queue = q.queue[1:]
	q.first++
	return *r, true
}
