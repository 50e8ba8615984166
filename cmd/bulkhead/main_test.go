package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/testenv"
)

const beTheCommand = "BULKHEAD_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(beTheCommand) != "" {
		main()
	}
	testenv.Main(m)
}

// execute runs a command line, which it splits at spaces.
func execute(t *testing.T, line string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(t.Context(), strings.Fields(line), &out, &errs)
	return status, out.String(), errs.String()
}

func TestBadInputGivesItsCauseAndUsageAndStatus2(t *testing.T) {
	const size = "size -rate 5 -p99 4s "
	for line, want := range map[string]string{
		"":                              "bulkhead demo",
		"dmeo":                          `unknown command "dmeo"`,
		"demo -fast":                    "not defined: -fast",
		"demo now":                      `unexpected argument "now"`,
		"demo -speed 0":                 "-speed: want a whole number",
		"demo -speed 21":                "-speed must not exceed 20",
		"demo -port 8080":               "-port and -for need -serve",
		"demo -serve -speed 2":          "-speed does not go with -serve",
		"demo -serve -port 70000":       "-port must not exceed 65535",
		"demo -serve -for 10":           "-for: add a unit",
		"size":                          "-rate and -p99 are both required",
		"size -rate 5":                  "-rate and -p99 are both required",
		"size -rate 5 -p99":             "needs an argument: -p99",
		size + "-p99 4":                 "-p99: add a unit, as in 4s or 4ms",
		size + "-p99 -4s":               "-p99: want a time above 0",
		size + "-p99 2000000h":          "-p99: want a time above 0 and up to 24h",
		size + "-rate NaN":              "-rate: want a finite number",
		size + "-rate Inf":              "-rate: want a finite number",
		size + "-rate 1e999":            "-rate: want a finite number",
		size + "-rate -5":               "-rate: want a finite number",
		size + "-rate 1,5":              "-rate: want a finite number",
		size + "-rate 0,500":            "-rate: want a finite number",
		size + "-rate 5/week":           "-rate: want a finite number",
		size + "-rate 1e9":              "-rate 1e+09 at a -p99 of 4s needs 5e+09 slots, more than a bulkhead can have",
		size + "-rate 100 -mean 20h":    "at a -mean of 20h0m0s needs",
		size + "-mean 0":                "-mean: want a time above 0",
		size + "-headroom 10":           "-headroom: write 10% or 1000%",
		size + "-headroom -5%":          "-headroom: want a share of 0 or more",
		size + "-headroom 2000%":        "-headroom must not exceed 1000%",
		size + "-max-rejection 1":       "-max-rejection: write 1% or 100%",
		size + "-max-rejection 0":       "-max-rejection must be above 0%",
		size + "-max-rejection 100%":    "-max-rejection must be above 0%",
		size + "-ceiling 0":             "-ceiling: want a whole number",
		size + "-replicas 2.5":          "-replicas: want a whole number",
		size + "-ceiling 3 -replicas 4": "-replicas is 4: -ceiling (3) has less than a slot for each; share one fleet ceiling",
	} {
		t.Run(line, func(t *testing.T) {
			status, stdout, stderr := execute(t, line)
			assert.Equal(t, 2, status)
			assert.Empty(t, stdout)
			assert.Contains(t, stderr, want)
			assert.Equal(t, 1, strings.Count(stderr, "Usage:"))
			assert.NotContains(t, stderr, "Load.")
		})
	}
}

func TestHelpIsNotAnError(t *testing.T) {
	for line, want := range map[string]string{"help": "bulkhead size", "--help": "bulkhead demo", "demo -h": "-speed", "size --help": "-max-rejection"} {
		status, stdout, stderr := execute(t, line)
		assert.Zero(t, status, line)
		assert.Contains(t, stdout, want, line)
		assert.Empty(t, stderr, line)
	}
}

// start runs the command as a process, until it prints a line that has marker in
// it. interrupt sends Ctrl-C, requires a clean exit, and returns what followed.
func start(t *testing.T, marker string, args ...string) (line string, interrupt func() string) {
	if runtime.GOOS == "windows" {
		t.Skip("cannot send an interrupt")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), beTheCommand+"=1"), &stderr
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	stdout := bufio.NewReader(pipe)
	for !strings.Contains(line, marker) {
		line, err = stdout.ReadString('\n')
		require.NoError(t, err)
	}
	return line, func() string {
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		rest, err := io.ReadAll(stdout)
		require.NoError(t, err)
		require.NoError(t, cmd.Wait())
		assert.Empty(t, stderr.String())
		return string(rest)
	}
}

func TestCtrlCEndsTheDemoWithoutATable(t *testing.T) {
	_, interrupt := start(t, "KYC slow", "demo")
	rest := interrupt()
	assert.Contains(t, rest, "Interrupted.")
	assert.NotContains(t, rest, "succeeded")
}
