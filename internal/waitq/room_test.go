package waitq

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

const usualCall = 100 * time.Millisecond

// pool is a Queue whose slots are counted, for calls that do not wait.
type pool struct {
	Queue
	free int
	now  clock.Time
}

// newPool returns a pool that has had a minute of ordinary calls from some light keys.
func newPool(limit, lightKeys int) *pool {
	p := &pool{free: limit}
	p.SetRules(Rules{Limit: limit, Places: limit, PerKey: limit})
	for i := range 600 {
		k := p.take(strconv.Itoa(i%lightKeys), 1)[0]
		p.now = p.now.Add(usualCall)
		p.Observe(Normal, k, numPatiences-1, usualCall, false, p.now)
		p.give(k)
	}
	return p
}

// take tries n calls, and returns those that got a slot.
func (p *pool) take(key string, n int) (held []*Key) {
	for range n {
		p.Next(p.free, p.now)
		if p.Check(&Claim{Class: Normal, Key: key}, p.free, p.now) == None {
			held = append(held, p.Hold(key, p.now))
			p.free--
		}
	}
	return held
}

func (p *pool) give(held ...*Key) {
	for _, k := range held {
		p.Release(k, p.now)
		p.free++
	}
}

// leftFree returns the slots that a key leaves, if it gives back some and then takes all that it may.
func (p *pool) leftFree(key string, held []*Key) int {
	p.give(held...)
	p.take(key, p.rules.Limit)
	return p.free
}

func TestRoomIsKeptForTwiceARefusedBurst(t *testing.T) {
	p := newPool(100, 20)
	held := p.take("heavy", 100)
	assert.Empty(t, p.take("0", 15))
	assert.Equal(t, 30, p.leftFree("heavy", held))
}

func TestRoomFollowsWhatTheRefusedKeyWantedAtOnce(t *testing.T) {
	p := newPool(100, 20)
	held := p.take("heavy", 100)
	for range 30 {
		p.now = p.now.Add(10 * usualCall)
		assert.Empty(t, p.take("0", 1))
	}
	assert.InDelta(t, 2, p.leftFree("heavy", held), 1)
}

func TestRoomCoversTheSlotsThatABurstHeldBeforeItWasRefused(t *testing.T) {
	p := newPool(100, 20)
	held, burst := p.take("heavy", 90), p.take("0", 10)
	assert.Empty(t, p.take("", 5), "as the calls around nested requests are")
	p.give(burst...)
	assert.Equal(t, 15, p.leftFree("heavy", held))
}

func TestNoMoreSlotsStandIdleThanHeavyKeysHold(t *testing.T) {
	p := newPool(80, 50)
	held := p.take("heavy", 80)
	p.take("0", 1000)
	assert.Equal(t, 40, p.leftFree("heavy", held))
}

func TestKeyThatGivesWayKeepsAnEqualShare(t *testing.T) {
	p := newPool(80, 1)
	held := p.take("heavy", 80)
	p.take("0", 1000)
	p.give(held...)
	assert.InDelta(t, 41, len(p.take("heavy", 80)), 1)
}

func TestVolleyGivesWayToABusyKeyBeforeItsAverageShowsIt(t *testing.T) {
	p := newPool(100, 1)
	p.take("0", 25)
	p.now = p.now.Add(time.Minute)
	held := p.take("volley", 75)
	assert.Empty(t, p.take("0", 1))
	assert.Equal(t, 1, p.leftFree("volley", held))
}

func TestBusyKeyDoesNotGiveWayForTheShortageOfAFlood(t *testing.T) {
	p := newPool(100, 50)
	held := p.take("flood", 100)
	assert.Empty(t, p.take("0", 20))
	assert.Equal(t, 40, p.leftFree("flood", held))
	assert.Len(t, p.take("busy", 20), 20)
}

func TestHostsThatHangAllGiveWayThoughSomeHoldMore(t *testing.T) {
	p := newPool(30, 300)
	var held []*Key
	for i := range 12 {
		held = append(held, p.take("hung"+strconv.Itoa(i), 2+i%2)...)
	}
	p.now = p.now.Add(5 * time.Second)
	for i := range 12 {
		assert.Empty(t, p.take("hung"+strconv.Itoa(i), 1))
	}
	assert.Empty(t, p.take("0", 1))
	p.give(held[0])
	assert.Empty(t, p.take("hung0", 1))
}

func TestKeysThatHangGiveWayBeforeTheirAverageShowsIt(t *testing.T) {
	p := newPool(10, 50)
	var held []*Key
	for i := range 10 {
		held = append(held, p.take("hung"+strconv.Itoa(i), 1)...)
	}
	p.now = p.now.Add(5 * usualCall)
	for i := range 10 {
		assert.Empty(t, p.take("hung"+strconv.Itoa(i), 1))
	}
	assert.Empty(t, p.take("0", 1))
	p.give(held[0])
	assert.Empty(t, p.take("hung1", 1))
}

func TestLoneKeyOfNestedCallsDoesNotGiveWayToItself(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 10, PerKey: 10})
	nested := &Claim{Class: Normal, Key: "alone", Nested: true}
	var k *Key
	for free := 10; free > 0; free-- {
		assert.Equal(t, None, q.Check(nested, free, 0))
		k = q.Hold(nested.Key, 0)
	}
	assert.Equal(t, Full, q.Check(&Claim{Class: Normal}, 0, 0), "a call that would have nested")
	q.Release(k, 0)
	assert.Equal(t, None, q.Check(nested, 1, 0))
}

func TestRefusalOfAKeyThatGivesWayAddsNoRoom(t *testing.T) {
	p := newPool(30, 50)
	p.take("larger", 8)
	for i := range 7 {
		p.take("large"+strconv.Itoa(i), 3)
	}
	held := p.take("large0", 1)
	assert.Empty(t, p.take("large1", 5))
	assert.Zero(t, p.leftFree("larger", held))
}

func TestKeyThatHoldsLittleOfThePoolIsNotBlamed(t *testing.T) {
	p := newPool(40, 50)
	held := p.take("larger", 8)
	for i := range 32 {
		p.take(strconv.Itoa(i), 1)
	}
	assert.Empty(t, p.take("49", 5))
	assert.Zero(t, p.leftFree("larger", held))
}
