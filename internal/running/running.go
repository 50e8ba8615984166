// Package running is a table of the calls that are running. Adding or removing
// one is a single atomic write, and reading the table stops no call.
package running

import (
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	minCells = 16
	// maxProbes is how many cells Add tries before it grows the table.
	// All are taken once in 65,000 times when the table is half full.
	maxProbes = 16
	// shrinkAbove is how many cells for each entry make a table worth replacing.
	shrinkAbove = 64
)

// Table is a set of pointers. The zero value is ready, and safe for concurrent use.
//
// Entries never move, so resizing starts a new array and keeps the old ones
// until their entries have left.
type Table[T any] struct {
	current atomic.Pointer[cells[T]] // written under mu

	mu  sync.Mutex
	old []*cells[T]
}

type cells[T any] []atomic.Pointer[T]

// Entry is a place in a Table.
type Entry[T any] struct{ cell *atomic.Pointer[T] }

// Remove takes the entry out of its table. Call it once.
func (e Entry[T]) Remove() { e.cell.Store(nil) }

// Add puts v in the table. It is quickest if each entry has a different number.
func (t *Table[T]) Add(v *T, number uint32) Entry[T] {
	return t.addTo(t.current.Load(), v, number)
}

// addTo starts with array, which may be nil or have been replaced.
func (t *Table[T]) addTo(array *cells[T], v *T, number uint32) Entry[T] {
	place := number * 0x9e3779b9 // spreads numbers in a row evenly, and costs less than a random one
	for probes := 1; ; probes++ {
		if array != nil {
			cell := &(*array)[uint64(place)*uint64(len(*array))>>32]
			if cell.Load() == nil && cell.CompareAndSwap(nil, v) {
				if t.current.Load() == array {
					return Entry[T]{cell}
				}
				cell.Store(nil) // Tidy may have dropped the array, and v with it
			}
		}
		if array == nil || probes%maxProbes == 0 {
			t.grow(array)
		}
		array, place = t.current.Load(), rand.Uint32()
	}
}

// All yields the entries, in no order. One that is added or removed meanwhile
// may be left out.
func (t *Table[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		t.mu.Lock()
		current, old := t.current.Load(), t.old
		t.mu.Unlock()
		if current.each(yield) {
			for _, array := range old {
				if !array.each(yield) {
					return
				}
			}
		}
	}
}

// Tidy gives back the memory that a peak has left unused.
func (t *Table[T]) Tidy() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if array := t.current.Load(); array != nil && len(*array) > shrinkAbove {
		if n := array.count() + 1; len(*array) > shrinkAbove*n {
			t.replaceLocked(4 * n)
		}
	}
	if len(t.old) > 0 { // copied, because All reads it without the lock
		t.old = slices.DeleteFunc(slices.Clone(t.old), func(array *cells[T]) bool { return array.count() == 0 })
	}
}

func (t *Table[T]) grow(full *cells[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.current.Load() != full:
	case full == nil:
		t.replaceLocked(minCells)
	default:
		t.replaceLocked(2 * len(*full))
	}
}

func (t *Table[T]) replaceLocked(size int) {
	array := make(cells[T], max(size, minCells))
	if old := t.current.Swap(&array); old != nil {
		t.old = append(t.old, old)
	}
}

func (c *cells[T]) each(yield func(*T) bool) bool {
	for i := 0; c != nil && i < len(*c); i++ {
		if v := (*c)[i].Load(); v != nil && !yield(v) {
			return false
		}
	}
	return true
}

func (c *cells[T]) count() (n int) {
	c.each(func(*T) bool { n++; return true })
	return n
}
