// Package deferred runs work that can wait beside live calls that cannot. A
// [Share] says how many slots such work may hold, and a [Dispatcher] holds a
// backlog's items until each is done. Neither knows where slots come from.
package deferred

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const (
	// servedPerRefusal is how many live calls must be served for each one that
	// deferred work crowds out, which keeps the loss to 1%.
	servedPerRefusal = 100
	// shortestSilence is the least time without a live call that can mean they have stopped.
	shortestSilence = time.Second
	// longestPause is the longest that deferred work stands still beside a free slot.
	longestPause = 5 * time.Minute
	// longestBreak is how long work that crowded out live calls may be away and still
	// be the same work. It outlasts an item's backoff and a circuit's cooldown.
	longestBreak = time.Minute
)

// Share decides when a deferred call may take a free slot.
//
// One such call may take any slot, and further ones leave a quarter free. No
// fixed margin suits all traffic, so each live call that they crowd out also
// costs them a slot, and each hundred live calls served give one back. With no
// slot left they run one at a time, for a hundredth of the time. When live calls
// stop, all is forgiven.
//
// It has no lock: its owner holds one around every method.
type Share struct {
	held int // slots that deferred calls hold
	most int // that they may hold; zero means no limit

	crowded bool    // live calls were crowded out, though it may be forgiven
	limited bool    // it is not forgiven, so allowed applies
	allowed float64 // slots that deferred calls may hold; below zero, a debt
	// displaced is how many of the held slots would by now be in use by the live
	// calls that were refused. Once all are, a further refusal is not their fault.
	displaced float64

	lastStart, lastEnd, restUntil clock.Time

	sawLive     bool
	lastArrival clock.Time
	lastLive    clock.Time    // when a live call last arrived or ended
	longestGap  time.Duration // between two arrivals

	timer *time.Timer // nil unless a call waits for time to pass
}

// SetMost limits the slots that deferred calls may hold. Zero means no limit.
func (s *Share) SetMost(slots int) { s.most = slots }

// MayStart reports whether a deferred call may take one of the free slots.
func (s *Share) MayStart(free, limit int, now clock.Time) bool {
	s.forgiveIfSilent(now)
	if s.held == 0 {
		return !s.limited || s.allowed >= 1 || now >= s.restUntil
	}
	return free > (limit+3)/4 && (s.most == 0 || s.held < s.most) && (!s.limited || float64(s.held+1) <= s.allowed)
}

// WakeLater follows a MayStart that said no. It calls wake when time alone may
// have changed the answer.
func (s *Share) WakeLater(now clock.Time, wake func()) {
	if !s.limited {
		return
	}
	at := s.lastLive.Add(s.silence())
	if s.held == 0 {
		at = min(at, s.restUntil)
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(at.Sub(now), wake)
	} else {
		s.timer.Reset(at.Sub(now))
	}
}

// Started notes that a deferred call took a slot.
func (s *Share) Started(now clock.Time) { s.held, s.lastStart = s.held+1, now }

// Ended notes that a deferred call gave its slot back.
func (s *Share) Ended(now clock.Time) {
	s.held, s.lastEnd = s.held-1, now
	s.restUntil = now.Add(min(now.Sub(s.lastStart), longestPause/servedPerRefusal) * servedPerRefusal)
}

// Watching reports whether the Share must be told of every live call.
func (s *Share) Watching() bool { return s.held > 0 || s.crowded }

// LiveArrived notes a live call, and whether it found no slot. inFlight counts
// the calls of both kinds that hold one.
func (s *Share) LiveArrived(crowdedOut bool, inFlight int, now clock.Time) {
	if s.sawLive {
		s.longestGap = max(s.longestGap, now.Sub(s.lastArrival))
	}
	s.sawLive, s.lastArrival, s.lastLive = true, now, now
	if inFlight == s.held {
		s.displaced = 0 // no live call runs, so there is no telling how soon they end
	}
	held := float64(s.held)
	if fault := min(held-s.displaced, 1); crowdedOut && fault > 0 {
		if !s.limited || s.allowed > held {
			s.crowded, s.limited, s.allowed = true, true, held
		}
		s.allowed -= fault
		s.displaced += fault
	}
}

// LiveEnded notes that a live call, one of inFlight, is giving its slot back.
func (s *Share) LiveEnded(inFlight int, now clock.Time) {
	s.lastLive = now // a gap in the arrivals is no silence while slow calls still end
	s.allowed += 1.0 / servedPerRefusal
	// The refused calls would have ended at the same pace as those that ran.
	s.displaced *= 1 - 1/float64(max(inFlight-s.held, 1))
}

// NobodyWaits stops the timer. If the deferred work is over and nothing is owed, it
// also ends the watch. Work that only pauses must not come back with a clean record.
func (s *Share) NobodyWaits(now clock.Time) {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	over := s.held == 0 && (!s.crowded || now.Sub(s.lastEnd).Abs() >= longestBreak)
	if s.forgiveIfSilent(now); over && (!s.limited || s.allowed >= 1) {
		*s = Share{most: s.most}
	}
}

func (s *Share) forgiveIfSilent(now clock.Time) {
	if s.limited && now.Sub(s.lastLive).Abs() >= s.silence() { // Abs, for a clock that went backwards
		s.limited, s.displaced = false, 0
	}
}

// silence returns how long a gap in the live calls must be to mean that they
// have stopped, and are not merely between two bursts.
func (s *Share) silence() time.Duration {
	return max(2*min(s.longestGap, longestPause/2), shortestSilence)
}
