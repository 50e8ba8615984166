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

func TestRoomIsKeptForAllOfARefusedBurst(t *testing.T) {
	p := newPool(100, 20)
	held := p.take("heavy", 100)
	assert.Empty(t, p.take("0", 30))
	p.give(held...)
	assert.Len(t, p.take("heavy", 100), 70)
}

func TestRoomIsOnlyWhatTheRefusedKeyWantedAtOnce(t *testing.T) {
	p := newPool(100, 20)
	held := p.take("heavy", 100)
	for range 30 {
		p.now = p.now.Add(10 * usualCall)
		assert.Empty(t, p.take("0", 1))
	}
	p.give(held...)
	assert.Len(t, p.take("heavy", 100), 98)
}

func TestKeyThatGivesWayKeepsAnEighthOrAnEqualShare(t *testing.T) {
	for lightKeys, want := range map[int]int{1: 41, 50: 11} {
		p := newPool(80, lightKeys)
		held := p.take("heavy", 80)
		p.take("0", 1000)
		p.give(held...)
		assert.InDelta(t, want, len(p.take("heavy", 80)), 1, "beside %d keys", lightKeys)
	}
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
