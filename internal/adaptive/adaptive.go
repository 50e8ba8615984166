// Package adaptive chooses a concurrency limit from how calls end.
//
// Calls are measured in rounds. A round's cost is the time that a success takes,
// with overloads charged as wasted calls. The controller learns the usual cost
// while there are slots to spare, and then, after each round:
//
//   - If the cost is high and the dependency is under strain, it cuts the limit
//     as a trial. The cut stays only if the cost falls with it. Otherwise load was
//     not the cause: the limit goes back, and the new cost becomes the usual one.
//   - If calls are refused but not slow, it tries a small cut before the trial.
//   - If the cost is usual, it raises the limit, by more each time.
//   - If nothing succeeds, a cut loses nothing. It halves the limit without a
//     trial, and successes win the slots back.
package adaptive

import (
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Costs and latencies are logarithms, so that 0.25 is a factor of 1.28.
const (
	slack = 0.25 // a cost this far over the usual is a queue just long enough to keep a server busy
	slow  = 0.5  // a call this far over the usual latency has been kept waiting

	// A difference in cost must pass this many standard errors.
	likely  = 1.75
	certain = 3.5

	usualMemory = 0.9 // the weight that the usual cost keeps against a new round

	trialCut   = 0.29 // a quarter: the least whose effect stands out from the noise
	deepestCut = 1.1  // two thirds: the most that a mistake may cost
	followed   = 0.45 // the cost follows the load if it moves by this share of the load's move

	strays  = 0.05 // an overloaded share of the calls that need not mean a quota is reached
	failing = 0.2  // an overloaded share of the calls that is trouble
	surge   = 2.0  // this many times the usual rate of calls is more than chance
	growing = 1.5  // this many times a round's load is running: the load has not settled

	easeTo   = 0.95 // of the load. A quota is met sharply, so a small cut often ends the refusals.
	headroom = 1.2  // times the slots that a quota lets through, so that random arrivals can use it all
	easeHold = 20   // rounds before the load that was refused is tried again

	firstStep, largestStep = 0.05, 0.3 // of the limit, for a raise

	// The usual cost may have been learned with a queue in it, so a pool that stays
	// full gets a trial that nothing prompted: after this many rounds, so that
	// it costs under 1% of the calls. A trial lasts until the pool has turned over,
	// so a round with fewer calls than slots counts only in part.
	probeEvery = 64

	collapse = 10  // overloads, with no success between them, that mean nothing is getting through
	regainTo = 1.5 // times the usual load is what successes win back afterwards
)

// Outcome is what a call says about the dependency's load.
type Outcome uint8

// The outcomes.
const (
	Unknown    Outcome = iota // canceled, rejected, or failed for another reason
	Succeeded                 // the dependency answered
	Overloaded                // it timed out, or asked for less load
	Abandoned                 // its caller's deadline passed: an overload, unless it was quicker than a slow call
)

// Call is what Begin gives out and End takes back.
type Call struct {
	round uint32
	load  uint32 // the calls running, itself included
}

// Sample is how a call ended.
type Sample struct {
	Outcome Outcome
	Start   clock.Time
	Latency time.Duration // until the dependency answered, or the call failed
	Key     string
}

// Change is a move of the limit, unless From and To are equal.
type Change struct {
	From, To int
	Turned   bool // the move before it went the other way
	Cause    string
}

// move is what the last round led to.
type move uint8

const (
	held move = iota
	eased
	tried
)

// Controller moves a limit between a floor and a top. Call Reset first. It is
// not safe for concurrent use.
type Controller struct {
	floor, top, limit int
	running           int
	rounds            rounds
	keys              recentKeys
	falling           bool
	cause             string // of the last move

	usual   tally // calls that met no queue
	last    tally // the last round
	wasHigh bool  // its cost
	settled bool  // usual is more than the first round, whose calls may have met one another

	move       move
	before     int     // the limit that a failed trial goes back to
	step       float64 // of the last raise, if the last round led to one
	refusedAt  int     // a limit to stay under for hold more rounds
	hold       int
	fullRounds float64 // since the last trial

	judgedAny bool // a call has succeeded or met overload
	cautious  bool // the first of those met overload, and the limit has not moved since

	timeouts int        // in a row
	lastGood clock.Time // the latest start of a call that succeeded
	halvedAt uint32     // the first round since the last collapse
	regain   int        // after a collapse, the limit that successes climb to; else 0
}

// Reset forgets what was learned, and starts again from top. The floor is cut to
// fit between 1 and top. Calls that are running must still be ended.
func (c *Controller) Reset(floor, top int) {
	*c = Controller{floor: min(max(floor, 1), top), top: top, limit: top, running: c.running, rounds: c.rounds, lastGood: math.MinInt64}
	c.rounds.restart(clock.Never)
	c.halvedAt = c.rounds.oldest()
}

// RestartAt is Reset with the same floor and top, but starts from limit.
func (c *Controller) RestartAt(limit int) {
	c.Reset(c.floor, c.top)
	c.limit = limit
}

// Limit returns the limit to use.
func (c *Controller) Limit() int { return c.limit }

// Top returns the highest that the limit can go.
func (c *Controller) Top() int { return c.top }

// Begin counts an admitted call. With full, no slot was left for another.
func (c *Controller) Begin(now clock.Time, full bool) Call {
	c.running++
	atLeast := roundTime
	if c.usual.empty() && !c.rounds.anyClosed() {
		atLeast = 0 // the first calls are the only ones sure to meet no queue of our making
	}
	return Call{round: c.rounds.begin(now, full || c.running >= c.limit, atLeast), load: uint32(c.running)}
}

// End counts the end of a call, and returns what that did to the limit.
func (c *Controller) End(call Call, s Sample, now clock.Time) Change {
	c.running--
	from := c.limit
	latency := math.Log(max(s.Latency, time.Microsecond).Seconds())
	late := !c.usual.empty() && latency > c.usual.meanLatency()+slow
	outcome := c.blame(s, late, now)

	if int32(call.round-c.halvedAt) >= 0 { // older calls ran under a limit that is gone
		c.heedFirstAnswer(outcome)
		c.watchForCollapse(outcome, late, s.Start, now)
	}
	c.rounds.end(call, outcome, latency)
	for r, ok := c.rounds.next(c.running); ok; r, ok = c.rounds.next(c.running) {
		c.judge(&r, now)
	}

	change := Change{From: from, To: c.limit, Cause: c.cause}
	if c.limit != from {
		change.Turned, c.falling = (c.limit < from) != c.falling, c.limit < from
	}
	return change
}

// blame returns what a call says about the dependency as a whole. Trouble that
// one key has alone says nothing.
func (c *Controller) blame(s Sample, late bool, now clock.Time) Outcome {
	outcome := s.Outcome
	if outcome == Abandoned && (late || c.usual.empty()) {
		outcome = Overloaded
	}
	if outcome == Unknown || outcome == Abandoned || c.keys.standsOut(s.Key, outcome == Overloaded, late, now) {
		return Unknown
	}
	return outcome
}

// heedFirstAnswer cuts a quarter if all that is known of the dependency is one
// overload. That could be chance, so the first success undoes it.
func (c *Controller) heedFirstAnswer(o Outcome) {
	switch {
	case o == Overloaded && !c.judgedAny:
		c.limit, c.cautious, c.cause = max(c.limit-c.limit/4, c.floor), true, "the first call met overload"
	case o == Succeeded && c.cautious:
		c.limit, c.cautious, c.cause = c.top, false, "calls succeed again"
	}
	c.judgedAny = c.judgedAny || o != Unknown
}

// watchForCollapse acts call by call, because a round of timeouts takes too long.
// Timeouts end last, so those of a burst come in a row even if most of it
// succeeded. Only those that began after the last success did are counted.
func (c *Controller) watchForCollapse(o Outcome, late bool, start, now clock.Time) {
	switch {
	case o == Overloaded && late && start > c.lastGood:
		if c.timeouts++; c.timeouts >= collapse {
			c.halve(now)
		}
	case o == Succeeded:
		c.timeouts, c.lastGood = 0, min(max(c.lastGood, start), now)
		if c.limit < c.regain {
			c.limit, c.cause = c.limit+1, "calls succeed again"
		} else if c.regain > 0 {
			c.regain = 0
			c.rounds.restart(now)
		}
	}
}

// halve cuts the limit when nothing succeeds.
func (c *Controller) halve(now clock.Time) {
	to := float64(min(c.limit, c.running+1)) / 2 // slots that nobody uses are no relief
	c.regain = max(c.regain, c.limit)
	if c.cautious {
		c.regain = c.top
	}
	if !c.usual.empty() {
		to, c.regain = min(to, c.usual.meanLoad()), min(int(math.Ceil(regainTo*c.usual.meanLoad())), c.top)
	}
	c.timeouts, c.move, c.wasHigh, c.step, c.hold, c.before = 0, held, false, 0, 0, 0
	c.set(to, now, "no call succeeds")
	c.halvedAt = c.rounds.oldest()
}

// judge moves the limit after a round.
func (c *Controller) judge(r *round, now clock.Time) {
	move, step := c.move, c.step
	c.move, c.step, c.hold = held, 0, max(c.hold-1, 0)
	switch {
	case r.empty() && r.overloads >= collapse:
		c.halve(now)
		return
	case move == tried && !helped(c.last, r):
		c.set(float64(c.before), now, "fewer slots did not help")
		c.usual, c.wasHigh, c.hold, c.before, c.fullRounds = c.last.then(r.tally, 1), false, 0, 0, 0
		return
	case r.empty() && r.full && c.limit < c.top: // as when the limit is under one call's fan-out
		c.set(float64(2*c.limit), now, "calls cannot finish in so few slots")
		return
	case r.empty():
		return
	}

	// A cost that falls far more than the load is thrashing, which may be in the first round too.
	if move == tried && !c.settled && c.last.cost()-r.cost() > 2*trialCut {
		c.fullRounds, c.settled = probeEvery, true
	}
	normal, high := c.learn(r)
	load, overloaded := r.meanLoad(), r.overloaded() > failing
	queue := r.meanLatency() - c.usual.meanLatency() - slack
	refused := overloaded && queue < 0
	surging := r.rate() > surge*c.usual.rate()
	// A dependency that is slow but keeps up with its usual traffic is left alone.
	strained := high && (r.full || surging || overloaded && float64(c.running) < growing*load)
	// Bursts use more slots than their mean load, so a cut starts from between the two.
	trial := (load + float64(r.peak)) / 2 * math.Exp(-trialCut)

	switch {
	case strained && refused && move != eased:
		c.refusedAt, c.hold = c.limit, easeHold
		c.cut(eased, easeTo*load, now, "calls are refused")
	case strained && refused, move == eased && r.overloaded() > c.usual.overloaded()+failing: // the small cut was not enough
		c.cut(tried, min(trial, max(headroom*r.slotsUsed(), load*math.Exp(-2*trialCut))), now, "calls are refused")
	case strained && queue > trialCut && surging: // load is the cause: take out the whole queue
		c.cut(tried, load*math.Exp(-min(queue, deepestCut)), now, "calls are slow")
	case strained:
		c.cut(tried, trial, now, "calls are slow")
	case c.fullRounds >= probeEvery:
		c.cut(tried, trial, now, "checking whether fewer slots would do")
		c.fullRounds = probeEvery // it goes on until a cut does not help
	case normal && c.limit < c.top && (c.hold == 0 || c.limit+1 < c.refusedAt && r.overloaded() < 2*c.usual.overloaded()+strays):
		if c.step = firstStep; c.hold == 0 {
			c.step = min(max(2*step, firstStep), largestStep)
		}
		c.set(max(float64(c.limit+1), float64(c.limit)*(1+c.step)), now, "calls are as quick as usual")
	}
}

// helped reports whether the cost fell after a cut, by more than chance.
func helped(before tally, after *round) bool {
	return !after.empty() && !after.starved(before) && before.cost()-after.cost() > likely*noise(before, after.tally)
}

// learn keeps the usual cost up to date, and compares a round's with it. A cost
// that is neither normal nor high is too close to call.
func (c *Controller) learn(r *round) (normal, high bool) {
	first := c.usual.empty()
	if first || c.wasHigh && shruggedOff(c.last, r.tally) {
		c.usual = r.tally
	}
	if r.full {
		c.fullRounds += min(float64(r.began)/float64(c.limit), 1)
	}
	over, doubt := r.cost()-c.usual.cost(), noise(r.tally, c.usual)
	normal, high = over < slack, over > slack+likely*doubt
	switch {
	case over < -certain*doubt:
		c.usual = r.tally
	case !high && !r.full && r.overloaded() <= 2*c.usual.overloaded()+failing:
		c.usual, c.settled = c.usual.then(r.tally, usualMemory), !first
	}
	if c.limit == c.top { // most dependencies are healthy, so the first cut needs more proof
		high = over > slack+certain*doubt
	}
	if c.last, c.wasHigh = r.tally, high; normal {
		c.before = 0
	}
	return normal, high
}

// shruggedOff reports whether the load rose and the cost did not follow. The
// traffic has then made its own trial.
func shruggedOff(before, after tally) bool {
	rise := math.Log(after.meanLoad() / before.meanLoad())
	return rise > trialCut && math.Abs(after.cost()-before.cost()) < followed*rise
}

// cut lowers the limit by at least one slot.
func (c *Controller) cut(m move, to float64, now clock.Time, cause string) {
	c.move, c.before, c.fullRounds = m, max(c.before, c.limit), 0
	if c.last.overloaded() > failing {
		now = now.Add(roundTime) // a quota that was spent before the cut goes on refusing calls
	}
	c.set(min(to, float64(c.limit-1)), now, cause)
}

// set moves the limit, and measures it with the calls that begin from the given time.
func (c *Controller) set(to float64, from clock.Time, cause string) {
	c.limit, c.cause = min(max(int(math.Round(to)), c.floor), c.top), cause
	c.cautious = false
	c.rounds.restart(from)
}
