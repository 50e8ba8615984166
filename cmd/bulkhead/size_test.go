package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/testenv"
)

func Example_size() {
	run(context.Background(), strings.Fields("size -rate 5 -p99 4s -ceiling 50"), os.Stdout, os.Stdout)
	// Output:
	// Minimum             20  5 calls/s × p99 of 4s (Little's Law)
	// With headroom       25  20 + 25%
	// Needed              30  to reject at most 1% of calls
	// Ceiling             50  the dependency takes 50 in all
	// Limit               30  rejects 0.85%
	//
	// For random arrivals and a mean of 4s (Erlang B):
	//
	//   limit  rejected
	//      20    15.89%
	//      25     5.02%
	//      30     0.85%  <- use this
	//      35     0.07%
	//      40    <0.01%
	//
	// To paste, with 2.5 × p99 as a first Timeout:
	//
	// bulkhead.Config{Name: "api", Limit: 30, Timeout: 10 * time.Second, Ceiling: 50}
}

func Example_sizeWithAHeavyTail() {
	run(context.Background(), strings.Fields("size -rate 100 -p99 20s -mean 100ms"), os.Stdout, os.Stdout)
	// Output:
	// Minimum           2000  100 calls/s × p99 of 20s (Little's Law)
	// With headroom     2500  2000 + 25%
	// Needed            2500  to reject at most 1% of calls
	// Limit             2500  rejects <0.01%
	// Lean                18  would do for random arrivals, as 10 calls run at once on average
	//
	// For random arrivals and a mean of 100ms (Erlang B):
	//
	//   limit  rejected
	//      15     3.65%
	//      18     0.71%  <- or this, if calls never bunch or slow down together
	//      27    <0.01%
	//    2500    <0.01%  <- use this
	//
	// To paste, with 2.5 × p99 as a first Timeout:
	//
	// bulkhead.Config{Name: "api", Limit: 2500, Timeout: 50 * time.Second}
}

// sized returns the JSON answer for 5 calls/s at 4 s, with args on top.
func sized(t *testing.T, args ...string) (r sizeReport) {
	t.Helper()
	var out strings.Builder
	args = append(strings.Fields("size -json -rate 5 -p99 4s"), args...)
	require.Zero(t, run(t.Context(), args, &out, &out), out.String())
	require.NoError(t, json.Unmarshal([]byte(out.String()), &r))
	return r
}

func TestEachFlagShapesTheLimit(t *testing.T) {
	for _, tc := range []struct {
		flags                        string
		minimum, withHeadroom, limit int
		warning                      string
	}{
		{"-p99 200ms", 1, 2, 5, ""},
		{"-mean 1s", 20, 25, 25, ""},
		{"-mean 1s -headroom 0", 20, 20, 20, ""},
		{"-p99 1s -mean 4s", 20, 25, 30, ""},
		{"-headroom 100%", 20, 40, 40, ""},
		{"-max-rejection 0.1%", 20, 25, 35, ""},
		{"-rate 20 -replicas 4 -ceiling 120", 20, 25, 30, ""},
		{"-rate 20 -replicas 4 -ceiling 83", 20, 25, 20, "the ceiling cannot carry this load, and 15.89% of calls will be rejected. It takes a -ceiling of 120, fewer calls or faster ones."},
		{"-mean 1s -ceiling 22", 20, 25, 22, "the ceiling cuts into the headroom. It takes a -ceiling of 25, fewer calls or faster ones."},
	} {
		t.Run(tc.flags, func(t *testing.T) {
			r := sized(t, strings.Fields(tc.flags)...)
			assert.Equal(t, []int{tc.minimum, tc.withHeadroom, tc.limit}, []int{r.Minimum, r.WithHeadroom, r.Limit})
			assert.Contains(t, r.Table, sizeRow{r.Limit, r.Rejection})
			assert.Equal(t, tc.warning, r.Warning)

			_, text, _ := execute(t, "size -rate 5 -p99 4s "+tc.flags)
			assert.Equal(t, tc.warning != "", strings.Contains(text, "Warning: the ceiling"))
		})
	}
}

func TestValuesAreTakenAsPeopleTypeThem(t *testing.T) {
	for _, tc := range []struct {
		flag, plain string
		typed       []string
	}{
		{"-rate", "5", []string{"5/s", "5 / sec", "5rps", "5 QPS", "300/min", "300rpm", "18,000 per hour", "18k req/h", "5 calls per second", "432k/day"}},
		{"-rate", "1500", []string{"1,500", "1_500", "1.5k", "1.5e3", " 1500 "}},
		{"-p99", "1.5s", []string{"1.5 s", "1.5S", "1500ms", "1,500 ms", "1.5 seconds", "1s 500ms", ".025min", "1500000µs"}},
		{"-headroom", "0.75", []string{"75%", "75 %", ".75"}},
		{"-ceiling", "1000", []string{"1,000", "01000"}},
	} {
		for _, typed := range tc.typed {
			assert.Equal(t, sized(t, tc.flag, tc.plain), sized(t, tc.flag, typed), "%s %q", tc.flag, typed)
		}
	}
}

func TestThePastedConfigCompilesAndPassesNew(t *testing.T) {
	var configs, want string
	for flags, stats := range map[string]string{
		"-ceiling 50":                "30 10s 50",
		"-ceiling 7 -replicas 7":     "1 10s 1",
		"-p99 130ms":                 "4 325ms 0",
		"-p99 1ns":                   "2 1ms 0",
		"-p99 24h -ceiling 90000000": "540000 60h0m0s 90000000",
	} {
		configs += sized(t, strings.Fields(flags)...).Config + ",\n"
		want += stats + "\n"
	}
	file := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `package main
		import ("fmt"; "time"; "github.com/bulkhead/bulkhead")
		func main() {
			for _, cfg := range []bulkhead.Config{%s} {
				s := bulkhead.MustNew(cfg).Stats()
				fmt.Println(s.Limit, s.Timeout, s.Ceiling)
			}
		}`, configs), 0o600))
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, "go"), "run", file).CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Equal(t, want, string(out))
}
