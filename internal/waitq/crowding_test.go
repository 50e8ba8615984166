package waitq

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/clock"
)

func TestQueueShortensOnlyForCallsThatWaitingHarms(t *testing.T) {
	for name, tc := range map[string]struct {
		patientKey    string
		deadline, gap time.Duration
		ahead         int
		shortens      bool
	}{
		"crowded out":                    {"0", 120 * time.Millisecond, time.Second, 10, true},
		"in a burst":                     {"0", 120 * time.Millisecond, 0, 10, false},
		"its own run leaves it no time":  {"0", 101 * time.Millisecond, time.Second, 1, false},
		"it would go before the patient": {"heavy", 120 * time.Millisecond, time.Second, 10, false},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPool(20, 1)
			p.take("heavy", 19)
			p.take("other", 1)
			for i := range tc.ahead {
				key := "0"
				if i == tc.ahead-1 {
					key = tc.patientKey
				}
				_, refusal := p.Join(&Claim{Class: Normal, Key: key}, clock.Never, p.now)
				require.Equal(t, None, refusal)
			}
			p.now = p.now.Add(tc.gap)
			_, refusal := p.Join(&Claim{Class: Normal, Key: "0"}, p.now.Add(tc.deadline), p.now)
			require.Equal(t, TooLate, refusal)
			assert.Equal(t, tc.shortens, p.crowding.open(20) < 20)

			p.Join(&Claim{Class: Normal}, clock.Never, p.now.Add(time.Hour))
			assert.Equal(t, 20, p.crowding.open(20), "after a calm")
		})
	}
}

func TestQueueShortensForAKindOfCallThatHasNeverRun(t *testing.T) {
	p := newPool(20, 1)
	p.Join(&Claim{Class: Normal}, clock.Never, p.now)
	p.now = p.now.Add(time.Second)
	_, refusal := p.Join(&Claim{Class: Normal}, p.now.Add(usualCall/10), p.now)
	require.Equal(t, TooLate, refusal)
	assert.Less(t, p.crowding.open(20), 20)
}

// crowded returns a queue of one place, closed by a call that was crowded out.
func crowded(usual time.Duration) *crowding {
	var c crowding
	c.arrived(clock.Never, 0, 0, pace{usualCall: usual}, 1)
	c.lost(1, 1)
	return &c
}

func TestQueueStaysShortThroughAPauseThatIsBriefForItsSlowCalls(t *testing.T) {
	c := crowded(10 * time.Second)
	c.arrived(clock.Never, 0, clock.Time(2*time.Minute), pace{usualCall: time.Millisecond}, 1)
	assert.Zero(t, c.open(1))
}

func TestQueueGrowsAgainOnlyWithCallsThatFailingFastWouldServe(t *testing.T) {
	for gap, want := range map[time.Duration]int{usualCall: 1, usualCall / 10: 0} {
		c := crowded(usualCall)
		for i := range 2 * callsPerCut {
			c.arrived(clock.Never, 0, clock.Time(i)*clock.Time(gap), pace{usualCall: usualCall}, 1)
		}
		assert.Equal(t, want, c.open(1), "with a call every %v", gap)
	}
}
