package bulkhead

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
)

// Registry holds bulkheads by name, so that they can be listed and given new
// settings together. The zero value is ready to use. It is safe for concurrent
// use, and must not be copied.
type Registry struct {
	mu      sync.Mutex
	members map[string]*Bulkhead
	sorted  []*Bulkhead // by name, or nil when out of date; never modified
}

// New makes a bulkhead as [New] does, and adds it to the registry. It is an
// error if the name is taken.
func (r *Registry) New(cfg Config) (*Bulkhead, error) {
	b, added, err := r.add(cfg)
	if err == nil && !added {
		return nil, fmt.Errorf("bulkhead %s: the registry already has a bulkhead of this name", cfg.Name)
	}
	return b, err
}

// MustNew is like [Registry.New] but panics on an error. It suits package-level variables.
func (r *Registry) MustNew(cfg Config) *Bulkhead {
	b, err := r.New(cfg)
	if err != nil {
		panic(err)
	}
	return b
}

// GetOrNew returns the bulkhead named cfg.Name. If there is none it makes one
// from cfg, and otherwise the rest of cfg is not looked at.
func (r *Registry) GetOrNew(cfg Config) (*Bulkhead, error) {
	b, _, err := r.add(cfg)
	return b, err
}

func (r *Registry) add(cfg Config) (b *Bulkhead, added bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b = r.members[cfg.Name]; b != nil {
		return b, false, nil
	}
	if b, err = New(cfg); err != nil {
		return nil, false, err
	}
	if r.members == nil {
		r.members = make(map[string]*Bulkhead)
	}
	r.members[cfg.Name], r.sorted = b, nil
	return b, true, nil
}

// Get returns the bulkhead with the given name, or nil if there is none.
func (r *Registry) Get(name string) *Bulkhead {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members[name]
}

// Remove takes the named bulkhead out of the registry, if it is there, and frees
// its name. The bulkhead goes on working, with the settings that it has.
func (r *Registry) Remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.members, name)
	r.sorted = nil
}

// All yields the bulkheads in order of name, as they are when a loop starts. The
// loop's body may use the registry.
func (r *Registry) All() iter.Seq[*Bulkhead] {
	return func(yield func(*Bulkhead) bool) { slices.Values(r.list())(yield) }
}

func (r *Registry) list() []*Bulkhead {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sorted == nil {
		for _, name := range slices.Sorted(maps.Keys(r.members)) {
			r.sorted = append(r.sorted, r.members[name])
		}
	}
	return r.sorted
}
