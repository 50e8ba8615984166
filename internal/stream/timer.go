// Package stream tells the time that a call waits for its dependency from the
// time that it waits for its own caller.
package stream

import (
	"sync"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// Side is who a call waits for.
type Side uint8

// The sides.
const (
	Dependency Side = iota
	Caller
)

// Timer follows the waits of one call. They may overlap, and it is safe for
// concurrent use.
//
// Time belongs to the caller while any wait for the caller is open. Otherwise it
// belongs to the dependency, except between two waits for the dependency: then
// the caller is busy with what it has read.
type Timer struct {
	mu       sync.Mutex
	open     [2]int32   // waits, by Side
	awaited  bool       // there has been a wait for the dependency
	since    clock.Time // when the side last changed, or the dependency last delivered
	onCaller time.Duration
	longest  time.Duration // of the dependency's silences before since

	beforeNested time.Duration // the caller's time when the latest nested call began
	excused      time.Duration // of the present silence, because a nested call was delivering

	idleLimit time.Duration
	onIdle    func()
	alarm     *time.Timer // nil while it is not set
}

// Reading is how a call has spent its time so far.
type Reading struct {
	OnCaller time.Duration // in all
	Latency  time.Duration // the dependency's longest silence
	Silence  time.Duration // its present one, or zero if it is the caller's turn
}

// Start begins the call. Unless idleLimit is zero, onIdle is called when a wait
// for the dependency has lasted that long.
func (t *Timer) Start(now clock.Time, idleLimit time.Duration, onIdle func()) {
	t.since, t.idleLimit, t.onIdle = now, idleLimit, onIdle
}

// Begin opens a wait.
func (t *Timer) Begin(side Side, now clock.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[side] == 0 {
		t.settleLocked(now)
	}
	t.open[side]++
	t.awaited = t.awaited || side == Dependency
	t.setAlarmLocked(now)
}

// End closes a wait, which is progress.
func (t *Timer) End(side Side, now clock.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settleLocked(now)
	t.open[side]--
	t.setAlarmLocked(now)
}

// BeginNested notes that a nested call starts.
func (t *Timer) BeginNested(now clock.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.beforeNested = t.readLocked(now).OnCaller
}

// ReadNested is Read while a nested call runs, whose own times are r.
func (t *Timer) ReadNested(now clock.Time, r Reading) Reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Both may have timed the same wait, as a handler and its reverse proxy do.
	r.OnCaller = max(t.readLocked(now).OnCaller, t.beforeNested+r.OnCaller)
	return r
}

// EndNested takes in a nested call that ran for took. Of that time, only its
// latency adds to the latency of this call.
func (t *Timer) EndNested(now clock.Time, took time.Duration, r Reading) {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.readLocked(now)
	t.onCaller += max(t.beforeNested+r.OnCaller-own.OnCaller, 0)
	t.excused += min(took-r.Latency, own.Silence)
}

// Read returns the times up to now.
func (t *Timer) Read(now clock.Time) Reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readLocked(now)
}

// Stop ends the call, and returns its times.
func (t *Timer) Stop(now clock.Time) Reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idleLimit = 0; t.alarm != nil {
		t.alarm.Stop()
	}
	return t.readLocked(now)
}

func (t *Timer) callersTurnLocked() bool {
	return t.open[Caller] > 0 || t.awaited && t.open[Dependency] == 0
}

func (t *Timer) readLocked(now clock.Time) Reading {
	turn := max(now.Sub(t.since), 0)
	if t.callersTurnLocked() {
		return Reading{OnCaller: t.onCaller + turn, Latency: t.longest}
	}
	turn = max(turn-t.excused, 0)
	return Reading{OnCaller: t.onCaller, Latency: max(t.longest, turn), Silence: turn}
}

func (t *Timer) settleLocked(now clock.Time) {
	r := t.readLocked(now)
	t.onCaller, t.longest, t.since, t.excused = r.OnCaller, r.Latency, max(now, t.since), 0
}

func (t *Timer) mayBeIdleLocked() bool {
	return t.idleLimit > 0 && t.open[Dependency] > 0 && t.open[Caller] == 0
}

// setAlarmLocked leaves a set alarm alone. Moving it at each read would cost
// more than the read, so it rings early and is set again.
func (t *Timer) setAlarmLocked(now clock.Time) {
	if t.alarm == nil && t.mayBeIdleLocked() {
		t.alarm = time.AfterFunc(max(t.idleLimit-now.Sub(t.since), 1), t.ring)
	}
}

func (t *Timer) ring() {
	t.mu.Lock()
	now := clock.Now()
	idle := t.mayBeIdleLocked() && now.Sub(t.since) >= t.idleLimit
	if t.alarm = nil; idle {
		t.idleLimit = 0
	}
	t.setAlarmLocked(now)
	t.mu.Unlock()
	if idle {
		t.onIdle()
	}
}
