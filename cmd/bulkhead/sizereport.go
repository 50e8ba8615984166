package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead/bulkhead"
)

// sizeReport is the answer for one replica.
type sizeReport struct {
	Minimum      int       `json:"minimum"`
	WithHeadroom int       `json:"with_headroom"`
	Needed       int       `json:"needed"` // the limit if there were no ceiling
	Ceiling      int       `json:"ceiling,omitempty"`
	Capped       bool      `json:"capped"`
	Limit        int       `json:"limit"`
	Lean         int       `json:"lean"` // the smallest limit that Erlang B allows
	Rejection    float64   `json:"rejection"`
	Table        []sizeRow `json:"table"`
	Config       string    `json:"config"`
	Warning      string    `json:"warning,omitempty"`
}

type sizeRow struct {
	Limit     int     `json:"limit"`
	Rejection float64 `json:"rejection"`
}

func newSizeReport(l bulkhead.Load) (sizeReport, error) {
	p, err := planFor(l)
	if err != nil {
		return sizeReport{}, err
	}
	unbounded := l
	unbounded.TotalCeiling = 0
	needed, err := planFor(unbounded)
	if err != nil {
		return sizeReport{}, err
	}
	r := sizeReport{
		Minimum: p.Minimum, WithHeadroom: p.WithHeadroom, Needed: needed.Limit, Ceiling: p.Ceiling,
		Capped: p.Capped, Limit: p.Limit, Lean: p.Lean, Rejection: p.Rejection, Config: configLine(p, l.P99*5/2),
	}
	step := max(r.Needed/6, 1)
	limits := []int{r.Minimum, r.WithHeadroom, r.Limit, r.Needed - step, r.Needed, r.Needed + step, r.Needed + 2*step}
	if r.showsLean() { // around Limit, every row would say that nothing is rejected
		limits = []int{r.Lean - max(r.Lean/6, 1), r.Lean, r.Lean + (r.Lean+1)/2, r.Limit}
	}
	slices.Sort(limits)
	for _, limit := range slices.Compact(limits) {
		if limit >= 1 && limit <= bulkhead.MaxLimit {
			r.Table = append(r.Table, sizeRow{limit, p.RejectionAt(limit)})
		}
	}
	if p.Capped {
		problem := "the ceiling cuts into the headroom"
		if p.Rejection > l.MaxRejection {
			problem = "the ceiling cannot carry this load, and " + percent(p.Rejection) + " of calls will be rejected"
		}
		r.Warning = fmt.Sprintf("%s. It takes a -ceiling of %d, fewer calls or faster ones.", problem, r.Needed*l.Replicas)
	}
	return r, nil
}

// showsLean reports whether the mean is so far below the p99 that the lean limit
// is worth a look.
func (r *sizeReport) showsLean() bool { return 2*r.Lean <= r.Limit }

func configLine(p bulkhead.Plan, timeout time.Duration) string {
	line := fmt.Sprintf(`bulkhead.Config{Name: "api", Limit: %d, Timeout: `, p.Limit)
	if ms := (timeout + time.Millisecond - 1).Milliseconds(); ms%1000 == 0 {
		line += fmt.Sprintf("%d * time.Second", ms/1000)
	} else {
		line += fmt.Sprintf("%d * time.Millisecond", ms)
	}
	if p.Ceiling > 0 {
		line += fmt.Sprintf(", Ceiling: %d", p.Ceiling)
	}
	return line + "}"
}

// text shows the working.
func (r *sizeReport) text(l bulkhead.Load) string {
	var b strings.Builder
	rate := l.Rate / float64(l.Replicas)
	if l.Replicas > 1 {
		fmt.Fprintf(&b, "For each of %d replicas, which share %.7g calls/s:\n\n", l.Replicas, l.Rate)
	}
	step := func(name string, slots int, why string) { fmt.Fprintf(&b, "%-14s %7d  %s\n", name, slots, why) }
	latency := fmt.Sprint("p99 of ", l.P99)
	if l.Mean > l.P99 {
		latency = fmt.Sprint("mean of ", l.Mean)
	}
	step("Minimum", r.Minimum, fmt.Sprintf("%.7g calls/s × %s (Little's Law)", rate, latency))
	step("With headroom", r.WithHeadroom, fmt.Sprintf("%d + %.6g%%", r.Minimum, 100*l.Headroom))
	step("Needed", r.Needed, fmt.Sprintf("to reject at most %.6g%% of calls", 100*l.MaxRejection))
	if r.Ceiling > 0 {
		step("Ceiling", r.Ceiling, fmt.Sprintf("the dependency takes %d in all", l.TotalCeiling))
	}
	step("Limit", r.Limit, "rejects "+percent(r.Rejection))
	if r.showsLean() {
		step("Lean", r.Lean, fmt.Sprintf("would do for random arrivals, as %.4g calls run at once on average", rate*cmp.Or(l.Mean, l.P99).Seconds()))
	}

	fmt.Fprintf(&b, "\nFor random arrivals and a mean of %v (Erlang B):\n\n  limit  rejected\n", cmp.Or(l.Mean, l.P99))
	for _, row := range r.Table {
		fmt.Fprintf(&b, "%7d  %8s", row.Limit, percent(row.Rejection))
		switch {
		case row.Limit == r.Limit:
			b.WriteString("  <- use this")
		case row.Limit == r.Lean && r.showsLean():
			b.WriteString("  <- or this, if calls never bunch or slow down together")
		case r.Ceiling > 0 && row.Limit > r.Ceiling:
			b.WriteString("  over the ceiling")
		}
		b.WriteString("\n")
	}
	fmt.Fprintf(&b, "\nTo paste, with 2.5 × p99 as a first Timeout:\n\n%s\n", r.Config)
	if r.Warning != "" {
		fmt.Fprintf(&b, "\nWarning: %s\n", strings.Replace(r.Warning, ". ", ".\n", 1))
	}
	return b.String()
}

func percent(share float64) string {
	if share < 0.0001 {
		return "<0.01%"
	}
	return fmt.Sprintf("%.2f%%", 100*share)
}
