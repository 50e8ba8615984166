package bulkhead

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// These races have windows of a few instructions, too narrow for a stress test
// to hit reliably. So each test stands inside the package and sets up the moment.

func semaphoreWith(t *testing.T, limit, held int) *semaphore {
	s := new(semaphore)
	s.init(&Config{})
	s.resize(limit, limit, false)
	for range held {
		require.True(t, s.takeQuietly(0))
	}
	return s
}

func waitOn(t *testing.T, s *semaphore) *waiter {
	_, w, _ := s.acquire(t.Context(), &claim{class: classNormal, maxWait: time.Second}, 0)
	require.NotNil(t, w)
	return w
}

func TestTokensThatRacedWithAShrinkAreNotHandedOut(t *testing.T) {
	s := semaphoreWith(t, 4, 4)
	s.resize(1, 1, false)
	s.free <- struct{}{} // two releases that saw quiet before the shrink
	s.free <- struct{}{}
	assert.False(t, s.spareLocked(classNormal))
	assert.False(t, s.takeQuietly(0), "a call that saw quiet before the shrink")
	assert.Equal(t, 2, s.inFlightLocked())
}

func TestCallThatRacedWithShutdownIsNotAdmitted(t *testing.T) {
	s := semaphoreWith(t, 4, 0)
	<-s.close()
	assert.False(t, s.takeQuietly(0))
}

func TestTokenThatRacedWithAWaiterGoesToIt(t *testing.T) {
	s := semaphoreWith(t, 1, 1)
	first := waitOn(t, s)
	s.free <- struct{}{} // a release that saw quiet, and has yet to look again
	waitOn(t, s)
	assert.Nil(t, first.queue)
}

func TestReleaseThatRacedWithAWaiterWakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := semaphoreWith(t, 2, 1)
		free := s.free
		s.free = make(chan struct{}) // halts the release just after it saw quiet
		go s.release(slot{}, 0)
		synctest.Wait()

		s.lock()
		<-s.free
		s.free = free
		w, _ := s.enqueueLocked(&claim{class: classNormal}, clock.Never, 0)
		s.mu.Unlock() // without settling, as if the token had come just too late for that
		synctest.Wait()
		assert.Nil(t, w.queue)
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
	p.deadline, p.ctx = p.start, &interruption{t.Context(), func() { p.Release(nil) }}
	p.Release(nil)
	assert.Zero(t, b.Stats().InFlight)
	assert.EqualValues(t, 1, b.Stats().Latency.Count)
}
