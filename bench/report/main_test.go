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
	targets(func(name, unit string) float64 {
		fmt.Fprintf(&in, "Benchmark%s-2 1 100 %s\n", name, unit)
		return 1
	})
	in.WriteString("BenchmarkCall/failsafe-2 1 700 ns/op\nBenchmarkCall/failsafe-2 1 9000 ns/op\n")
	require.NoError(t, report(strings.NewReader(in.String()), &out))
	assert.Regexp(t, `Call, times faster than failsafe-go +at least 3 +7\.00 +met`, out.String())
	assert.Regexp(t, `Rejection, allocations +at most 0 +100\.00 +MISSED`, out.String())

	require.ErrorContains(t, report(strings.NewReader(""), &out), "no result for HTTPStub/failsafe")
}
