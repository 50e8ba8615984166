package bulkhead

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/logx"
)

const (
	// NoTimeout as [Config.Timeout] lets a call hold its slot for any time. It
	// is not -1, so that no stray negative duration switches the timeout off.
	NoTimeout time.Duration = -1 << 63

	// MaxLimit is the highest limit that a bulkhead can have.
	MaxLimit = 2_000_000
)

// Config describes a bulkhead to [New]. Name, Limit and Timeout are required.
type Config struct {
	// Name identifies the dependency in errors, logs and metrics.
	Name string
	// Limit is how many calls may run at once, from 1 to [MaxLimit]. [Size] helps
	// to choose it.
	Limit int
	// Timeout bounds each admitted call, its response body or stream included.
	// Time spent waiting for a slot is not part of it. [NoTimeout]: none.
	Timeout time.Duration
	// Ceiling is the most this process may ever hold. It bounds Limit,
	// [Bulkhead.SetLimit] and advice. 0: none.
	Ceiling int
	// MaxWait is how long a call may wait for a slot. 0: fail fast.
	MaxWait time.Duration
	// MaxQueue is how many calls may wait. It needs MaxWait. 0: as many as the limit.
	MaxQueue int

	// Critical calls are never skipped, and each rejection is logged at Error level.
	Critical bool
	// Breaker adds a circuit breaker. nil: none. &BreakerConfig{}: the defaults.
	Breaker *BreakerConfig
	// IsFailure says which errors count against the dependency. A call whose
	// error does not is counted as a success. nil: all do.
	IsFailure func(error) bool
	// FallbackOn says which errors of a call that ran also go to its fallbacks.
	// nil: none do.
	FallbackOn func(error) bool
	// Logger receives rejections, circuit changes and errors that have no caller
	// to go to. nil: [slog.Default], looked up for each record.
	Logger *slog.Logger

	// Reserved is how many slots [Background] calls leave free. 0: none.
	Reserved int
	// PerKey is the most slots that one key may hold; see [Bulkhead.WithKey].
	// 0: no such limit.
	PerKey int
	// Adaptive lowers the limit while the dependency is overloaded. nil: the
	// limit stays where it was put.
	Adaptive *AdaptiveConfig
	// DryRun admits the calls that a limit or a tripped circuit would turn away,
	// without waiting, and counts them in [Stats.WouldReject].
	DryRun bool
}

// settings is a bulkhead's Config and what follows from it. It is never
// modified: a change replaces it, and each call keeps the one that it began with.
type settings struct {
	Config
	quota      *Quota // nil if there is none
	log        logx.Logger
	breaker    circuit.Config
	errTimeout *timeoutError
}

func newSettings(cfg Config) *settings {
	return &settings{
		Config: cfg, log: logx.New(cfg.Name, cfg.Logger), breaker: breakerRules(&cfg),
		errTimeout: &timeoutError{cfg.Name, cfg.Timeout},
	}
}

// fallsBackOn reports whether the error of a call that ran goes to its fallbacks.
func (s *settings) fallsBackOn(err error) bool {
	return s.FallbackOn != nil && !errors.Is(err, ErrRejected) && s.FallbackOn(err)
}

func (c *Config) validate() error {
	var v validation
	check(&v, strings.TrimSpace(c.Name) != "", "Config.Name", fmt.Sprintf("%q", c.Name), "must not be empty")
	check(&v, utf8.ValidString(c.Name), "Config.Name", fmt.Sprintf("%q", c.Name), "must be valid UTF-8")
	v.limit("Config.Limit", c.Limit, 1, c.Ceiling)
	check(&v, c.Timeout > 0 || c.Timeout == NoTimeout, "Config.Timeout", c.Timeout, "must be positive, or NoTimeout")
	check(&v, c.Ceiling >= 0, "Config.Ceiling", c.Ceiling, notNegative)
	check(&v, c.MaxWait >= 0, "Config.MaxWait", c.MaxWait, notNegative)
	check(&v, c.MaxQueue >= 0, "Config.MaxQueue", c.MaxQueue, notNegative)
	check(&v, c.MaxQueue <= 0 || c.MaxWait != 0, "Config.MaxQueue", c.MaxQueue, "needs a MaxWait above 0")
	check(&v, c.Reserved >= 0, "Config.Reserved", c.Reserved, notNegative)
	check(&v, c.Reserved < max(c.Limit, 1), "Config.Reserved", c.Reserved, "must be under Limit", c.Limit)
	check(&v, c.PerKey >= 0, "Config.PerKey", c.PerKey, notNegative)
	if c.Breaker != nil {
		c.Breaker.validate(&v)
	}
	if a := c.Adaptive; a != nil {
		check(&v, a.Floor >= 0, "Config.Adaptive.Floor", a.Floor, notNegative)
		check(&v, a.Floor <= max(c.Limit, 0), "Config.Adaptive.Floor", a.Floor, "must not exceed Limit", c.Limit)
	}
	return v.err(c.Name)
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
