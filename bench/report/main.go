// Report reads several rounds of the benchmarks from standard input, and prints
// their medians and how they stand against the targets.
package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"golang.org/x/perf/benchfmt"
)

func main() {
	if err := report(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

// results holds each round's value, by benchmark and unit.
type results struct {
	names   []string
	units   map[string][]string
	samples map[[2]string][]float64
}

func read(in io.Reader) (*results, error) {
	r := &results{units: map[string][]string{}, samples: map[[2]string][]float64{}}
	reader := benchfmt.NewReader(in, "input")
	for reader.Scan() {
		result, ok := reader.Result().(*benchfmt.Result)
		if !ok {
			continue
		}
		base, parts := result.Name.Parts()
		name := string(base)
		for _, part := range parts {
			if part[0] == '/' { // the other kind of part is GOMAXPROCS
				name += string(part)
			}
		}
		if r.units[name] == nil {
			r.names = append(r.names, name)
		}
		for _, v := range result.Values {
			value, unit := v.Value, v.Unit
			if v.OrigUnit != "" {
				value, unit = v.OrigValue, v.OrigUnit
			}
			key := [2]string{name, unit}
			if r.samples[key] == nil {
				r.units[name] = append(r.units[name], unit)
			}
			r.samples[key] = append(r.samples[key], value)
		}
	}
	return r, reader.Err()
}

func median(values []float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

func report(in io.Reader, out io.Writer) error {
	r, err := read(in)
	if err != nil {
		return err
	}
	// A ratio is taken within each round, where its two sides met the same machine.
	var missing []string
	var rounds [][]target
	for more := true; more; {
		round := len(rounds)
		more = false
		rounds = append(rounds, targets(func(name, unit string) float64 {
			s := r.samples[[2]string{name, unit}]
			if len(s) == 0 {
				missing = append(missing, name)
				return 0
			}
			more = more || len(s) > round+1
			return s[min(round, len(s)-1)]
		}))
	}

	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, name := range r.names {
		fmt.Fprint(w, name)
		for _, unit := range r.units[name] {
			fmt.Fprintf(w, "\t%.1f %s", median(r.samples[[2]string{name, unit}]), unit)
		}
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w, "\nTarget\tWanted\tMeasured\t")
	for i, t := range rounds[0] {
		all := make([]float64, len(rounds))
		for round := range rounds {
			all[round] = rounds[round][i].got
		}
		got, wanted, verdict := median(all), fmt.Sprintf("%s %g", t.bound, t.want), "MISSED"
		switch {
		case t.bound == floor:
			wanted, verdict = "", ""
		case t.bound == atLeast && got >= t.want, t.bound == atMost && got <= t.want:
			verdict = "met"
		}
		fmt.Fprintf(w, "%s\t%s\t%.3f\t%s\n", t.what, wanted, got, verdict)
	}
	if len(missing) > 0 {
		return fmt.Errorf("no result for %s", strings.Join(slices.Compact(missing), ", "))
	}
	return w.Flush()
}
