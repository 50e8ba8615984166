package running

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTableGrowsToAPeakAndShrinksAfterIt(t *testing.T) {
	var table Table[int]
	values := make([]int, 50_000)
	entries := make([]Entry[int], len(values))
	for i := range values {
		entries[i] = table.Add(&values[i], uint32(i))
	}
	table.Tidy()
	require.Len(t, slices.Collect(table.All()), len(values))
	assert.Less(t, len(*table.current.Load()), 8*len(values))

	for _, e := range entries[1:] {
		e.Remove()
	}
	table.Tidy()
	assert.Equal(t, []*int{&values[0]}, slices.Collect(table.All()))
	assert.Len(t, *table.current.Load(), minCells)
	assert.Len(t, table.old, 1)
}

func TestNoEntryIsLostWhileTheTableIsResized(t *testing.T) {
	var table Table[int]
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for round := range 300 {
				values := make([]int, 1+round%2*100)
				var entries []Entry[int]
				for i := range values {
					entries = append(entries, table.Add(&values[i], uint32(i)))
				}
				all := slices.Collect(table.All())
				for i, e := range entries {
					assert.True(t, slices.Contains(all, &values[i]))
					e.Remove()
				}
				table.Tidy()
			}
		})
	}
	workers.Wait()
	assert.Empty(t, slices.Collect(table.All()))
}

// An Add that is held up while the table is resized comes back to an array that nobody reads.
func TestEntryIsNotLeftInAnArrayThatWasDropped(t *testing.T) {
	var table Table[int]
	table.Add(new(1), 0).Remove()
	stale := table.current.Load()
	table.grow(stale)
	table.Tidy()
	require.Empty(t, table.old)

	entry := new(2)
	table.addTo(stale, entry, 0)
	assert.Equal(t, []*int{entry}, slices.Collect(table.All()))
	assert.Zero(t, stale.count())
}
