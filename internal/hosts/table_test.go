package hosts_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/hosts"
)

// full has the hosts "0", "1" and so on, with those values, first used in that order.
func full(t *testing.T) *hosts.Table[int] {
	var table hosts.Table[int]
	for i := range hosts.Places {
		_, ok := table.Add(fmt.Sprint(i), i, false)
		require.True(t, ok)
		time.Sleep(time.Millisecond)
	}
	return &table
}

func anyHost(int, time.Duration) bool { return true }

// evict returns the value that was evicted, or -1.
func evict(table *hosts.Table[int], canGo func(int, time.Duration) bool) int {
	evicted := -1
	table.Evict(canGo, func(v int) { evicted = v })
	return evicted
}

func TestOnlyPinnedHostsGoBeyondThePlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := full(t)
		add := func(host string, value int, pinned bool) string { return fmt.Sprint(table.Add(host, value, pinned)) }
		assert.Equal(t, "7 true", add("7", -1, false))
		assert.Equal(t, "200 true", add("pinned", 200, true))
		assert.Len(t, table.Values(), hosts.Places+1)

		table.Delete("pinned", 200)
		table.Delete("7", -1)
		assert.Equal(t, "300 false", add("new", 300, false))
		table.Delete("7", 7)
		assert.Equal(t, "300 true", add("new", 300, false))
	})
}

func TestTheHostUnusedForLongestIsEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := full(t)
		table.Delete("0", 0)
		table.Add("0", 0, true)
		time.Sleep(hosts.MinIdle - time.Second)
		assert.Equal(t, -1, evict(table, anyHost))

		time.Sleep(time.Minute)
		table.Use("1")
		assert.Equal(t, 3, evict(table, func(v int, _ time.Duration) bool { return v != 2 }))
		for _, want := range []int{2, 4} {
			assert.Equal(t, want, evict(table, anyHost))
		}
		assert.Equal(t, -1, evict(table, func(v int, _ time.Duration) bool { return v < 5 }))
	})
}

func TestAHostThatIsUsedWhileItIsConsideredStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := full(t)
		time.Sleep(hosts.MinIdle)
		assert.Equal(t, 1, evict(table, func(int, time.Duration) bool {
			table.Use("0")
			return true
		}))
	})
}

func TestAFailedSearchIsNotRepeatedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, asked := full(t), 0
		time.Sleep(hosts.MinIdle)
		for range 1000 {
			evict(table, func(int, time.Duration) bool { asked++; return false })
		}
		assert.Equal(t, hosts.Places, asked)
		time.Sleep(time.Second)
		assert.Equal(t, 0, evict(table, anyHost))
	})
}

func TestPinnedHostsThatComeAndGoDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := full(t)
		for i := range 1000 {
			table.Add(fmt.Sprint("pinned-", i), i, true)
			time.Sleep(hosts.MinIdle / 10)
		}
		assert.InDelta(t, hosts.Places+15, len(table.Values()), 5)
	})
}
