// Package redistest runs a real redis-server for a test.
package redistest

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/internal/testenv"
)

// Server is a redis-server on loopback that saves nothing unless told to.
type Server struct {
	// Addr is where it listens.
	Addr string
	// Client is connected to it.
	Client *redis.Client
	// Kill ends it as kill -9 does.
	Kill func()

	t    testing.TB
	args []string
	cmd  *exec.Cmd
}

// Start runs a server with the given extra arguments until the test ends.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, append([]string{"--save", "", "--repl-diskless-sync-delay", "0"}, args...)...)
}

func start(t testing.TB, args ...string) *Server {
	t.Helper()
	s := &Server{t: t, Addr: testenv.FreeAddr(t)}
	host, port := split(t, s.Addr)
	s.args = append(args, "--bind", host, "--port", port, "--dir", t.TempDir())
	s.Client = Connect(t, s.Addr)
	s.Run()
	return s
}

// Run starts the server again after Kill.
func (s *Server) Run() {
	s.t.Helper()
	s.cmd = exec.Command(testenv.Program(s.t, "redis-server"), s.args...)
	s.Kill = testenv.Start(s.t, s.cmd, os.Kill)
	testenv.AwaitListener(s.t, s.Addr)
	require.Eventually(s.t, func() bool { return s.Client.Ping(s.t.Context()).Err() == nil }, time.Minute, 10*time.Millisecond)
}

// Signal sends the server a signal, such as one that freezes it.
func (s *Server) Signal(signal os.Signal) { require.NoError(s.t, s.cmd.Process.Signal(signal)) }

// Connect returns a client with go-redis's defaults, which is closed when the test ends.
func Connect(t testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}
