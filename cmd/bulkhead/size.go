package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"math"
	"strings"

	"github.com/bulkhead/bulkhead"
)

// size is the command that works out a limit.
type size struct {
	load   bulkhead.Load
	asJSON bool
	report sizeReport
}

func (s *size) define(flags *flag.FlagSet) {
	l := &s.load
	l.Headroom, l.MaxRejection, l.Replicas = 0.25, 0.01, 1
	flags.Func("rate", "`calls` per second from all replicas, or as in 300/min (required)", into(&l.Rate, parseRate))
	flags.Func("p99", "`time` that 99% of calls stay under on a good day (required)", into(&l.P99, parseDuration))
	flags.Func("mean", "mean `time` of a call (default: -p99, which usually errs on the large side)", into(&l.Mean, parseDuration))
	flags.Func("headroom", "`share` to add to the minimum (default 25%)", into(&l.Headroom, parseShare))
	flags.Func("max-rejection", "`share` of calls that may be rejected (default 1%)", into(&l.MaxRejection, parseShare))
	flags.Func("ceiling", "most `calls` at once that the dependency takes from all replicas", into(&l.TotalCeiling, parseCount))
	flags.Func("replicas", "`number` of processes that share -rate and -ceiling (default 1)", into(&l.Replicas, parseCount))
	flags.BoolVar(&s.asJSON, "json", false, "print JSON")
}

// inFlagTerms rewords an error of [bulkhead.Size] for someone who typed flags.
var inFlagTerms = strings.NewReplacer(
	"bulkhead: ", "", "Load.Rate", "-rate", "Load.Mean", "-mean", "P99", "-p99",
	"Load.Replicas", "-replicas", "TotalCeiling", "-ceiling", "MaxLimit", "a bulkhead can have")

func (s *size) check(typed map[string]bool) (err error) {
	switch {
	case !typed["rate"] || !typed["p99"]:
		return errors.New("-rate and -p99 are both required, as in -rate 5 -p99 4s")
	case s.load.MaxRejection == 0 || s.load.MaxRejection >= 1:
		return errors.New("-max-rejection must be above 0%, which no limit can promise, and under 100%")
	case s.load.Headroom > 10:
		return errors.New("-headroom must not exceed 1000%")
	}
	if s.report, err = newSizeReport(s.load); err != nil {
		return errors.New(inFlagTerms.Replace(err.Error()))
	}
	return nil
}

func (s *size) run(_ context.Context, w io.Writer) error {
	if !s.asJSON {
		_, err := io.WriteString(w, s.report.text(s.load))
		return err
	}
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(s.report)
}

// planFor is [bulkhead.Size], except that a headroom of 0 means none.
func planFor(l bulkhead.Load) (bulkhead.Plan, error) {
	l.Headroom = cmp.Or(l.Headroom, math.SmallestNonzeroFloat64)
	return bulkhead.Size(l)
}
