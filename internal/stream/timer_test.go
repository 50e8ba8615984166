package stream

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

func (t *Timer) wait(side Side, d time.Duration) {
	t.Begin(side, clock.Now())
	time.Sleep(d)
	t.End(side, clock.Now())
}

func TestTimeIsSplitBetweenTheSides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var timer Timer
		timer.Start(clock.Now(), 0, nil)
		time.Sleep(time.Second)
		assert.Equal(t, Reading{Latency: time.Second, Silence: time.Second}, timer.Read(clock.Now()), "a call that marks no waits")
		timer.wait(Dependency, 3*time.Second)
		time.Sleep(10 * time.Second)
		timer.Begin(Dependency, clock.Now())
		timer.wait(Caller, 20*time.Second)
		time.Sleep(2 * time.Second)
		assert.Equal(t, Reading{OnCaller: 30 * time.Second, Latency: 3 * time.Second, Silence: 2 * time.Second}, timer.Stop(clock.Now()))
	})
}

func TestNestedStreamAddsOnlyItsLatency(t *testing.T) {
	var timer Timer
	timer.EndNested(clock.Time(time.Minute), time.Minute, Reading{OnCaller: 40 * time.Second, Latency: time.Second})
	assert.Equal(t, Reading{OnCaller: 40 * time.Second, Latency: 3 * time.Second, Silence: 3 * time.Second}, timer.Read(clock.Time(62*time.Second)))
}

func TestWaitThatBothCallsTimedCountsOnce(t *testing.T) {
	const second = clock.Time(time.Second)
	var timer Timer
	timer.Begin(Caller, 0)
	timer.End(Caller, second)
	timer.BeginNested(second)
	timer.Begin(Caller, 2*second)
	timer.End(Caller, 5*second)
	nested := Reading{OnCaller: 4 * time.Second, Latency: time.Second}
	assert.Equal(t, 5*time.Second, timer.ReadNested(6*second, nested).OnCaller)
	timer.EndNested(6*second, 5*time.Second, nested)
	assert.Equal(t, Reading{OnCaller: 5 * time.Second, Latency: 2 * time.Second, Silence: 2 * time.Second}, timer.Read(8*second))
}

func TestOnlyALongWaitForTheDependencyIsIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var timer Timer
		idle := make(chan time.Time, 1)
		timer.Start(clock.Now(), 10*time.Second, func() { idle <- time.Now() })
		for range 5 {
			timer.wait(Dependency, 9*time.Second)
		}
		time.Sleep(time.Minute)
		timer.Begin(Dependency, clock.Now())
		timer.wait(Caller, time.Minute)
		silent := time.Now()
		time.Sleep(5 * time.Second)
		timer.Begin(Dependency, clock.Now()) // a second wait is not progress
		assert.Equal(t, 10*time.Second, (<-idle).Sub(silent))
	})
}
