package ledger_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

// standingPeer has a grace of 30 s, and has been up long enough to ask for a standing share.
func standingPeer(t *testing.T, v *redistest.Virtual, id string) *peer {
	p := newPeer(t, v, id)
	p.Grace, p.Usual = 30_000, new(1.0)
	return p
}

// settle renews the peers until their shares have had time to move.
func settle(need int, peers ...*peer) {
	for range 4 {
		for _, p := range peers {
			p.renew(need)
		}
	}
}

// keepUp renews the peers for some seconds.
func keepUp(seconds, need int, peers ...*peer) {
	for range seconds {
		time.Sleep(time.Second)
		settle(need, peers...)
	}
}

func TestStandingSlotIsFreeOnlyOnceItsHolderConfirms(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := standingPeer(t, v, "a"), standingPeer(t, v, "b")
		keepUp(32, 1, a)
		require.Equal(t, 5, a.Standing)
		b.Usual = new(9.0)
		settle(1, b)
		require.Equal(t, 1, a.next(1).Standing)
		settle(1, b)
		assert.Zero(t, b.Standing, "that reply may have been lost")
		settle(1, a, b)
		assert.Equal(t, 4, b.Standing)
	})
}

func TestStandingSharesCountBetweenSurveys(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := standingPeer(t, v, "a"), standingPeer(t, v, "b")
		a.Usual, b.Usual = nil, nil
		keepUp(32, 5, a, b)
		a.Usual, b.Usual = new(1.0), new(1.0)
		assert.Equal(t, 5, a.next(5).Standing)
		assert.Zero(t, b.atOnce(5).Standing)
	})
}

func TestStandingShareCannotBeClaimedPastItsEnd(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a := standingPeer(t, v, "a")
		keepUp(32, 10, a)
		time.Sleep(31*time.Second - 2*time.Millisecond)
		assert.Equal(t, 5, a.next(10).Share)
		assert.Zero(t, a.next(10).Share)
	})
}

func TestStrayClaimFreesNoSlotsAfterLostState(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, unheard, heir := standingPeer(t, v, "a"), standingPeer(t, v, "unheard"), standingPeer(t, v, "heir")
		keepUp(32, 1, a)
		a.Seq++
		stray := a.Request
		a.Usual = nil
		settle(1, a, unheard)
		require.Equal(t, []int{5, 0, 5}, []int{stray.Standing, a.Standing, unheard.Standing})

		v.Do("DEL", key)
		_, err := a.send(stray)
		require.NoError(t, err)
		a.Limit = 0
		keepUp(8, 0, a, heir)
		settle(10, heir)
		assert.Equal(t, 5, heir.Share)
		assert.Zero(t, heir.Standing)
	})
}

func TestClaimedSlotsMoveAfterLostStateAndCountOnce(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, unheard, heir := standingPeer(t, v, "a"), standingPeer(t, v, "unheard"), standingPeer(t, v, "heir")
		unheard.Usual = new(2.0)
		keepUp(32, 1, a, unheard)
		require.Equal(t, []int{2, 3}, []int{a.Standing, unheard.Standing})

		v.Do("DEL", key)
		keepUp(8, 1, a)
		a.Limit, a.Usual = 0, nil
		settle(0, a)
		settle(10, heir)
		assert.Equal(t, []int{7, 2}, []int{heir.Share, heir.Standing})
	})
}

func TestClaimedShareOfASilentReplicaIsKeptForItsGrace(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, heir := standingPeer(t, v, "a"), standingPeer(t, v, "heir")
		heir.Grace, heir.Usual = 60_000, nil // so that a's record ends before the set-aside does
		keepUp(32, 1, a)
		v.Do("DEL", key)
		settle(1, heir, a)
		keepUp(20, 10, heir)
		assert.Equal(t, 5, heir.Share)
	})
}

func TestLiveReplicasSplitTheStandingSlotsThatADeadOneLeaves(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		dead, b, c := standingPeer(t, v, "dead"), standingPeer(t, v, "b"), standingPeer(t, v, "c")
		dead.Limit = 3
		keepUp(32, 1, dead)
		time.Sleep(5 * time.Second)
		settle(1, b)
		settle(1, b, c)
		assert.Equal(t, []int{3, 1, 1}, []int{dead.Standing, b.Standing, c.Standing})
	})
}

func TestFreezeCoversATimeoutThatOnlyTheFirstReleaseHasSeen(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, old := firstPeer(t, v), newPeer(t, v, "old")
		old.Timeout = 60_000
		_, err := ledger.New(v.ReleasedClient(redistest.Perfect), key).Exchange(t.Context(), old.Request)
		require.NoError(t, err)
		v.FailOver()
		assert.Equal(t, ledger.Millis(65_000), a.next(1).Frozen)
	})
}

func TestRepeatedRequestDoesNotHideARestartWithoutInfo(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		v.ForbidInfo()
		a := newPeer(t, v, "a")
		keepUp(7, 1, a)
		require.Zero(t, a.next(1).Frozen)
		v.Restart()
		_, err := a.send(a.Request)
		require.NoError(t, err)
		assert.Equal(t, ledger.Millis(6000), a.next(1).Frozen)
	})
}
