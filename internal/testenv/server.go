// Package testenv is what the tests of all modules share: real servers on
// loopback, and a check for leaked goroutines.
package testenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Program returns the path of a program on PATH, or in a folder that matches one
// of the patterns. If there is none it skips the test, or fails it under CI=true.
func Program(t testing.TB, name string, dirPatterns ...string) string {
	t.Helper()
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	for _, pattern := range dirPatterns {
		if found, _ := filepath.Glob(filepath.Join(pattern, name)); len(found) > 0 {
			return found[len(found)-1]
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed", name)
	}
	t.Skipf("%s is not installed", name)
	return ""
}

// FreeAddr returns a loopback host:port that nothing listens on, and that stays
// free until the test ends. The port is below the range that the system hands to
// other sockets, and holding its UDP twin keeps other tests from choosing it.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var config net.ListenConfig
	for range 100 {
		addr := fmt.Sprintf("127.0.0.1:%d", 20000+rand.IntN(12000))
		claim, err := config.ListenPacket(context.Background(), "udp", addr)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if l, err := config.Listen(context.Background(), "tcp", addr); err == nil {
			require.NoError(t, l.Close())
			return addr
		}
	}
	t.Fatal("found no free port")
	return ""
}

// Start runs cmd until the test ends, or until stop is called, and ends it with
// the given signal. If the test fails, what cmd printed is logged.
func Start(t testing.TB, cmd *exec.Cmd, signal os.Signal) (stop func()) {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	if cmd.Stdout == nil {
		cmd.Stdout = output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = output
	}
	require.NoError(t, cmd.Start())
	require.NoError(t, output.Close())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // a signal is how it is meant to end
		close(exited)
	}()
	stop = func() {
		_ = cmd.Process.Signal(signal) // fails if it has exited already
		select {
		case <-exited:
		case <-time.After(20 * time.Second):
			_ = cmd.Process.Kill()
			<-exited
		}
	}
	t.Cleanup(func() {
		stop()
		if text, _ := os.ReadFile(output.Name()); t.Failed() {
			t.Logf("output of %s:\n%s", cmd.Path, text)
		}
	})
	return stop
}

// AwaitListener returns once addr accepts connections.
func AwaitListener(t testing.TB, addr string) {
	t.Helper()
	require.Eventually(t, func() bool {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", addr)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "nothing listens on %s", addr)
}
