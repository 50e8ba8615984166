package bulkhead

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/logx"
)

// Name returns the name from [Config].
func (b *Bulkhead) Name() string { return b.settings.Load().Name }

// Config returns a copy of the present settings. Its Limit is the last limit
// set, which may be 0.
func (b *Bulkhead) Config() Config { return b.settings.Load().clone() }

// Update changes any setting but Name, all or nothing, and logs each change.
// change gets a copy of the settings to modify. It runs outside locks, and runs
// again if another change came in between.
//
// Slots, waiters, counters, the circuit and existing clients carry on. A call
// that is running or waiting keeps the settings that it began with. Limit may be
// set to 0, as in [Bulkhead.SetLimit]. While the limit is too low for Reserved or
// Adaptive.Floor, they are cut to fit it. Under a [Quota], Timeout cannot be
// made longer than it was when the quota began.
func (b *Bulkhead) Update(change func(*Config)) error {
	b.catchUp()
	defer b.report(context.Background())
	return b.updater.update(func(old *settings) (*settings, error) {
		cfg := old.clone()
		change(&cfg)
		next, err := old.with(cfg, &old.Config)
		if err == nil && old.Limit != 0 && next.Limit == 0 {
			next.stopped = true
		}
		return next, err
	})
}

// SetLimit changes the limit to n, from 0 to the ceiling, and returns at once.
// Running calls finish, and none is admitted until fewer than n run. Limit 0
// rejects new and waiting calls. An adaptive limit starts again from n. After
// an error nothing has changed.
func (b *Bulkhead) SetLimit(n int) error {
	b.catchUp()
	return b.updater.update(func(old *settings) (*settings, error) {
		var v validation
		v.limit("SetLimit's limit", n, 0, old.Ceiling)
		next := *old
		next.Limit, next.stopped, next.restarts = n, n == 0, old.restarts+1
		return &next, v.err(old.Name)
	})
}

// settings is a bulkhead's Config and what follows from it. Once in force it is
// never modified: a change replaces it, and each call keeps the one that it began with.
type settings struct {
	Config
	quota    *Quota // nil if there is none
	stopped  bool   // SetLimit or Update set the limit to 0, which an override must not lift
	restarts int    // how often the adaptive limit has had to start again

	log                 logx.Logger
	breaker             *circuit.Rules
	errTimeout, errIdle *timeoutError
}

func newSettings(cfg Config) *settings {
	return &settings{
		Config: cfg.clone(), log: logx.New(cfg.Name, cfg.Logger), breaker: breakerRules(&cfg),
		errTimeout: &timeoutError{cfg.Name, "timed out after", cfg.Timeout},
		errIdle:    &timeoutError{cfg.Name, "idle timeout: nothing came from the dependency for", cfg.IdleTimeout},
	}
}

// with returns the settings that follow from changing s to cfg, or what is wrong with cfg.
// Reserved and Adaptive.Floor need not fit the limit if they are no higher than in before.
func (s *settings) with(cfg Config, before *Config) (*settings, error) {
	var v validation
	cfg.validate(&v, before)
	if s.quota != nil {
		longest := s.quota.longestTimeout()
		ok := longest == NoTimeout || cfg.Timeout != NoTimeout && cfg.Timeout <= longest
		check(&v, ok, "Config.Timeout", describeDuration(cfg.Timeout), "under a quota, must not exceed the Timeout that the quota began with", longest.String())
	}
	if err := v.err(s.Name); err != nil {
		return nil, err
	}
	next := newSettings(cfg)
	next.quota, next.stopped, next.restarts = s.quota, s.stopped && cfg.Limit == 0, s.restarts
	if cfg.Limit != s.Limit || !reflect.DeepEqual(cfg.Adaptive, s.Adaptive) {
		next.restarts++
	}
	return next, nil
}

func (s *settings) urgentWait() time.Duration {
	return cmp.Or(max(s.MaxWait, s.Timeout), defaultUrgentWait)
}

// heldByQuota reports whether a full pool means that the quota is used up. DryRun
// cannot pass that, so its calls must wait like any others.
func (s *settings) heldByQuota() bool { return s.quota != nil && s.quota.allowed() <= s.Limit }

// fallsBackOn reports whether the error of a call that ran goes to its fallbacks.
func (s *settings) fallsBackOn(err error) bool {
	return s.FallbackOn != nil && !errors.Is(err, ErrRejected) && s.FallbackOn(err)
}

// updater puts new settings in force.
type updater struct {
	sync.Mutex                           // held from the last look at current until commitLocked
	current    *atomic.Pointer[settings] // written under the lock
	limits     *limits
	circuits   *circuits
}

// update commits what change makes of the present settings, and logs it.
func (u *updater) update(change func(old *settings) (*settings, error)) error {
	for {
		old := u.current.Load()
		next, err := change(old)
		if err != nil {
			return err
		}
		u.Lock()
		unchanged := u.current.Load() == old
		if unchanged {
			u.commitLocked(next)
		}
		u.Unlock()
		if unchanged {
			logChanges(old, next)
			return nil
		}
	}
}

func (u *updater) commitLocked(next *settings) {
	u.current.Store(next)
	u.limits.apply(next)
	u.circuits.SetRules(next.breaker)
}

// swapQuota replaces the quota with what create returns, if it is from.
func (u *updater) swapQuota(from *Quota, create func(*settings) *Quota) bool {
	u.Lock()
	defer u.Unlock()
	next := *u.current.Load()
	if next.quota != from {
		return false
	}
	next.quota = create(&next)
	u.commitLocked(&next)
	return true
}

// logChanges writes a record for each field of Config that differs.
func logChanges(old, next *settings) {
	var compare func(prefix string, from, to reflect.Value)
	compare = func(prefix string, from, to reflect.Value) {
		for i := range from.NumField() {
			name, a, b := prefix+from.Type().Field(i).Name, from.Field(i), to.Field(i)
			switch {
			case hasFields(a) && hasFields(b):
				compare(name+".", a.Elem(), b.Elem())
			case !sameSetting(a, b):
				next.log.Write(context.Background(), slog.LevelInfo, "setting changed",
					slog.String("setting", name), slog.String("old", describeSetting(a)), slog.String("new", describeSetting(b)))
			}
		}
	}
	compare("", reflect.ValueOf(old.Config), reflect.ValueOf(next.Config))
}

// hasFields reports whether a field of Config points to more settings.
func hasFields(v reflect.Value) bool {
	return v.Kind() == reflect.Pointer && v.Type() != reflect.TypeFor[*slog.Logger]() && !v.IsNil()
}

// sameSetting compares two values of one field of Config.
func sameSetting(a, b reflect.Value) bool {
	switch {
	case hasFields(a) && hasFields(b):
		for i := range a.Elem().NumField() {
			if !sameSetting(a.Elem().Field(i), b.Elem().Field(i)) {
				return false
			}
		}
		return true
	case a.Kind() == reflect.Func:
		// Pointer is the same for all closures of one literal. Values tell them apart.
		return reflect.ValueOf(a.Interface()) == reflect.ValueOf(b.Interface())
	default:
		return a.Equal(b)
	}
}

func describeSetting(v reflect.Value) string {
	switch {
	case v.Type() == reflect.TypeFor[time.Duration]():
		return describeDuration(time.Duration(v.Int()))
	case v.Kind() != reflect.Pointer && v.Kind() != reflect.Func:
		return fmt.Sprint(v)
	case v.IsNil():
		return "none"
	default:
		return "set"
	}
}

func describeDuration(d time.Duration) string {
	if d == NoTimeout {
		return "none"
	}
	return d.String()
}
