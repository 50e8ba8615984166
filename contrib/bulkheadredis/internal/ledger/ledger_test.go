package ledger_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const key = "fleet"

// peer speaks for one replica, under a total of 10, a lease of 5 s and a timeout of 1 s.
type peer struct {
	t *testing.T
	v *redistest.Virtual
	ledger.Request
}

func newPeer(t *testing.T, v *redistest.Virtual, id string) *peer {
	return &peer{t, v, ledger.Request{Terms: ledger.Terms{ID: id, Total: 10, Lease: 5000, Timeout: 1000}, Limit: 10}}
}

// firstPeer sits out the first start.
func firstPeer(t *testing.T, v *redistest.Virtual) *peer {
	p := newPeer(t, v, "a")
	time.Sleep(p.next(0).Frozen.Duration())
	return p
}

func (p *peer) send(req ledger.Request) (ledger.Reply, error) {
	return ledger.New(p.v.Client(redistest.Perfect), key).Exchange(p.t.Context(), req)
}

// next sends a new request, whose reply the peer does not act on.
func (p *peer) next(need int) ledger.Reply {
	time.Sleep(time.Millisecond) // enough for a small fleet to be surveyed anew
	return p.atOnce(need)
}

func (p *peer) atOnce(need int) ledger.Reply {
	p.Seq, p.Need = p.Seq+1, need
	reply, err := p.send(p.Request)
	require.NoError(p.t, err)
	return reply
}

// renew acts on the reply, and returns the new share.
func (p *peer) renew(need int) int {
	p.Grant = p.next(need).Grant
	return p.Share
}

func TestSlotIsFreeOnlyOnceItsHolderConfirms(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := firstPeer(t, v), newPeer(t, v, "b")
		require.Equal(t, 10, a.renew(10))
		assert.Equal(t, 0, b.renew(10))
		assert.Equal(t, 5, a.next(10).Share)
		assert.Equal(t, 0, b.renew(10), "that reply may have been lost")
		assert.Equal(t, 5, a.renew(10))
		a.Running = 7
		a.renew(10)
		assert.Equal(t, 3, b.renew(10))
	})
}

func TestRepeatedOrOvertakenRequestChangesNothing(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a := firstPeer(t, v)
		overtaken := a.Request
		answer := a.next(10)
		repeated := a.Request
		newPeer(t, v, "b").renew(10)
		before := v.Do("HGETALL", key).Val()

		again, err := a.send(repeated)
		require.NoError(t, err)
		assert.Equal(t, answer.Grant, again.Grant)
		_, err = a.send(overtaken)
		require.ErrorContains(t, err, "another request")
		assert.Equal(t, before, v.Do("HGETALL", key).Val())
	})
}

func TestLateRequestDoesNotBringBackAReplicaThatLeft(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := firstPeer(t, v), newPeer(t, v, "b")
		a.renew(10)
		late := a.Request
		a.Share, a.Limit, a.Left = 0, 0, true
		a.renew(0)
		b.renew(0)
		_, err := a.send(late)
		require.Error(t, err)
		assert.Equal(t, 10, b.renew(10))
	})
}

func TestShareCannotBeClaimedPastItsEnd(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := firstPeer(t, v), newPeer(t, v, "b")
		require.Equal(t, 10, a.renew(10))
		time.Sleep(6 * time.Second)
		require.Equal(t, 10, b.renew(10))
		reply := a.next(10)
		assert.Zero(t, reply.Share)
		assert.Zero(t, reply.Frozen, "an expired record is no sign of lost state")
	})
}

func TestReplicaThatHearsNoRepliesLosesItsSlots(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := firstPeer(t, v), newPeer(t, v, "b")
		require.Equal(t, 10, a.renew(10))
		for range 6 {
			time.Sleep(time.Second)
			a.next(10)
		}
		assert.Equal(t, 10, b.renew(10))
	})
}

func TestFloorIsAvailableAtOnceInAFullFleet(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := firstPeer(t, v), newPeer(t, v, "b")
		a.Reserve, a.WantFloor, b.Reserve, b.WantFloor = 4, 2, 4, 2
		assert.Equal(t, 8, a.renew(10))
		assert.Equal(t, 2, b.renew(10))
	})
}

func TestFloorsInUseCountEvenBeyondTheReserve(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := firstPeer(t, v), newPeer(t, v, "b")
		a.Reserve, a.WantFloor, b.Reserve, b.WantFloor = 2, 2, 2, 2
		a.renew(0)
		time.Sleep(6 * time.Second)
		b.renew(0) // takes over the one floor, which a comes back with
		require.Equal(t, 2, b.Floor)
		a.renew(0)
		assert.Equal(t, 8, b.renew(10))
	})
}

func TestTighterTermsApplyBetweenSurveys(t *testing.T) {
	for name, tighten := range map[string]func(*peer){
		"total":   func(p *peer) { p.Total = 4 },
		"reserve": func(p *peer) { p.Reserve = 6 },
	} {
		t.Run(name, func(t *testing.T) {
			redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
				a, b := firstPeer(t, v), newPeer(t, v, "b")
				a.Limit = 0
				a.renew(0)
				tighten(b)
				assert.Equal(t, 4, b.atOnce(10).Share)
			})
		})
	}
}

func TestWhatReplicasHoldCountsBetweenSurveys(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b, c := firstPeer(t, v), newPeer(t, v, "b"), newPeer(t, v, "c")
		a.Limit, a.Reserve = 0, 2
		a.renew(0)
		b.Limit, b.Floor, b.Running, b.Timeout = 0, 2, 7, 60_000
		b.atOnce(0)
		c.WantFloor = 2
		reply := c.atOnce(10)
		assert.Equal(t, ledger.Grant{Share: 3, Floor: 0, Ends: reply.Ends, Heard: 1, Since: reply.Since, Span: 65_000}, reply.Grant)
	})
}

func TestSurveysGoOnAfterTheClockIsSetBack(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		a, b := firstPeer(t, v), newPeer(t, v, "b")
		a.renew(10)
		fleet := v.Do("HGET", key, "fleet").Val().(string)
		require.Contains(t, fleet, `"surveyed":9`)
		v.Do("HSET", key, "fleet", strings.Replace(fleet, `"surveyed":9`, `"surveyed":19`, 1))
		b.renew(10)
		assert.Equal(t, 5, a.renew(10))
	})
}

func TestLiveReplicasSplitWhatADeadOneLeaves(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		dead, b, c := firstPeer(t, v), newPeer(t, v, "b"), newPeer(t, v, "c")
		dead.Limit = 6
		require.Equal(t, 6, dead.renew(6), "no headroom beyond its limit")
		time.Sleep(5 * time.Second)
		require.Equal(t, 4, b.renew(10))
		c.renew(10)
		assert.Equal(t, 2, b.renew(10))
	})
}

func TestReplyMeantForAnotherReplicaIsRefused(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		crossed := v.Client(func(func() (any, error)) (any, error) { return `{"id": "b", "seq": 0, "share": 9}`, nil })
		_, err := ledger.New(crossed, key).Exchange(t.Context(), newPeer(t, v, "a").Request)
		assert.ErrorContains(t, err, "another request")
	})
}
