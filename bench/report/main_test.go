package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReportJudgesMediansAndWantsEveryRow(t *testing.T) {
	var in, out strings.Builder
	seen := map[[2]string]bool{}
	targets(func(name, unit string) float64 {
		if !seen[[2]string{name, unit}] {
			fmt.Fprintf(&in, "Benchmark%s-2 1 100 %s\n", name, unit)
		}
		seen[[2]string{name, unit}] = true
		return 1
	})
	// The rounds' ratios are 1, 7 and 30. The ratio of the medians would be 14.
	in.WriteString("BenchmarkCall/bulkhead-2 1 200 ns/op\nBenchmarkCall/failsafe-2 1 1400 ns/op\n")
	in.WriteString("BenchmarkCall/bulkhead-2 1 100 ns/op\nBenchmarkCall/failsafe-2 1 3000 ns/op\n")
	require.NoError(t, report(strings.NewReader(in.String()), &out))
	assert.Regexp(t, `Call, times faster than failsafe-go +at least 3 +7\.000 +met`, out.String())
	assert.Regexp(t, `Rejection, allocations +at most 0 +100\.000 +MISSED`, out.String())

	require.ErrorContains(t, report(strings.NewReader(""), &out), "no result for Call/failsafe")
}
