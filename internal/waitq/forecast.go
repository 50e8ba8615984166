package waitq

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Patience is a rough measure of how long a call had left when it arrived.
// Callers give quick calls short deadlines, so it tells kinds of calls apart.
type Patience uint8

const (
	leastPatience = 16 * time.Millisecond // each step up is 1.4 times as long
	numPatiences  = 32                    // the last is over nine minutes, or no deadline
)

// PatienceOf returns the patience of a call that arrives now.
func PatienceOf(deadline, now clock.Time) Patience {
	if deadline == clock.Never {
		return numPatiences - 1
	}
	units := min(uint64(max(deadline.Sub(now), 0)/leastPatience), 1<<20)
	steps := bits.Len64(units * units)
	return Patience(min(steps, numPatiences-1))
}

const (
	// A call needs time for a run this many deviations from the mean: a quick one
	// if the slot would otherwise idle, and a slower one the likelier it is that a
	// call with more time can have the slot. At its turn it has waited already, so
	// it is asked for less than on arrival.
	quickRun, slowRunAtTurn, slowRunOnArrival = -1, 1, 2
	// Another call is all but sure to want the slot if this many wait, or are
	// expected to come meanwhile.
	rivalsWaiting, rivalsExpected = 2, 3
	// A wait is brief if it is under this part of the call's run.
	briefWait = 0.25
)

// forecast predicts whether a call can wait for a slot and still finish in time.
type forecast struct {
	all latencyEstimate // of every call: how fast slots come free
	// A call is expected to take as long as its key's did. Until those are known,
	// it is judged by the others with the same class and patience and no known key.
	strangers [Background - Normal + 1]atomic.Pointer[[numPatiences]latencyEstimate] // nil until needed

	gaps        latencyEstimate // between the calls that find no slot
	lastArrival clock.Time
}

// wait describes what a newcomer would wait behind.
type wait struct {
	ahead, slots int
	ownSlots     bool          // only its own key's slots will do
	sinceMove    time.Duration // since a slot last changed hands
}

func (f *forecast) observe(c Class, k *Key, p Patience, took time.Duration, cutShort bool, now clock.Time) {
	f.all.observe(took, cutShort, now)
	if c != Normal && c != Background {
		return // never refused on a forecast
	}
	hasOwn := k != nil && c == Normal
	if !hasOwn || !k.estimate.ready(now) {
		f.strangersLike(c, p).observe(took, cutShort, now)
	}
	if hasOwn {
		k.estimate.observe(took, cutShort, now)
	}
}

func (f *forecast) strangersLike(c Class, p Patience) *latencyEstimate {
	byPatience := &f.strangers[c-Normal]
	if byPatience.Load() == nil {
		byPatience.CompareAndSwap(nil, new([numPatiences]latencyEstimate))
	}
	return &byPatience.Load()[p]
}

// estimateFor returns the most particular estimate that there is for a call. One
// key's calls say nothing about another's, so a key is never judged by them all.
func (f *forecast) estimateFor(c Class, k *Key, p Patience, now clock.Time) *latencyEstimate {
	if k != nil && c == Normal && k.estimate.ready(now) {
		return &k.estimate
	}
	if e := f.strangersLike(c, p); k != nil || e.ready(now) {
		return e
	}
	return &f.all
}

// arrived notes a call that found no slot, and would wait.
func (f *forecast) arrived(now clock.Time) {
	if gap := now.Sub(f.lastArrival).Abs(); gap < estimateLife {
		f.gaps.observe(gap, false, now)
	}
	f.lastArrival = now
}

// usualCall returns how long a call of key k takes, or any call if k is nil or new.
func (f *forecast) usualCall(k *Key) time.Duration {
	if k != nil && k.estimate.latest() > 0 {
		return k.estimate.latest()
	}
	return f.all.latest()
}

// hasTime reports whether a waiter can still finish, if it has a slot now.
func (f *forecast) hasTime(w *Waiter, behind int, now clock.Time) bool {
	e := f.estimateFor(w.class, w.key, PatienceOf(w.deadline, w.arrived), now)
	return now.Add(runTime(e, slowRunAtTurn, float64(behind)/rivalsWaiting, now)) <= w.deadline
}

// predict says whether a newcomer can wait and then finish by its deadline, and
// whether the wait is brief beside its run. What is not known needs no time.
func (f *forecast) predict(w wait, c Class, k *Key, deadline, now clock.Time) (inTime, brief bool) {
	if w.slots == 0 {
		return true, false
	}
	holders := &f.all
	if w.ownSlots {
		holders = &k.estimate
	}
	held, _ := holders.get(now)
	step := held / float64(w.slots) // between two slots coming free
	waiting := float64(w.ahead)*step + max(step-float64(max(w.sinceMove, 0)), 0)

	rivals := 0.0
	if f.gaps.ready(now) {
		rivals = waiting / float64(max(f.gaps.latest(), 1))
	}
	e := f.estimateFor(c, k, PatienceOf(deadline, now), now)
	finish := now.Add(duration(waiting + float64(runTime(e, slowRunOnArrival, rivals/rivalsExpected, now))))
	// A kind of call that is judged by all the others may be far quicker than they are.
	return finish <= deadline, e != &f.all && float64(w.ahead+1)*step < briefWait*float64(e.latest())
}

// runTime returns the time to allow for a run: from a quick one, with no rivalry, to a slow one at 1.
func runTime(e *latencyEstimate, slowRun, rivalry float64, now clock.Time) time.Duration {
	mean, deviation := e.get(now)
	return duration(mean + (quickRun+min(rivalry, 1)*(slowRun-quickRun))*deviation)
}
