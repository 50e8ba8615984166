package deferred

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const limit = 20

func at(d time.Duration) clock.Time { return clock.Time(d) }

// fill starts as many deferred calls as the share allows in an empty pool, and ends them again.
func fill(s *Share, now clock.Time) (n int) {
	for ; s.MayStart(limit-n, limit, now); n++ {
		s.Started(now)
	}
	for range n {
		s.Ended(now)
	}
	return n
}

// crowdOut has live calls refused while held deferred calls run from start to end.
func crowdOut(s *Share, held, refused int, start, end clock.Time) {
	for range held {
		s.Started(start)
	}
	for range refused {
		s.LiveArrived(true, limit, end)
	}
	for range held {
		s.Ended(end)
	}
}

func TestEachRefusalCostsASlotAndAHundredServedGiveOneBack(t *testing.T) {
	var s Share
	assert.Equal(t, 15, fill(&s, 0))
	crowdOut(&s, 12, 5, 0, 0)
	assert.Equal(t, 7, fill(&s, 0))
	for range 301 {
		s.LiveEnded(1, 0)
	}
	assert.Equal(t, 10, fill(&s, 0))
}

func TestRefusalsThatItsSlotsCouldNotHaveServedCostNothing(t *testing.T) {
	var s Share
	crowdOut(&s, 1, 1000, 0, at(time.Second))
	assert.Zero(t, fill(&s, at(time.Second)))
	for range 101 {
		s.LiveEnded(1, at(time.Second))
	}
	assert.Equal(t, 1, fill(&s, at(time.Second)))
}

func TestWorkInDebtRunsAHundredthOfTheTime(t *testing.T) {
	for took, rest := range map[time.Duration]time.Duration{time.Second: 100 * time.Second, time.Hour: longestPause} {
		var s Share
		now := at(took)
		crowdOut(&s, 1, 1, 0, now)
		for ; !s.MayStart(limit, limit, now); now += at(time.Second / 2) {
			s.LiveArrived(false, 0, now)
		}
		assert.Equal(t, rest, now.Sub(at(took)))
	}
}

func TestSilenceIsForgivenButNotAGapBetweenBursts(t *testing.T) {
	var s Share
	crowdOut(&s, 12, 5, 0, 0)
	assert.Equal(t, 15, fill(&s, at(time.Second)))
	crowdOut(&s, 12, 5, at(10*time.Second), at(10*time.Second))
	assert.Equal(t, 7, fill(&s, at(29*time.Second)))
	assert.Equal(t, 15, fill(&s, at(30*time.Second)))
}

func TestLiveCallsThatStillEndHaveNotStopped(t *testing.T) {
	var s Share
	crowdOut(&s, 12, 5, 0, 0)
	s.LiveEnded(1, at(900*time.Millisecond))
	assert.Equal(t, 7, fill(&s, at(1800*time.Millisecond)))
	assert.Equal(t, 15, fill(&s, at(1900*time.Millisecond)))

	s.LiveEnded(1, at(9*time.Second))
	crowdOut(&s, 12, 5, at(10*time.Second), at(10*time.Second))
	assert.Equal(t, 7, fill(&s, at(29*time.Second)), "the gap between bursts is still that of their arrivals")
}

func TestWorkThatPausesKeepsItsRecord(t *testing.T) {
	var s Share
	crowdOut(&s, 12, 5, 0, 0)
	s.NobodyWaits(0)
	assert.Equal(t, 7, fill(&s, 0))

	s.NobodyWaits(at(5 * time.Second))
	crowdOut(&s, 12, 5, at(10*time.Second), at(10*time.Second))
	assert.Equal(t, 7, fill(&s, at(29*time.Second)), "it knows the gap between bursts")
}

func TestTheWatchEndsOnceNothingRunsOrIsOwed(t *testing.T) {
	var s Share
	crowdOut(&s, 1, 1, 0, 0)
	s.NobodyWaits(0)
	assert.True(t, s.Watching())
	s.NobodyWaits(at(longestBreak))
	assert.False(t, s.Watching())
}
