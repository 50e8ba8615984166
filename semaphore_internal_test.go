package bulkhead

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/deferred"
	"github.com/bulkhead/bulkhead/internal/stats"
	"github.com/bulkhead/bulkhead/internal/waitq"
)

// These races have windows of a few instructions, too narrow for a stress test
// to hit reliably. So each test stands inside the package and sets up the moment.

func semaphoreWith(t *testing.T, limit, held int) *semaphore {
	s := new(semaphore)
	s.init(new(stats.SaturationTimer), new(deferred.Interrupts[*Permit]))
	s.configure(slotRules{Rules: waitq.Rules{Limit: limit, Places: limit}, quota: noQuota})
	for range held {
		require.True(t, s.takeFast(0))
	}
	return s
}

func waitOn(t *testing.T, s *semaphore) *waitq.Waiter {
	_, w, _ := s.acquire(t.Context(), &waitq.Claim{Class: waitq.Normal, MaxWait: time.Second}, 0)
	require.NotNil(t, w)
	return w
}

func served(w *waitq.Waiter) bool {
	select {
	case <-w.Done():
		return true
	default:
		return false
	}
}

func TestTokensThatRacedWithAShrinkAreNotHandedOut(t *testing.T) {
	s := semaphoreWith(t, 4, 4)
	s.configure(slotRules{Rules: waitq.Rules{Limit: 1}, quota: noQuota})
	s.free <- struct{}{} // two releases that saw modeFast before the shrink
	s.free <- struct{}{}
	assert.Zero(t, s.spareLocked())
	assert.False(t, s.takeFast(0), "a call that saw modeFast before the shrink")
	assert.Equal(t, 2, s.inFlightLocked())
}

func TestCallThatRacedWithShutdownIsNotAdmitted(t *testing.T) {
	s := semaphoreWith(t, 4, 0)
	require.NoError(t, s.shutdown(t.Context()))
	assert.False(t, s.takeFast(0))
}

func TestTokenThatRacedWithAWaiterGoesToIt(t *testing.T) {
	s := semaphoreWith(t, 1, 1)
	first := waitOn(t, s)
	s.free <- struct{}{} // a release that saw modeFast, and has yet to look again
	waitOn(t, s)
	assert.True(t, served(first))
}

func TestReleaseThatRacedWithAWaiterWakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := semaphoreWith(t, 2, 1)
		free := s.free
		s.free = make(chan struct{}) // halts the release just after it saw modeFast
		go s.release(slot{}, 0)
		synctest.Wait()

		s.lock()
		<-s.free
		s.free = free
		w, _ := s.queue.Join(&waitq.Claim{Class: waitq.Normal}, clock.Never, 0)
		s.mu.Unlock() // without serving the queue, as if the token had come just too late for that
		synctest.Wait()
		assert.True(t, served(w))
	})
}

// interruption is a context that runs a function the first time it is asked for its error.
type interruption struct {
	context.Context
	run func()
}

func (c *interruption) Err() error {
	run := c.run
	c.run = func() {}
	run()
	return nil
}

func TestReleaseInTheMiddleOfAReleaseCountsOnce(t *testing.T) {
	b := MustNew(Config{Name: "dep", Limit: 1, Timeout: NoTimeout})
	p, err := b.Acquire(t.Context())
	require.NoError(t, err)
	p.own.Store(&ownContext{&interruption{t.Context(), func() { p.Release(nil) }}, func() {}, p.start})
	p.Release(nil)
	assert.Zero(t, b.Stats().InFlight)
	assert.EqualValues(t, 1, b.Stats().Latency.Count)
}

func TestCallsThatRacedWithADryRunStayInsideTheRules(t *testing.T) {
	s := semaphoreWith(t, 3, 0)
	_, refusal := s.overflow(0) // a call whose settings still said DryRun
	assert.Equal(t, waitq.Full, refusal)

	s.configure(slotRules{Rules: waitq.Rules{Limit: 3}, dryRun: true, quota: 3})
	for range 2 {
		s.overflow(0)
	}
	assert.NotEqual(t, uint32(modeFast), s.mode.Load(), "the channel alone does not know of the quota")
	s.overflow(0)
	assert.False(t, s.takeFast(0), "a call that saw modeFast before")
}
