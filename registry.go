package bulkhead

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

// Registry holds bulkheads by name, so that they can be listed and given new
// settings together. The zero value is ready to use. It is safe for concurrent
// use, and must not be copied.
type Registry struct {
	// Locks are taken in this order: changing, then mu or the members' updaters.
	// No user code runs under them. Reading the registry needs only mu, so it does
	// not wait for an override.
	changing sync.Mutex               // held to add a member or commit an override
	override atomic.Pointer[override] // written under changing; nil if there has been none

	mu      sync.Mutex
	members map[string]*member
	sorted  []*member // by name, or nil when out of date; never modified
}

// New makes a bulkhead as [New] does, and adds it to the registry. It is an
// error if the name is taken.
func (r *Registry) New(cfg Config) (*Bulkhead, error) {
	m, added, err := r.add(cfg)
	switch {
	case err != nil:
		return nil, err
	case !added:
		return nil, fmt.Errorf("bulkhead %s: the registry already has a bulkhead of this name", cfg.Name)
	}
	return m.b, nil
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
	m, _, err := r.add(cfg)
	if err != nil {
		return nil, err
	}
	return m.b, nil
}

// add returns the member named cfg.Name, and whether it had to make it. Nobody
// sees a new one before it has the present override.
func (r *Registry) add(cfg Config) (_ *member, added bool, err error) {
	for {
		if m := r.find(cfg.Name); m != nil {
			return m, false, nil
		}
		b, err := New(cfg)
		if err != nil {
			return nil, false, err
		}
		o, m := r.override.Load(), &member{b: b, declared: b.settings.Load(), overridden: b.Config()}
		p, misfit := m.plan(o)
		if _, err := commit([]plan{p}); err != nil {
			return nil, false, err
		}
		if r.insert(m, o) {
			m.logMisfit(misfit)
			return m, true, nil
		}
	}
}

// insert adds m, unless its name has been taken or o has been replaced.
func (r *Registry) insert(m *member, o *override) bool {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members[m.b.Name()] != nil || r.override.Load() != o {
		return false
	}
	if r.members == nil {
		r.members = make(map[string]*member)
	}
	r.members[m.b.Name()], r.sorted = m, nil
	return true
}

// Get returns the bulkhead with the given name, or nil if there is none.
func (r *Registry) Get(name string) *Bulkhead {
	if m := r.find(name); m != nil {
		return m.b
	}
	return nil
}

func (r *Registry) find(name string) *member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.members[name]
}

// Remove takes the named bulkhead out of the registry, if it is there, and frees
// its name. The bulkhead goes on working, with the settings that it has.
func (r *Registry) Remove(name string) { r.remove(r.find(name)) }

func (r *Registry) remove(m *member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m != nil && !m.removed.Swap(true) {
		delete(r.members, m.b.Name())
		r.sorted = nil
	}
}

// All yields the bulkheads in order of name, as they are when a loop starts. The
// loop's body may use the registry.
func (r *Registry) All() iter.Seq[*Bulkhead] {
	return func(yield func(*Bulkhead) bool) {
		for _, m := range r.list() {
			if !yield(m.b) {
				return
			}
		}
	}
}

func (r *Registry) list() []*member {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sorted == nil {
		for _, name := range slices.Sorted(maps.Keys(r.members)) {
			r.sorted = append(r.sorted, r.members[name])
		}
	}
	return r.sorted
}

// Override lays change over the Config that each bulkhead was declared with, now
// and for each one that is added later. If that would make any of the present ones
// invalid, it returns the error and nothing changes. A later one that it would make
// invalid starts as declared, and the error is logged.
//
// It replaces the previous override, so a setting that is no longer overridden goes
// back to the declared one. Nil overrides nothing. A field that comes out as it did
// under the previous override is left alone, and so keeps what [Bulkhead.Update] or
// [Bulkhead.SetLimit] has made of it. A limit of 0 set by either is never lifted.
//
// change gets a copy, and can tell the bulkheads apart by Name. It runs outside
// locks, and may run more than once and on several goroutines at once.
func (r *Registry) Override(change func(*Config)) error {
	o, planned := &override{change}, r.list()
	plans := make([]plan, len(planned))
	for i, m := range planned {
		var err error
		if plans[i], err = m.plan(o); err != nil {
			return err
		}
	}
	made, present, err := r.replace(o, plans)
	made.log()

	// Those that were added meanwhile count as later ones. Starting again for their
	// sake might never end.
	for _, m := range present {
		if m.override.Load() != o {
			r.bringUpTo(o, m)
		}
	}
	return err
}

// replace makes o the override, if all its plans can be committed. It then returns
// the members at that moment.
func (r *Registry) replace(o *override, plans []plan) (_ changes, present []*member, err error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	made, err := commit(plans)
	if err != nil {
		return nil, nil, err
	}
	r.override.Store(o)
	return made, r.list(), nil
}

// bringUpTo lays o over one member, unless a newer override has taken on that job.
func (r *Registry) bringUpTo(o *override, m *member) {
	p, misfit := m.plan(o)
	var made changes
	var err error
	r.changing.Lock()
	if r.override.Load() == o {
		made, err = commit([]plan{p})
	}
	r.changing.Unlock()
	made.log()
	m.logMisfit(cmp.Or(misfit, err))
}

// override is one call of Override. It is compared by address.
type override struct{ change func(*Config) }

// member is a bulkhead in a registry.
type member struct {
	b        *Bulkhead
	declared *settings
	removed  atomic.Bool

	override   atomic.Pointer[override] // the last one committed
	overridden Config                   // what that made of declared; under b.updater
}

// plan is what an override makes of a member's declared Config.
type plan struct {
	member     *member
	override   *override
	overridden Config
}

// plan runs o. If the result is invalid, the plan is to be as declared. Validity
// does not depend on earlier changes, so what is accepted now will be after a restart.
func (m *member) plan(o *override) (plan, error) {
	cfg := m.declared.clone()
	if o != nil && o.change != nil {
		o.change(&cfg)
	}
	var v validation
	cfg.validate(&v, &m.declared.Config)
	err := v.err(m.declared.Name)
	if err != nil {
		cfg = m.declared.Config
	}
	m.b.catchUp()
	return plan{m, o, cfg.clone()}, err
}

func (m *member) logMisfit(err error) {
	if err != nil {
		m.declared.log.Write(context.Background(), slog.LevelError, "the override does not fit, and is not applied", slog.String("error", err.Error()))
	}
}

// commit carries out all the plans or none. Each bulkhead is held from before its
// settings are checked until all are changed, so no Update can come in between.
func commit(plans []plan) (changes, error) {
	var made changes
	for _, p := range plans {
		b := p.member.b
		b.updater.Lock()
		defer b.updater.Unlock()
		old := b.settings.Load()
		cfg := old.clone()
		if !copyChanges(reflect.ValueOf(&cfg), reflect.ValueOf(&p.member.overridden), reflect.ValueOf(&p.overridden)) {
			continue
		}
		if old.stopped {
			cfg.Limit = 0
		}
		next, err := old.with(cfg, &cfg) // Reserved and Floor have each fitted a limit before
		if err != nil {
			return nil, err
		}
		made = append(made, committed{b, old, next})
	}
	for _, c := range made {
		c.b.updater.commitLocked(c.next)
	}
	for _, p := range plans {
		p.member.overridden = p.overridden
		p.member.override.Store(p.override)
	}
	return made, nil
}

// copyChanges sets each field of dst that differs between from and to, and reports
// whether there was one. All three point to structs of one type.
func copyChanges(dst, from, to reflect.Value) (changed bool) {
	for i := range dst.Elem().NumField() {
		d, f, t := dst.Elem().Field(i), from.Elem().Field(i), to.Elem().Field(i)
		switch {
		case sameSetting(f, t):
			continue
		case hasFields(d) && hasFields(f) && hasFields(t):
			copyChanges(d, f, t)
		default:
			d.Set(t)
		}
		changed = true
	}
	return changed
}

type committed struct {
	b         *Bulkhead
	old, next *settings
}

// changes have been committed, and are logged once the locks are free.
type changes []committed

func (cs changes) log() {
	for _, c := range cs {
		logChanges(c.old, c.next)
		c.b.catchUp()
	}
}
