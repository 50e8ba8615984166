package bulkhead

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/outcome"
	"github.com/bulkhead/bulkhead/internal/stats"
	"github.com/bulkhead/bulkhead/internal/stream"
)

// Release ends the call with its error, or nil. Only the first Release counts.
// If a nested call is still borrowing the slot, as an unread response body
// does, slot and context last until that ends too.
//
// If err has a method RetryAfter() time.Duration and opens the circuit, the
// cooldown is at least that long, as it is for an HTTP Retry-After header.
func (p *Permit) Release(err error) {
	if err == nil {
		p.succeed()
	} else {
		p.releaseWithError(err)
	}
}

func (p *Permit) releaseWithError(err error) {
	if p.load()&released != 0 {
		return
	}
	o := outcome.Panicked // stands if Config.IsFailure panics
	defer func() { p.finish(o) }()
	if hint, ok := errors.AsType[retryAfterError](err); ok {
		p.setRetryAfter(hint.RetryAfter())
	}
	o = p.judge(err)
}

// succeed ends a call that returned nil. An ordinary one needs only a few steps of
// freeSlot, unless it was slow, something has changed or is due, or it had a nested
// call or a wait.
func (p *Permit) succeed() {
	const done = released | permitState(outcome.Succeeded)<<ownShift
	now := clock.Now()
	if !p.ordinary || now >= p.deadline() || p.detail.Load() != nil || !p.swap(0, done) {
		p.finishAt(outcome.Succeeded, now)
		return
	}
	b, took := p.b, max(now.Sub(p.start), 0)
	if b.settings.Load() != p.settings || b.stats.Due(now) || b.circuits.Due(now) || b.hasNews() || !b.circuits.Prompt(p.admission.pass, took, now) {
		p.endIfLast(done, now)
		return
	}
	p.cancel()
	p.entry.Remove()
	b.stats.EndPromptly(took)
	b.sem.releasePlain(now)
}

// finish ends the owner's part with an outcome, which a timeout overrides.
func (p *Permit) finish(o outcome.Outcome) { p.finishAt(o, clock.Now()) }

func (p *Permit) finishAt(o outcome.Outcome, now clock.Time) {
	if now >= p.deadline() || p.load()&idled != 0 {
		o = p.withTimeout(o, now)
	}
	p.finishAs(o, now)
}

// finishAs records the owner's outcome, unless there is one.
func (p *Permit) finishAs(o outcome.Outcome, now clock.Time) {
	for s := p.load(); s&released == 0; s = p.load() {
		if next := s | released | permitState(o)<<ownShift; p.swap(s, next) {
			p.endIfLast(next, now)
			return
		}
	}
}

// judge classifies the error of a call. Whether the caller gave up is read from
// its context and not from err, which drivers wrap or replace.
func (p *Permit) judge(err error) outcome.Outcome {
	now := clock.Now()
	switch {
	case errors.Is(err, ErrIgnored):
		return outcome.MarkedIgnored
	case errors.Is(err, ErrRejected) || errors.Is(p.parent.Err(), context.Canceled):
		return outcome.Ignored
	case now < clock.DeadlineOf(p.parent):
		return classify(err, p.settings.IsFailure)
	}
	// The caller's deadline ended it. One impatient caller must not open everyone's circuit.
	switch latency := p.times(now).Latency; {
	case outcome.Delivering(latency, now.Sub(p.start)):
		return outcome.Ignored
	case latency >= p.settings.breaker.SlowCall:
		return outcome.Overloaded
	case p.b.circuits.Outlasted(p.start, latency):
		return outcome.CutOverdue
	default:
		return outcome.CutShort
	}
}

// classify judges the error of a call whose caller was still waiting for it.
func classify(err error, isFailure func(error) bool) outcome.Outcome {
	if status, ok := errors.AsType[StatusError](err); ok && outcome.IsNo(int(status)) {
		return outcome.AnsweredNo
	}
	if isFailure != nil && !isFailure(err) || isFailure == nil && errors.Is(err, sql.ErrNoRows) {
		return outcome.Succeeded
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() || errors.Is(err, ErrOverloaded) {
		return outcome.Overloaded
	}
	return outcome.Failed
}

// withTimeout returns the outcome of a call that ended as o, given its timeouts.
func (p *Permit) withTimeout(o outcome.Outcome, now clock.Time) outcome.Outcome {
	switch err := p.timeoutError(now); {
	case err == nil, o.OutranksTimeout():
		return o
	case err == p.settings.errTimeout && p.times(now).OnCaller > now.Sub(p.start)/2:
		return outcome.CallerSlow
	default:
		return outcome.TimedOut
	}
}

// timeoutError returns the error of the timeout that came before any
// cancellation, or nil. It trusts the clock, because the context's timer may not
// have run yet.
func (p *Permit) timeoutError(now clock.Time) *timeoutError {
	if p.load()&idled != 0 {
		return p.settings.errIdle
	}
	if now < p.deadline() {
		return nil
	}
	if cause := context.Cause(p.own.Load().ctx); cause != nil && !errors.Is(cause, p.settings.errTimeout) {
		return nil
	}
	return p.settings.errTimeout
}

// endIfLast gives up context and slot once owner and borrower are both done.
func (p *Permit) endIfLast(s permitState, now clock.Time) {
	if !s.ended() {
		return
	}
	p.cancel()
	took := max(now.Sub(p.start), 0)
	var e outcome.Ending
	e.Outcome, e.Answered, e.HeldUp = s.outcome(p.settings.IsFailure != nil), s&answered != 0, s&heldUp != 0
	e.Number, e.Start, e.End, e.Latency, e.Took = p.number, p.start, now, took, took
	e.Deferred = p.admission.deferred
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
func (p *Permit) freeSlot(e *outcome.Ending) {
	b, a, s := p.b, &p.admission, p.settings
	p.entry.Remove()
	if b.due(e.End) {
		b.advance(e.End)
	}
	if e.Outcome == outcome.Succeeded && e.Key == "" && e.NestedKey == nil && b.circuits.Prompt(a.pass, e.Latency, e.End) {
		b.stats.EndPromptly(e.Took)
	} else {
		b.stats.End(e.Outcome.Counter(), e.Took)
		p.tellCircuits(e)
	}
	if s.Adaptive != nil {
		if change := b.limits.end(a.adaptive, e); change.Turned {
			defer logTurn(p.parent, s, change) // once the slot is free
		}
	}
	if s.MaxWait > 0 || s.PerKey > 0 {
		b.sem.observe(a.class, a.slot, a.patience, e.Took, e.Outcome.Counter() == stats.Ignored || e.Outcome == outcome.CutOverdue, e.End)
	}
	b.sem.release(a.slot, e.End)
	if a.slot.key != nil {
		b.interrupts.Send(keyReleased)
	}
	b.report(p.parent)
}

// addDetail adds what only a call with a key, a stream or a nested call has.
func (p *Permit) addDetail(e *outcome.Ending) {
	e.Key = p.key()
	e.KeyIsHost = e.Key != "" && e.Key != p.options.key
	if d := p.detail.Load(); d != nil {
		times := d.timer.Stop(e.End)
		e.Latency, e.OnCaller = times.Latency, times.OnCaller
		e.RetryAfter, e.NestedKey = time.Duration(d.retryAfter.Load()), d.nestedKey.Load()
	}
}

// endLoan ends a nested call, and gives the slot back to its lender.
func (p *Permit) endLoan(e *outcome.Ending) {
	d := p.lender.detail.Load()
	d.borrower.Store(nil)
	d.timer.EndNested(e.End, e.Took, stream.Reading{Latency: e.Latency, OnCaller: e.OnCaller})
	d.retryAfter.Store(int64(e.RetryAfter))
	if e.Key != "" {
		p.tellCircuits(e)
		p.b.sem.releaseKey(p.admission.slot, e.End)
		p.b.interrupts.Send(keyReleased)
		e.NestedKey = &p.detail.Load().key
	}
	if e.NestedKey != nil {
		d.nestedKey.Store(e.NestedKey)
	}
	p.lender.takeBack(e.Outcome, e.End)
}

// tellCircuits gives the call its say with the circuits.
func (p *Permit) tellCircuits(e *outcome.Ending) {
	pass := p.admission.pass
	if e.Key == "" && e.NestedKey != nil {
		e.Key, pass = *e.NestedKey, pass.WithoutKey()
	}
	p.b.circuits.Record(pass, e.ForCircuits())
	if e.Outcome == outcome.Redirected {
		p.state.Or(uint32(credited))
	}
}

// retract takes back the success that a redirect was counted as, because it is being followed.
func (p *Permit) retract() {
	if p.load()&credited != 0 {
		p.b.circuits.Retract(p.admission.pass, p.key())
	}
}
