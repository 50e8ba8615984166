package waitq

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// visit passes one call through q, and returns when it ended.
func visit(q *Queue, key string, takes time.Duration, now clock.Time) clock.Time {
	q.Check(&Claim{Class: Normal, Key: key}, q.rules.Limit, now)
	k, end := q.Hold(key, now), now.Add(takes)
	q.Release(k, end)
	return end
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestMemoryIsBoundedForAnyNumberOfKeys(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 1000, PerKey: 1})
	before, now := liveHeap(), clock.Time(0)
	for i := range 200_000 {
		now = visit(&q, strconv.Itoa(i), time.Duration(i%3)*time.Second, now)
	}
	assert.Len(t, q.keys.byID, maxIdleKeys)
	assert.Less(t, liveHeap()-before, int64(4<<20))
	runtime.KeepAlive(&q)
}

func TestKeysThatWereAllInUseAtOnceAreForgotten(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 3 * maxIdleKeys, PerKey: 1})
	held := make([]*Key, q.rules.Limit)
	for i := range held {
		held[i] = q.Hold(strconv.Itoa(i), 0)
	}
	for _, k := range held {
		q.Release(k, 0)
	}
	assert.Len(t, q.keys.byID, maxIdleKeys)
}

func TestNewKeysAllocateNothingOnceTheTableIsFull(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 2, PerKey: 1})
	names, next := make([]string, 2000), 0
	for i := range names {
		names[i] = strconv.Itoa(i)
		visit(&q, names[i], 0, 0)
	}
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		visit(&q, names[next], 0, 0)
		next++
	}))
}

func TestHeavyKeyIsRememberedThroughAFloodOfOthers(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 2, PerKey: 1})
	now := visit(&q, "heavy", time.Minute, 0)
	for i := range 3000 {
		visit(&q, strconv.Itoa(i), 0, now)
	}
	assert.Positive(t, q.keys.get("heavy", now).level)
}

func TestUseIsKnownSoonAfterTheFirstKey(t *testing.T) {
	var q Queue
	q.SetRules(Rules{Limit: 2, PerKey: 1})
	now := visit(&q, "first", minSpan/10, 0)
	assert.Greater(t, q.keys.get("first", now).average, 0.5)
}
