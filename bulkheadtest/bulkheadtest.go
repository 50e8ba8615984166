// Package bulkheadtest tests what a program does when a bulkhead says no:
//
//	bulkheadtest.Saturate(t, kyc)
//	status, err := checkIdentity(ctx) // takes its fallback path
//
// [Saturate], [Trip] and [VerifyIdle] suit a bulkhead that tests share, such as
// a package-level one, in or out of [testing/synctest]. When the test ends, each
// closes the circuits and restores an adaptive limit for the next. Counters and
// settings are not reset, and tests that share a bulkhead must not run in
// parallel.
//
// [Server] is a fake HTTP dependency.
package bulkheadtest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead/bulkhead"
)

// patience is how long calls that are already under way get to finish.
const patience = 2 * time.Second

// Saturate takes every free slot of b, until the test ends or undo is called.
// Slots that are held already stay with their holders.
//
// Calls then meet a full bulkhead, and do what its Config says: they are
// rejected, at once or after MaxWait, or under DryRun counted in WouldReject.
// The slots taken never time out, and end up in Stats as Ignored. They look like
// stuck calls: past Timeout they are Overdue, and in time a breaker opens. So
// undo also resets the circuit, unless it was forced open.
func Saturate(t testing.TB, b *bulkhead.Bulkhead) (undo func()) {
	t.Helper()
	resetAtCleanup(t, b)
	var held []*bulkhead.Permit
	undo = sync.OnceFunc(func() {
		if b.Stats().Circuit != bulkhead.CircuitForcedOpen {
			b.ResetCircuit() // first, so that a waiter does not get a slot and then an open circuit
		}
		for _, p := range held {
			p.Release(bulkhead.ErrIgnored)
		}
	})
	t.Cleanup(undo)

	s := b.Stats()
	free := s.Limit - s.InFlight
	if s.DryRun {
		free = s.Limit // InFlight includes calls without a slot, and taking too many is harmless
	}
	for range free {
		p, err := take(b)
		if errors.Is(err, context.Canceled) {
			break // other calls took the rest meanwhile
		}
		if err != nil {
			if s := b.Stats(); s.InFlight < s.Limit {
				t.Fatalf("bulkheadtest.Saturate: %v", err)
			}
			break
		}
		held = append(held, p)
	}
	return undo
}

// takenKey marks the contexts of the slots that Saturate holds.
type takenKey struct{}

// take returns a permit whose caller has given up, so that it has no timer.
func take(b *bulkhead.Bulkhead) (*bulkhead.Permit, error) {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), takenKey{}, true))
	defer cancel()
	defer time.AfterFunc(patience, cancel).Stop()
	// An urgent call without a key passes Reserved, PerKey and a tripped circuit.
	return b.Acquire(b.WithPriority(ctx, bulkhead.Urgent))
}

// Trip holds the circuit of b open until the test ends, or until
// [bulkhead.Bulkhead.ResetCircuit]. It needs no BreakerConfig. The circuit is
// forced, so it has no cooldown and rejects Urgent and nested calls too. Call
// [Saturate] first if you need both.
func Trip(t testing.TB, b *bulkhead.Bulkhead) {
	resetAtCleanup(t, b)
	b.ForceCircuitOpen()
}

// VerifyIdle fails the test if b has calls running or waiting, and lists those
// that have held a slot longest. Calls that are about to end get two seconds to
// do so.
func VerifyIdle(t testing.TB, b *bulkhead.Bulkhead) {
	t.Helper()
	resetAtCleanup(t, b)
	before := b.Stats()
	s := before
	for deadline := time.Now().Add(patience); s.InFlight+s.Waiting > 0; s = b.Stats() {
		if !time.Now().Before(deadline) {
			t.Errorf("bulkhead %s is not idle: %d of %d slots held, %d waiting%s", s.Name, s.InFlight, s.Limit, s.Waiting, list(b.Running()))
			return
		}
		time.Sleep(time.Millisecond) // a bulkhead has no event for turning idle
	}
	// Waiting must not hide a leak that the timeout has cleared up meanwhile.
	cutShort := s.TimedOut + s.Ignored - before.TimedOut - before.Ignored
	if cutShort == 0 {
		return
	}
	collectGarbage()
	if n := min(b.Stats().AbandonedBodies-before.AbandonedBodies, cutShort); n > 0 {
		t.Errorf("bulkhead %s was not idle: %d of %d slots held until the timeout by a response body not closed", s.Name, n, s.Limit)
	}
}

// maxListed keeps the report of a large bulkhead to a screen.
const maxListed = 10

// list gives each call a line. It shows neither keys nor contexts, which may
// hold secrets.
func list(calls []bulkhead.RunningCall) string {
	var text strings.Builder
	for _, c := range calls[:min(len(calls), maxListed)] {
		what := "a function that has not returned, or a Permit or stream that was not ended"
		if c.Method != "" {
			what = fmt.Sprintf("%s %q, still waiting or with its response body not closed", c.Method, c.Host)
		} else if c.Context.Value(takenKey{}) != nil {
			what = "a Saturate that was not undone"
		}
		fmt.Fprintf(&text, "\n\tfor %v: %s", c.Age.Round(time.Millisecond), what)
	}
	if more := len(calls) - maxListed; more > 0 {
		fmt.Fprintf(&text, "\n\tand %d more", more)
	}
	return text.String()
}

// collectGarbage has the bodies that nobody can close any more counted as abandoned.
// Cleanups run in no fixed order, so it waits for those of some later collections too.
func collectGarbage() {
	for range 3 {
		time.Sleep(time.Millisecond) // for goroutines that are letting go of a body
		var done atomic.Bool
		runtime.AddCleanup(new(*int), func(done *atomic.Bool) { done.Store(true) }, &done)
		for !done.Load() {
			runtime.GC()
		}
	}
}

func resetAtCleanup(t testing.TB, b *bulkhead.Bulkhead) {
	t.Cleanup(func() {
		b.ResetCircuit()
		// Setting a 0 again would keep a registry's override from ever lifting it.
		if limit := b.Config().Limit; limit > 0 {
			if err := b.SetLimit(limit); err != nil {
				t.Errorf("bulkheadtest: %v", err)
			}
		}
	})
}
