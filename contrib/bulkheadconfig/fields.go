package bulkheadconfig

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead/bulkhead"
)

// draft is a Config while settings are laid over it. It keeps each switch apart
// from what it switches, so that a name's settings can undo those of "all" with
// nothing lost, and the order of fields does not matter.
type draft struct {
	bulkhead.Config
	breaker  bulkhead.BreakerConfig
	adaptive bulkhead.AdaptiveConfig

	disabled, hasBreaker, hasAdaptive bool
}

func newDraft(cfg bulkhead.Config) *draft {
	d := &draft{Config: cfg}
	if cfg.Breaker != nil {
		d.breaker, d.hasBreaker = *cfg.Breaker, true
	}
	if cfg.Adaptive != nil {
		d.adaptive, d.hasAdaptive = *cfg.Adaptive, true
	}
	return d
}

func (d *draft) config() bulkhead.Config {
	cfg := d.Config
	cfg.Breaker, cfg.Adaptive = nil, nil
	if d.hasBreaker {
		cfg.Breaker = &d.breaker
	}
	if d.hasAdaptive {
		cfg.Adaptive = &d.adaptive
	}
	if d.disabled {
		cfg.Limit = 0
	}
	return cfg
}

// A field turns a value's text, trimmed and in lower case, into a change.
type field struct {
	parse  func(text string) (func(*draft), error)
	nested fields // what it may hold instead of a value
}

type fields map[string]field

// find returns the name of the field that is spelled so.
func (fs fields) find(spelling string) (string, bool) {
	if _, ok := fs[spelling]; ok {
		return spelling, true
	}
	spelling = fold(spelling)
	for name := range fs {
		if fold(name) == spelling {
			return name, true
		}
	}
	return "", false
}

// configFields is a stored format: a field may be added, but none may go or
// change its meaning. schema.json describes the same fields.
var configFields = fields{
	"limit":        newField(parseLimit, func(d *draft) *int { return &d.Limit }),
	"disabled":     newField(parseBool, func(d *draft) *bool { return &d.disabled }),
	"ceiling":      newField(parseCount, func(d *draft) *int { return &d.Ceiling }),
	"timeout":      newField(parseTimeout, func(d *draft) *time.Duration { return &d.Timeout }),
	"idle_timeout": newField(parseIdleTimeout, func(d *draft) *time.Duration { return &d.IdleTimeout }),
	"max_wait":     newField(parseDuration, func(d *draft) *time.Duration { return &d.MaxWait }),
	"max_queue":    newField(parseCount, func(d *draft) *int { return &d.MaxQueue }),
	"critical":     newField(parseBool, func(d *draft) *bool { return &d.Critical }),
	"reserved":     newField(parseCount, func(d *draft) *int { return &d.Reserved }),
	"per_key":      newField(parseCount, func(d *draft) *int { return &d.PerKey }),
	"dry_run":      newField(parseBool, func(d *draft) *bool { return &d.DryRun }),
	"breaker": newSwitch(func(d *draft) *bool { return &d.hasBreaker }, fields{
		"window":               newField(parseDuration, func(d *draft) *time.Duration { return &d.breaker.Window }),
		"failure_threshold":    newField(parseShare, func(d *draft) *float64 { return &d.breaker.FailureThreshold }),
		"min_calls":            newField(parseCount, func(d *draft) *int { return &d.breaker.MinCalls }),
		"saturation_threshold": newField(parseShare, func(d *draft) *float64 { return &d.breaker.SaturationThreshold }),
		"slow_call":            newField(parseDuration, func(d *draft) *time.Duration { return &d.breaker.SlowCall }),
		"cooldown":             newField(parseDuration, func(d *draft) *time.Duration { return &d.breaker.Cooldown }),
	}),
	"adaptive": newSwitch(func(d *draft) *bool { return &d.hasAdaptive }, fields{
		"floor": newField(parseCount, func(d *draft) *int { return &d.adaptive.Floor }),
	}),
}

func newField[T any](parse func(string) (T, error), place func(*draft) *T) field {
	return field{parse: func(text string) (func(*draft), error) {
		value, err := parse(text)
		return func(d *draft) { *place(d) = value }, err
	}}
}

func newSwitch(on func(*draft) *bool, nested fields) field {
	return field{parse: newField(parseBool, on).parse, nested: nested}
}

func parseBool(text string) (bool, error) {
	switch text {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}

// parseCount reads 010 as ten, where YAML would make it eight. It takes 30.0, as
// programs write it, but not 1.000, which is a thousand in much of the world.
func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSuffix(strings.ReplaceAll(text, "_", ""), ".0"))
	if err != nil || n < 0 || n > math.MaxInt32 {
		return 0, fmt.Errorf("want a whole number from 0 to %d", math.MaxInt32)
	}
	return n, nil
}

func parseLimit(text string) (int, error) {
	n, err := parseCount(text)
	switch {
	case err != nil || n > bulkhead.MaxLimit:
		return 0, fmt.Errorf("want a whole number from 1 to %d", bulkhead.MaxLimit)
	case n == 0: // many programs take it to mean no limit
		return 0, errors.New(`want at least 1; to reject every call, write "disabled: true"`)
	}
	return n, nil
}

func parseShare(text string) (float64, error) {
	if share, err := strconv.ParseFloat(text, 64); err == nil && share >= 0 && share <= 1 {
		return share, nil
	}
	return 0, errors.New("want a number from 0 to 1, such as 0.5")
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.Join(strings.Fields(text), ""))
	switch {
	case err != nil:
		return 0, errors.New("want a number and a unit (ms, s, m or h), such as 250ms or 10s")
	case d < 0:
		return 0, errors.New("must not be negative")
	}
	return d, nil
}

func parseTimeout(text string) (time.Duration, error) {
	if text == "none" {
		return bulkhead.NoTimeout, nil
	}
	d, err := parseDuration(text)
	if err == nil && d == 0 {
		err = errors.New("must be above 0")
	}
	if err != nil {
		return 0, fmt.Errorf(`%w; for no timeout, write "none"`, err)
	}
	return d, nil
}

func parseIdleTimeout(text string) (time.Duration, error) {
	if text == "none" {
		return 0, nil
	}
	return parseDuration(text)
}
