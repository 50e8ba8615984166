// Package export is what the dashboard and the exporters share: which bulkheads
// to show, and the table of metrics.
package export

import (
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// CheckNotNil returns an error that says which bulkhead is nil, if one is.
func CheckNotNil(bulkheads []*bulkhead.Bulkhead) error {
	if i := slices.Index(bulkheads, nil); i >= 0 {
		return fmt.Errorf("bulkhead %d of %d is nil", i+1, len(bulkheads))
	}
	return nil
}

// CheckNames is like [CheckNotNil], and also refuses two bulkheads with one name.
func CheckNames(bulkheads []*bulkhead.Bulkhead) error {
	if err := CheckNotNil(bulkheads); err != nil {
		return err
	}
	seen := make(map[string]bool, len(bulkheads))
	for _, b := range bulkheads {
		name := b.Name()
		if seen[name] {
			return fmt.Errorf("two bulkheads are named %q", name)
		}
		seen[name] = true
	}
	return nil
}

// Created returns when b was made, which is when its counters were 0.
func Created(b *bulkhead.Bulkhead) time.Time {
	var past stats.Past
	stats.ReadPast(b, &past)
	return past.Created
}

// Fixed returns a list that later changes to the slice do not affect.
func Fixed(bulkheads []*bulkhead.Bulkhead) iter.Seq[*bulkhead.Bulkhead] {
	return slices.Values(slices.Clone(bulkheads))
}

// A Follower keeps a T, such as a set of labels, for each bulkhead of a list
// that may change. It is safe for concurrent use.
type Follower[T any] struct {
	all     iter.Seq[*bulkhead.Bulkhead]
	prepare func(*bulkhead.Bulkhead) T

	mu    sync.Mutex
	known map[*bulkhead.Bulkhead]T // by identity, since a name can pass to a new bulkhead
}

// Follow returns a Follower that calls prepare once for each bulkhead of all.
func Follow[T any](all iter.Seq[*bulkhead.Bulkhead], prepare func(*bulkhead.Bulkhead) T) *Follower[T] {
	return &Follower[T]{all: all, prepare: prepare}
}

// Current returns the T of each bulkhead that is in the list now, and forgets the others.
func (f *Follower[T]) Current() []T {
	f.mu.Lock()
	defer f.mu.Unlock()
	current, known := make([]T, 0, len(f.known)), make(map[*bulkhead.Bulkhead]T, len(f.known))
	for b := range f.all {
		t, ok := f.known[b]
		if !ok {
			t = f.prepare(b)
		}
		current, known[b] = append(current, t), t
	}
	f.known = known
	return current
}
