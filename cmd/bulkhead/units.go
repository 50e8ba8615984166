package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// into makes a parser fit flag.Func.
func into[T any](dst *T, parse func(string) (T, error)) func(string) error {
	return func(s string) (err error) {
		*dst, err = parse(strings.ToLower(strings.Join(strings.Fields(s), " ")))
		return err
	}
}

// quantity is a number, which may have commas between its thousands, and the rest.
var quantity = regexp.MustCompile(`^([-+]?(?:[1-9]\d{0,2}(?:[,_]\d{3})+(?:\.\d+)?|\d*\.?\d+(?:e[-+]?\d+)?)) ?(.*)$`)

// cutNumber splits "1,500 ms" into 1500 and "ms".
func cutNumber(s string) (n float64, unit string, ok bool) {
	m := quantity.FindStringSubmatch(s)
	if m == nil {
		return 0, "", false
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(m[1], ",", ""), 64)
	return n, m[2], err == nil
}

func timeUnit(word string) (time.Duration, bool) {
	switch word {
	case "ms", "msec", "msecs", "millisecond", "milliseconds":
		return time.Millisecond, true
	case "s", "sec", "secs", "second", "seconds":
		return time.Second, true
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute, true
	case "h", "hr", "hour", "hours":
		return time.Hour, true
	case "d", "day":
		return 24 * time.Hour, true
	default:
		return 0, false
	}
}

// parseDuration takes Go's form and spelled-out units.
func parseDuration(s string) (time.Duration, error) {
	n, word, isNumber := cutNumber(s)
	if isNumber && word == "" && n > 0 {
		return 0, fmt.Errorf("add a unit, as in %[1]ss or %[1]sms", s)
	}
	if unit, ok := timeUnit(word); ok {
		s = fmt.Sprintf("%.0fns", n*float64(unit))
	}
	d, err := time.ParseDuration(strings.ReplaceAll(s, " ", ""))
	if err != nil || d <= 0 || d > 24*time.Hour {
		return 0, errors.New("want a time above 0 and up to 24h, such as 200ms or 4s")
	}
	return d, nil
}

// rateUnit is what may follow the number of a rate, once spaces are gone.
var rateUnit = regexp.MustCompile(`^(k?)(?:[rqt]p([sm])|(?:calls|reqs?|requests)?(?:/|per)(\w+))?$`)

// parseRate returns calls per second.
func parseRate(s string) (float64, error) {
	n, unit, _ := cutNumber(s)
	m := rateUnit.FindStringSubmatch(strings.ReplaceAll(unit, " ", ""))
	per, ok := time.Second, m != nil
	if ok && m[2]+m[3] != "" {
		per, ok = timeUnit(m[2] + m[3])
	}
	if !ok || n <= 0 || math.IsInf(n, 0) {
		return 0, errors.New("want a finite number of calls above 0, such as 5, 2.5/s or 300/min")
	}
	if m[1] == "k" {
		n *= 1000
	}
	return n / per.Seconds(), nil
}

// parseShare takes 0.25 or 25%. A bare 1 or 25 could be either, so it asks.
func parseShare(s string) (float64, error) {
	switch n, unit, ok := cutNumber(s); {
	case !ok || n < 0 || unit != "" && unit != "%":
		return 0, errors.New("want a share of 0 or more, such as 5% or 0.05")
	case unit == "%":
		return n / 100, nil
	case n >= 1:
		return 0, fmt.Errorf("write %.6g%% or %.6g%%, whichever you mean", n, n*100)
	default:
		return n, nil
	}
}

func parseCount(s string) (int, error) {
	n, unit, _ := cutNumber(s)
	if unit != "" || n < 1 || n > 1e9 || n != math.Trunc(n) {
		return 0, errors.New("want a whole number from 1 to a billion")
	}
	return int(n), nil
}
