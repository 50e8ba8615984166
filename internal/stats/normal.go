package stats

import (
	"math"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// shortestNormal is a floor, in seconds. Below it, noise is a large factor.
	shortestNormal = 0.001
	// The normal is a plain average until it has seen a minute and this many calls,
	// which is enough to meet a tail of one call in a hundred.
	youngCalls = 1000
	// normalMemory is about how far back the average reaches.
	normalMemory = time.Hour
	// normalDoubling is the fastest that the normal may rise for long. A plain
	// average would accept a long brownout as normal, and then advise growing
	// into it. A lasting change is still accepted in the end.
	normalDoubling = 12 * time.Hour
	// meanSlack and squareSlack are how far chance may move the two averages.
	meanSlack, squareSlack = 1.25, 4
	// minority is the share of slow calls that can be a tail and not a brownout.
	minority = 0.1
	// futileFor is how long a raise that only lengthened the queue is remembered.
	futileFor = 24 * time.Hour
)

// A bound says when calls took too long: by a factor over the normal, and by more
// than chance explains, in standard deviations.
type bound struct{ factor, deviations float64 }

var (
	slow     = bound{SlowFactor, 4}
	notWell  = bound{1.5, 1.5} // looser, so that a verdict of slow does not flicker
	queueing = bound{1.25, 3}
)

// normal is the distribution of a dependency's latency, in seconds.
type normal struct{ mean, meanSquare float64 }

func (n normal) known() bool { return n.mean > 0 }

// tail is the latency of the calls that take up the slots: the mean, weighted by
// latency. Where 1% of the calls take 10 s and the rest 20 ms, it is 8 s.
func (n normal) tail() float64 { return max(n.meanSquare/n.mean, n.mean) }

// exceededBy reports whether the calls that ended in t, and those that run, have
// taken too long. The allowance for chance is that of Bernstein's inequality: one
// term for many calls, and one for a few from the tail.
func (n normal) exceededBy(b bound, t traffic, running Running) bool {
	calls, tail := float64(t.ended), n.tail()
	chance := math.Sqrt(calls*n.mean*(tail-n.mean)) + tail
	return n.known() && t.busySeconds+running.seconds > b.factor*calls*n.mean+float64(running.calls)*tail+b.deviations*chance
}

// learner learns a dependency's normal latency from samples of its traffic.
type learner struct {
	mean, meanSquare slowAverage
	calls            float64 // behind the averages
	learned          time.Duration
	unsaturated      bool // a sample came from a pool with room

	fullAt     float64    // the limit at which the last sample filled the pool, or 0
	futileFrom int        // a limit whose raise served no more calls, or 0
	futileAt   clock.Time // when that was last seen

	from         traffic // where the current sample began
	fromAdmitted uint32
	fromAt       clock.Time
}

func (l *learner) normal() normal { return normal{l.mean.get(), l.meanSquare.get()} }

// restart forgets what was learned, and begins a sample.
func (l *learner) restart(now clock.Time, total traffic, admitted uint32) {
	*l = learner{from: total, fromAdmitted: admitted, fromAt: now}
}

// learn ends the current sample if it is complete, and learns from it.
func (l *learner) learn(now clock.Time, total traffic, admitted uint32) {
	if now < l.fromAt {
		l.restart(now, total, admitted)
	}
	t, span := total.since(&l.from), now.Sub(l.fromAt)
	// The quick calls end first, so a sample waits for most of those that it admitted.
	if t.ended < EnoughCalls || float64(t.ended) < (1-minority)*float64(admitted-l.fromAdmitted) {
		return
	}
	l.from, l.fromAdmitted, l.fromAt = total, admitted, now

	full := t.pressure(span) > SaturatedShare
	switch {
	case !full:
		l.fullAt, l.unsaturated = 0, true
	case l.queuedBehindARaise(now, t, span):
		return
	default:
		l.fullAt = t.fullAt()
	}
	if t.mostlySucceeded() {
		l.average(t, min(span, normalMemory), full)
	}
}

// average adds a sample to the normal.
func (l *learner) average(t traffic, span time.Duration, full bool) {
	calls, young := float64(t.ended), l.calls < youngCalls || l.learned < time.Minute
	growth := math.Exp2(float64(span) / float64(normalDoubling))
	if brownout := t.widespread() && l.normal().exceededBy(slow, t, Running{}); brownout && (full || !young) {
		l.mean.scale(growth)
		l.meanSquare.scale(growth * growth)
		return
	}
	l.calls, l.learned = l.calls+calls, l.learned+span
	weight := max(calls/l.calls, float64(span)/float64(normalMemory))
	l.mean.add(max(t.meanSeconds(), shortestNormal), weight, growth, meanSlack, young)
	l.meanSquare.add(t.squares/calls, weight, growth*growth, squareSlack, young)
}

// queuedBehindARaise reports whether a full pool's calls are slower, or fail, since
// its limit was raised. They then wait in the dependency's queue, and their
// latency must not become the normal.
func (l *learner) queuedBehindARaise(now clock.Time, t traffic, span time.Duration) bool {
	n := l.normal()
	if l.fullAt == 0 || t.fullAt() < l.fullAt+0.5 || !n.exceededBy(queueing, t, Running{}) && !t.mostlyFailed() {
		return false
	}
	// By Little's Law, this many slots would serve as many calls at normal latency.
	if useful := float64(t.succeeded) * n.mean / span.Seconds(); useful < queueing.factor*l.fullAt {
		l.futileFrom, l.futileAt = int(math.Round(l.fullAt)), now
	}
	return true
}

// futileAbove returns a limit past which more slots have served no more calls, or 0.
func (l *learner) futileAbove(now clock.Time) int {
	if now.Sub(l.futileAt) > futileFor {
		return 0
	}
	return l.futileFrom
}

func (l *learner) watched() time.Duration { return l.learned }

func (l *learner) sawUnsaturated() bool { return l.unsaturated }

// slowAverage is a moving average under a ceiling, which falls with it at once but
// rises only slowly.
type slowAverage struct{ value, ceiling float64 }

// add takes a sample. The ceiling rises by growth at most, to slack times the
// average. While the average is young it has none.
func (a *slowAverage) add(sample, weight, growth, slack float64, young bool) {
	if young {
		a.ceiling = math.Inf(1)
	}
	a.value = min(a.value+(sample-a.value)*weight, a.ceiling)
	a.ceiling = min(a.ceiling*growth, a.value*slack)
}

func (a *slowAverage) scale(by float64) { a.value, a.ceiling = a.value*by, a.ceiling*by }

func (a *slowAverage) get() float64 { return a.value }
