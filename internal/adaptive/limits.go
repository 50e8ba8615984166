package adaptive

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// liveCallsSpeakFor this long after one ends, deferred work's failures do not move
// the limit. They may be bad items, and live calls would show an overload too.
// After that they do move it, but the cuts bind deferred work alone.
const liveCallsSpeakFor = time.Minute

// Limits is a Controller that live calls and deferred work share, with a limit for
// each. Call Reset first. It is not safe for concurrent use.
type Limits struct {
	controller Controller
	lastLive   clock.Time // when a live call last began or ended, or zero
	forLive    int        // the controller's limit, less the cuts made since live calls fell silent
	forItems   int        // where those cuts left deferred work, plus one for each success since
}

// Reset is as for a Controller.
func (l *Limits) Reset(floor, top int) {
	l.controller.Reset(floor, top)
	l.forLive, l.forItems = top, top
}

// Live returns the most calls that may run.
func (l *Limits) Live() int { return l.forLive }

// Deferred returns how many of them may be deferred work.
func (l *Limits) Deferred() int { return min(l.controller.Limit(), l.forItems) }

// Begin is as for a Controller. It may move the limits.
func (l *Limits) Begin(now clock.Time, full, deferred bool) Call {
	if !deferred {
		l.heedLiveCall(now)
	}
	return l.controller.Begin(now, full)
}

// End is as for a Controller.
func (l *Limits) End(c Call, s Sample, deferred bool, now clock.Time) Change {
	if !deferred {
		l.heedLiveCall(now)
	}
	liveCallsSpeak := l.lastLive != 0 && now.Sub(l.lastLive).Abs() < liveCallsSpeakFor
	switch {
	case deferred && s.Outcome == Succeeded:
		l.forItems = min(l.forItems+1, l.controller.Top())
	case deferred && liveCallsSpeak:
		s.Outcome = Unknown
	}
	change := l.controller.End(c, s, now)
	switch {
	case change.To == change.From:
	case liveCallsSpeak || change.To > l.forLive:
		l.forLive = change.To
	default:
		change.Cause += " (deferred work only)"
	}
	return change
}

// heedLiveCall takes the cuts that deferred work led to by itself out of the
// controller, which now judges for live calls again.
func (l *Limits) heedLiveCall(now clock.Time) {
	if l.lastLive = now; l.controller.Limit() < l.forLive {
		l.forItems = l.Deferred()
		l.controller.RestartAt(l.forLive)
	}
}
