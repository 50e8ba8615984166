package bulkhead

import (
	"time"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/stats"
	"github.com/bulkhead/bulkhead/internal/stream"
)

// ending is all that is known of a call that has ended.
type ending struct {
	circuit.Call
	outcome   outcome
	took      time.Duration // how long it held its slot
	onCaller  time.Duration // how much of that it waited for its own caller
	answered  bool          // it was a stream that began well
	heldUp    bool          // some of its time was a nested call's wait for a slot
	nestedKey *string       // of a nested call, which has had its say with that key's circuit
}

// healthyStream reports whether the call was delivering when it ended. Callers end
// most such streams by leaving, which must not hide that the dependency works.
func (e *ending) healthyStream() bool { return e.answered && delivering(e.Latency, e.took) }

// forCircuits returns the ending as the breaker sees it.
func (e *ending) forCircuits(deferred bool) *circuit.Call {
	switch o := e.outcome; {
	case o == redirected:
		e.Result = circuit.Redirect
	case o.success(), (o == ignored || o == callerSlow) && e.healthyStream():
		e.Result = circuit.Success
	case o == ignored, o == callerSlow, o == markedIgnored:
		e.Result = circuit.Ignored
	case deferred, o == cutShort, o == cutOverdue:
		e.Result = circuit.Doubtful
	default:
		e.Result = circuit.Failure
	}
	e.Answered, e.Deferred = e.answered, deferred
	return &e.Call
}

// finish ends the owner's part with an outcome, which a timeout overrides.
func (p *Permit) finish(o outcome) { p.finishAt(o, clock.Now()) }

func (p *Permit) finishAt(o outcome, now clock.Time) {
	if now >= p.deadline() || p.load()&idled != 0 {
		o = p.withTimeout(o, now)
	}
	p.finishAs(o, now)
}

// succeed is finish(succeeded). An ordinary call needs only these few of its steps,
// unless it was slow, something has changed or is due, or it had a nested call or a wait.
func (p *Permit) succeed() {
	const done = released | permitState(succeeded)<<ownShift
	now := clock.Now()
	if !p.ordinary || now >= p.deadline() || p.detail.Load() != nil || !p.swap(0, done) {
		p.finishAt(succeeded, now)
		return
	}
	b, took := p.b, max(now.Sub(p.start), 0)
	if b.settings.Load() != p.settings || b.stats.Due(now) || b.circuits.Due(now) || !b.circuits.Prompt(p.admission.pass, took, now) {
		p.endIfLast(done, now)
		return
	}
	p.cancel()
	p.entry.Remove()
	b.stats.EndPromptly(took)
	b.sem.releasePlain(now)
}

// finishAs records the owner's outcome, unless there is one.
func (p *Permit) finishAs(o outcome, now clock.Time) {
	for s := p.load(); s&released == 0; s = p.load() {
		if next := s | released | permitState(o)<<ownShift; p.swap(s, next) {
			p.endIfLast(next, now)
			return
		}
	}
}

// endIfLast gives up context and slot once owner and borrower are both done.
func (p *Permit) endIfLast(s permitState, now clock.Time) {
	if !s.ended() {
		return
	}
	p.cancel()
	took := max(now.Sub(p.start), 0)
	var e ending
	e.outcome, e.answered, e.heldUp = s.outcome(p.settings.IsFailure != nil), s&answered != 0, s&heldUp != 0
	e.Number, e.Start, e.End, e.Latency, e.took = p.number, p.start, now, took, took
	if p.detail.Load() != nil || p.settings.PerKey > 0 {
		p.addDetail(&e)
	}
	if p.lender != nil {
		p.endLoan(&e)
	} else {
		p.freeSlot(&e)
	}
}

// freeSlot ends an admitted call. Its outcome is taken before the slot moves on,
// so that the next call meets the circuit and the limit that it led to, and
// Shutdown finds it counted.
func (p *Permit) freeSlot(e *ending) {
	b, a, s := p.b, &p.admission, p.settings
	p.entry.Remove()
	if b.due(e.End) {
		b.advance(e.End)
	}
	if e.outcome == succeeded && e.Key == "" && e.nestedKey == nil && b.circuits.Prompt(a.pass, e.Latency, e.End) {
		b.stats.EndPromptly(e.took)
	} else {
		b.stats.End(e.outcome.counter(), e.took)
		p.tellCircuits(e)
	}
	if s.Adaptive != nil {
		if change := b.limits.end(a.adaptive, e, a.deferred); change.Turned {
			defer logTurn(p.parent, s, change) // once the slot is free
		}
	}
	if s.MaxWait > 0 || s.PerKey > 0 {
		b.sem.observe(a.class, a.slot, a.patience, e.took, e.outcome.counter() == stats.Ignored || e.outcome == cutOverdue, e.End)
	}
	b.sem.release(a.slot, e.End)
	if a.slot.key != nil {
		b.interrupts.Send(keyReleased)
	}
	b.report(p.parent)
}

// addDetail adds what only a call with a key, a stream or a nested call has.
func (p *Permit) addDetail(e *ending) {
	e.Key = p.key()
	e.KeyIsHost = e.Key != "" && e.Key != p.options.key
	if d := p.detail.Load(); d != nil {
		times := d.timer.Stop(e.End)
		e.Latency, e.onCaller = times.Latency, times.OnCaller
		e.RetryAfter, e.nestedKey = time.Duration(d.retryAfter.Load()), d.nestedKey.Load()
	}
}

// endLoan ends a nested call, and gives the slot back to its lender.
func (p *Permit) endLoan(e *ending) {
	d := p.lender.detail.Load()
	d.borrower.Store(nil)
	d.timer.EndNested(e.End, e.took, stream.Reading{Latency: e.Latency, OnCaller: e.onCaller})
	d.retryAfter.Store(int64(e.RetryAfter))
	if e.Key != "" {
		p.tellCircuits(e)
		p.b.sem.releaseKey(p.admission.slot, e.End)
		p.b.interrupts.Send(keyReleased)
		e.nestedKey = &p.detail.Load().key
	}
	if e.nestedKey != nil {
		d.nestedKey.Store(e.nestedKey)
	}
	p.lender.takeBack(e.outcome, e.End)
}

// tellCircuits gives the call its say with the circuits.
func (p *Permit) tellCircuits(e *ending) {
	pass := p.admission.pass
	if e.Key == "" && e.nestedKey != nil {
		e.Key, pass = *e.nestedKey, pass.WithoutKey()
	}
	p.b.circuits.Record(pass, e.forCircuits(p.admission.deferred))
	if e.outcome == redirected {
		p.state.Or(uint32(credited))
	}
}

// retract takes back the success that a redirect was counted as, because it is being followed.
func (p *Permit) retract() {
	if p.load()&credited != 0 {
		p.b.circuits.Retract(p.admission.pass, p.key())
	}
}
