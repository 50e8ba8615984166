package bulkhead

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// NoTimeout as [Config.Timeout] lets a call hold its slot for any time. It
	// is not -1, so that no stray negative duration switches the timeout off.
	NoTimeout time.Duration = -1 << 63

	// MaxLimit is the highest limit that a bulkhead can have.
	MaxLimit = 2_000_000
)

// Config describes a bulkhead to [New]. Name, Limit and Timeout are required.
// [Bulkhead.Update] can change all but Name later.
type Config struct {
	// Name identifies the dependency in errors, logs and metrics.
	Name string
	// Limit is how many calls may run at once, from 1 to [MaxLimit]. [Size] helps
	// to choose it.
	Limit int
	// Timeout is how long a call may run, including its response body or stream.
	// Time spent waiting for a slot does not count. Use [NoTimeout] for no limit.
	Timeout time.Duration
	// IdleTimeout is the longest that a call may wait for the dependency's next
	// bytes or message, including its first. It applies to the HTTP client, the gRPC
	// interceptors and [Permit.Await]. On a gRPC server's stream it bounds the wait
	// for the client. Zero means no limit.
	IdleTimeout time.Duration
	// Ceiling is the highest that the limit may ever be set or advised. Zero means
	// no ceiling.
	Ceiling int
	// MaxWait is how long a call may wait for a slot. Zero means that a call which
	// finds none is rejected at once.
	MaxWait time.Duration
	// MaxQueue is how many calls may wait. [Urgent] calls, which wait even without
	// MaxWait, have as many places of their own. Zero means as many as the limit.
	MaxQueue int

	// Critical calls are never skipped, and each rejection is logged at Error level
	// for as long as the log keeps up.
	Critical bool
	// Breaker adds a circuit breaker. Use &BreakerConfig{} for the defaults.
	Breaker *BreakerConfig
	// IsFailure says which errors count against the dependency. A call with any
	// other error counts as a success. If it is nil, all errors count but sql.ErrNoRows.
	IsFailure func(error) bool
	// FallbackOn says which errors of a call that ran also go to its fallbacks. If
	// it is nil, none do.
	FallbackOn func(error) bool
	// Logger receives rejections, changes, overdue calls, and errors that have no
	// caller to go to. If it is nil, [slog.Default] is looked up for each record.
	Logger *slog.Logger

	// Reserved is how many slots [Background] calls leave free.
	Reserved int
	// PerKey is the most slots that one key may hold; see [Bulkhead.WithKey]. Above
	// zero, keys also share the slots fairly, and each has its own circuit. Use
	// [MaxLimit] for that with no cap.
	PerKey int
	// Adaptive lowers the limit while the dependency is overloaded. If it is nil,
	// the limit stays where it was set.
	Adaptive *AdaptiveConfig
	// DryRun admits the calls that a limit or a tripped circuit would turn away,
	// without waiting, and counts them in [Stats.WouldReject]. It admits nothing
	// beyond a [Quota].
	DryRun bool
}

// clone returns a copy that shares nothing which can be modified.
func (c *Config) clone() Config {
	clone := *c
	if c.Breaker != nil {
		clone.Breaker = new(*c.Breaker)
	}
	if c.Adaptive != nil {
		clone.Adaptive = new(*c.Adaptive)
	}
	return clone
}

func (c *Config) adaptiveFloor() int { return cmp.Or(c.Adaptive, &AdaptiveConfig{}).Floor }

// validate notes what is wrong with c. before is what it replaces, or nil.
func (c *Config) validate(v *validation, before *Config) {
	name := fmt.Sprintf("%q", c.Name)
	leastLimit, maxReserved, maxFloor := 1, max(c.Limit-1, 0), max(c.Limit, 0)
	if before != nil { // a lowered limit cuts these to fit, and does not refuse them
		leastLimit, maxReserved, maxFloor = 0, max(maxReserved, before.Reserved), max(maxFloor, before.adaptiveFloor())
		check(v, c.Name == before.Name, "Config.Name", name, "cannot be changed")
	}
	check(v, strings.TrimSpace(c.Name) != "", "Config.Name", name, "must not be empty")
	check(v, utf8.ValidString(c.Name), "Config.Name", name, "must be valid UTF-8")
	v.limit("Config.Limit", c.Limit, leastLimit, c.Ceiling)
	check(v, c.Timeout > 0 || c.Timeout == NoTimeout, "Config.Timeout", c.Timeout, "must be positive, or NoTimeout")
	check(v, c.IdleTimeout >= 0 || c.IdleTimeout == NoTimeout, "Config.IdleTimeout", c.IdleTimeout, notNegative)
	check(v, c.Ceiling >= 0, "Config.Ceiling", c.Ceiling, notNegative)
	check(v, c.MaxWait >= 0, "Config.MaxWait", c.MaxWait, notNegative)
	check(v, c.MaxQueue >= 0, "Config.MaxQueue", c.MaxQueue, notNegative)
	check(v, c.Reserved >= 0, "Config.Reserved", c.Reserved, notNegative)
	check(v, c.Reserved <= maxReserved || before != nil && c.Limit == 0, "Config.Reserved", c.Reserved, "must be under Limit", c.Limit)
	check(v, c.PerKey >= 0, "Config.PerKey", c.PerKey, notNegative)
	if c.Breaker != nil {
		c.Breaker.validate(v)
	}
	floor := c.adaptiveFloor()
	check(v, floor >= 0, "Config.Adaptive.Floor", floor, notNegative)
	check(v, floor <= maxFloor || before != nil && c.Limit == 0, "Config.Adaptive.Floor", floor, "must not exceed Limit", c.Limit)
}

const notNegative = "must not be negative"

// validation collects every broken rule, so that one error shows them all.
type validation []string

// check notes a broken rule. If a bound is given, it is shown after the rule.
func check[T any](v *validation, ok bool, field string, value T, rule string, bound ...T) {
	if !ok {
		for _, b := range bound {
			rule += fmt.Sprintf(" (%v)", b)
		}
		*v = append(*v, fmt.Sprintf("%s is %v: %s", field, value, rule))
	}
}

func (v *validation) limit(field string, n, least, ceiling int) {
	check(v, n >= least, field, n, fmt.Sprintf("must be at least %d", least))
	check(v, n <= MaxLimit, field, n, "must not exceed MaxLimit", MaxLimit)
	check(v, n <= ceiling || ceiling <= 0, field, n, "must not exceed Ceiling", ceiling)
}

func (v *validation) err(name string) error {
	if len(*v) == 0 {
		return nil
	}
	prefix := strings.TrimSpace("bulkhead " + strings.ToValidUTF8(name, "?"))
	return errors.New(prefix + ": " + strings.Join(*v, "; "))
}
