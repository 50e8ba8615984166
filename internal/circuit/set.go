package circuit

import (
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Set is the circuits of one bulkhead. It is safe for concurrent use.
//
// A key's failures count on its own circuit, and once that has tripped, the key
// answers to it alone. The shared circuit refuses keys only when most of them fail,
// and even then not a key whose last call succeeded.
type Set struct {
	pool    Pool
	rules   atomic.Pointer[Rules]
	shared  *breaker
	keys    keyTable
	good    goodKeys
	changes changeQueue
}

// Pass is a call's tickets, which it must hand back.
type Pass struct{ shared, key Ticket }

// IsClosed reports whether the shared circuit was closed.
func (p Pass) IsClosed() bool { return p.shared.State() == Closed }

// IsTrial reports whether the call tests a tripped circuit.
func (p Pass) IsTrial() bool { return p.shared.State() == HalfOpen || p.key.State() == HalfOpen }

// TrialsOnly returns a pass that has a say only where it is a trial.
func (p Pass) TrialsOnly() Pass {
	if p.key.State() == HalfOpen {
		return Pass{NoTicket, p.key}
	}
	return Pass{p.shared, NoTicket}
}

// WithoutKey returns a pass that has no say with the circuit of the call's key.
func (p Pass) WithoutKey() Pass { return Pass{p.shared, NoTicket} }

// Init makes s ready, with every circuit closed.
func (s *Set) Init(r *Rules, pool Pool) {
	s.pool = pool
	s.rules.Store(r)
	s.shared = newBreaker(false, "", r, &s.pool, s.changes.add)
}

// SetRules changes the rules. The circuits keep their states, unless they are switched off.
func (s *Set) SetRules(r *Rules) {
	if old := s.rules.Load(); *old == *r {
		return
	}
	s.rules.Store(r)
	s.shared.setRules(r)
	s.keys.each(func(b *breaker) bool {
		b.setRules(r)
		return r.Enabled
	})
}

// State returns the state of the shared circuit.
func (s *Set) State() State { return s.shared.current().State() }

// Current returns the pass that Admit gives a call with no key while the circuit is closed.
func (s *Set) Current() Pass { return Pass{shared: s.shared.current()} }

// OpenKeys returns how many keys have a tripped circuit.
func (s *Set) OpenKeys() int { return s.keys.countTripped() }

// Force opens the shared circuit until Reset.
func (s *Set) Force() { s.shared.set(Forced, "by request") }

// Reset closes every circuit, and forgets the failures so far.
func (s *Set) Reset() {
	s.shared.set(Closed, "by request")
	s.keys.each(func(b *breaker) bool {
		b.set(Closed, "by request")
		return false
	})
}

// Due reports whether Advance has anything to do.
func (s *Set) Due(now clock.Time) bool { return s.shared.nextPoll.due(now) }

// Advance makes the changes to the shared circuit that the passing of time calls for.
func (s *Set) Advance(now clock.Time) { s.shared.advance(now) }

// Tidy forgets the keys that are no longer called.
func (s *Set) Tidy(now clock.Time) { s.keys.forgetUnused(now) }

// Admit reports whether a call may run, and if not, the rest of the cooldown.
// describe is called only if a circuit is tripped.
func (s *Set) Admit(key string, describe func() Request, now clock.Time) (p Pass, retryAfter time.Duration, ok bool) {
	p.shared = s.shared.current()
	if key != "" && p.shared.State() != Forced {
		if p.key, retryAfter, ok = s.admitKey(key, describe, now); p.key.State() != Closed {
			return Pass{NoTicket, p.key}, retryAfter, ok
		}
	}
	if p.shared.State() == Closed {
		return p, 0, true
	}
	if key != "" && !s.shared.refusesKeys() {
		return Pass{NoTicket, p.key}, 0, true
	}
	p.shared, retryAfter, ok = s.shared.admit(describe(), now)
	return p, retryAfter, ok || key != "" && s.State() != Forced && s.good.has(key)
}

// AdmitKey is Admit for a call that runs in another's slot, and so meets only
// the circuit of its key.
func (s *Set) AdmitKey(key string, describe func() Request, now clock.Time) (p Pass, retryAfter time.Duration, ok bool) {
	p.shared = NoTicket
	p.key, retryAfter, ok = s.admitKey(key, describe, now)
	return p, retryAfter, ok
}

func (s *Set) admitKey(key string, describe func() Request, now clock.Time) (t Ticket, retryAfter time.Duration, ok bool) {
	var tripped *breaker
	s.keys.with(key, now, nil, func(b *breaker) bool {
		if t = b.current(); t.State() != Closed {
			tripped = b
		}
		return true
	})
	if tripped == nil {
		return t, 0, true
	}
	tripped.advance(now)
	return tripped.admit(describe(), now)
}

// Valid reports whether a pass still stands, after a wait for a slot.
func (s *Set) Valid(p Pass, key string, now clock.Time) bool {
	var current Ticket
	if key != "" {
		s.keys.with(key, now, nil, func(b *breaker) bool {
			current = b.current()
			return true
		})
	}
	if p.key.State() == HalfOpen {
		return current == p.key && s.State() != Forced
	}
	return current.State() == Closed && p.shared == s.shared.current()
}

// InTrial reports whether p is a trial of the present half-open spell, as far
// as the shared circuit goes, or a trial of its key.
func (s *Set) InTrial(p Pass) bool {
	return p.key.State() == HalfOpen || p.shared.State() == HalfOpen && p.shared == s.shared.current()
}

// Retract takes back the success that a Redirect was recorded as, because it is being followed.
func (s *Set) Retract(p Pass, key string) {
	s.shared.retract(p.shared)
	s.keys.with(key, clock.Now(), nil, func(b *breaker) bool {
		b.retract(p.key)
		return true
	})
}

// Prompt reports whether the success of a call with no key needs no more than
// counting. If so the owner counts it, in [Pool.Prompt]. If not it must go to Record.
func (s *Set) Prompt(p Pass, latency time.Duration, now clock.Time) bool {
	return s.shared.prompt(p.shared, latency, now)
}

// Record takes the result of a call.
func (s *Set) Record(p Pass, c *Call) {
	if c.Key != "" && p.key != NoTicket && s.rules.Load().Enabled {
		s.recordKey(p.key, c)
	}
	s.shared.record(p.shared, c)
}

func (s *Set) recordKey(t Ticket, c *Call) {
	var create func() *breaker
	switch c.Result {
	case Success:
		s.good.add(c.Key)
	case Failure:
		s.good.remove(c.Key)
	default:
	}
	if t.State() == Closed && (c.Result == Failure || c.Result == Doubtful) {
		create = func() *breaker {
			t = 0 // the first ticket of the new circuit
			return newBreaker(c.KeyIsHost, c.Key, s.rules.Load(), &s.pool, s.changes.add)
		}
	}
	s.keys.with(c.Key, c.End, create, func(b *breaker) bool {
		b.advance(c.End)
		b.record(t, c)
		return c.Result != Success || !b.isClean()
	})
}

// Outlasted reports whether a call waited for longer than is normal, and nothing
// succeeded while it ran. It works with the breaker switched off too.
func (s *Set) Outlasted(start clock.Time, latency time.Duration) bool {
	return s.shared.outlasted(start, latency)
}

// HasChanges reports whether Deliver has anything to do.
func (s *Set) HasChanges() bool { return s.changes.hasAny() }

// Deliver passes on the changes of state so far, in order and outside any lock.
// If another call is doing that, it leaves the new ones to it and returns.
func (s *Set) Deliver(listener func(Change)) { s.changes.deliver(listener) }
