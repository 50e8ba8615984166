package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inMemory is a network without sockets.
func inMemory(h http.Handler) endpoint {
	return endpoint{"http://memory", func(*http.Transport) http.RoundTripper { return direct{h} }, func() {}}
}

type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

// row is a line of the printed table.
type row struct {
	succeeded, rejected, failed, peak int
	p99                               float64
}

func readRow(t *testing.T, output, mode, name string) (r row) {
	t.Helper()
	_, rest, found := strings.Cut(strings.Join(strings.Fields(output), " "), mode+" "+name+" ")
	require.True(t, found, output)
	_, err := fmt.Sscanf(rest, "%d %d %d %fs %d", &r.succeeded, &r.rejected, &r.failed, &r.p99, &r.peak)
	require.NoError(t, err)
	assert.Equal(t, 560, r.succeeded+r.rejected+r.failed, "every call of %s through %s is counted", name, mode)
	return r
}

func TestSlowKYCStarvesPaymentsOnlyInTheSharedPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		began := time.Now()
		require.NoError(t, (&demo{network: inMemory, speed: 5}).run(t.Context(), &out))
		assert.InDelta(t, 15, time.Since(began).Seconds(), 2)
		output := out.String()

		starved := readRow(t, output, "shared pool", "payment")
		assert.Greater(t, starved.failed, starved.succeeded)
		assert.Equal(t, 3.0, starved.p99)
		assert.Equal(t, 100, readRow(t, output, "shared pool", "kyc").peak)

		safe := readRow(t, output, "bulkheads", "payment")
		assert.Equal(t, 560, safe.succeeded)
		assert.Equal(t, 0.15, safe.p99)
		assert.Equal(t, 560, readRow(t, output, "bulkheads", "notification").succeeded)
		assert.Equal(t, row{succeeded: 130, rejected: 430, peak: 10, p99: 8}, readRow(t, output, "bulkheads", "kyc"))

		assert.Contains(t, output, fmt.Sprintf("the shared pool lost %d and bulkheads lost 0", starved.failed))
		assert.Contains(t, output, "\n  20s  KYC slow     calls at KYC: 10   payments lost: 0\n")
		assert.NotContains(t, output, "\r", "progress is plain lines when not on a terminal")
	})
}

// On a busy machine any call may time out, so this asks only what must still hold.
func TestTheDemoRunsOnRealSockets(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs in real time")
	}
	status, output, stderr := execute(t, "demo -speed 20")
	require.Zero(t, status, stderr)
	for _, mode := range []string{"shared pool", "bulkheads"} {
		for _, p := range profiles {
			assert.Positive(t, readRow(t, output, mode, p.name).peak)
		}
	}
	assert.Positive(t, readRow(t, output, "bulkheads", "kyc").rejected)
}

func TestAnInterruptedDemoDoesNotWaitForSlowCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		require.ErrorIs(t, (&demo{network: inMemory, speed: 5}).run(ctx, io.Discard), context.DeadlineExceeded)
		assert.InDelta(t, 3, time.Since(began).Seconds(), 0.011)
	})
}

func TestProgressOnATerminalRewritesOneLine(t *testing.T) {
	var out strings.Builder
	s, p := startService(1, inMemory, sharedPool()), progress{w: &out, terminal: true}
	for at := time.Duration(0); at < 10*time.Second; at += time.Second / rate {
		p.update(s, at, 10*time.Second)
	}
	p.finish(s, 10*time.Second)
	assert.Equal(t, 21, strings.Count(out.String(), "\r"))
	assert.Equal(t, 1, strings.Count(out.String(), "\n"))
	assert.Contains(t, out.String(), "[###############]   10s")
}
