package waitq

import (
	"math/bits"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Patience is a rough measure of how long a call had left when it arrived.
// Callers give quick calls short deadlines, so it tells kinds of calls apart.
type Patience uint8

const (
	leastPatience = 16 * time.Millisecond // each step up is four times as long
	numPatiences  = 8                     // the last is over a minute, or no deadline
)

// PatienceOf returns the patience of a call that arrives now.
func PatienceOf(deadline, now clock.Time) Patience {
	if deadline == clock.Never {
		return numPatiences - 1
	}
	steps := (bits.Len64(uint64(max(deadline.Sub(now), 0)/leastPatience)) + 1) / 2
	return Patience(min(steps, numPatiences-1))
}

const (
	// With one waiter for this many slots, a slot that comes free seldom idles.
	slotsPerWaiter = 8
	// A run counts as quick or slow at this many deviations from the mean.
	quickRun, slowRun = -1, 2
)

// forecast predicts whether a call can wait for a slot and still finish in time.
type forecast struct {
	all latencyEstimate // of every call: how fast slots come free
	// A call is expected to take as long as its key's did. Until those are known,
	// it is judged by the others with the same class and patience and no known key.
	strangers [Background - Normal + 1][numPatiences]latencyEstimate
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
		f.strangers[c-Normal][p].observe(took, cutShort, now)
	}
	if hasOwn {
		k.estimate.observe(took, cutShort, now)
	}
}

// estimateFor returns the most particular estimate that there is for a call. One
// key's calls say nothing about another's, so a key is never judged by them all.
func (f *forecast) estimateFor(c Class, k *Key, p Patience, now clock.Time) *latencyEstimate {
	if k != nil && c == Normal && k.estimate.ready(now) {
		return &k.estimate
	}
	if e := &f.strangers[c-Normal][p]; k != nil || e.ready(now) {
		return e
	}
	return &f.all
}

// shortest returns the least that a call is likely to take, or 0 if unknown.
func (f *forecast) shortest(c Class, k *Key, p Patience, now clock.Time) time.Duration {
	mean, deviation := f.estimateFor(c, k, p, now).get(now)
	return duration(mean + quickRun*deviation)
}

// finishIn returns how long a call needs to wait and then run. What is not known counts as 0.
func (f *forecast) finishIn(w wait, c Class, k *Key, p Patience, now clock.Time) time.Duration {
	if w.slots == 0 {
		return 0
	}
	holders := &f.all
	if w.ownSlots {
		holders = &k.estimate
	}
	held, _ := holders.get(now)
	step := held / float64(w.slots) // between two slots coming free
	waiting := float64(w.ahead)*step + max(step-float64(max(w.sinceMove, 0)), 0)

	// At the head of the line a call gets the benefit of the doubt. Behind enough
	// others to keep every slot busy, refusing it idles nothing, so it must have
	// time for a slow run too.
	spare := min(float64(w.ahead)/(1+float64(w.slots)/slotsPerWaiter), 1)
	mean, deviation := f.estimateFor(c, k, p, now).get(now)
	return duration(waiting + mean + (quickRun+spare*(slowRun-quickRun))*deviation)
}

func duration(ns float64) time.Duration { return time.Duration(min(max(ns, 0), 1<<62)) }
