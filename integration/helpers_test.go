package integration_test

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// roles are the programs that this binary can be in place of a test suite, for
// tests that need a process to kill. roleVar selects one.
var roles = map[string]func() error{}

const roleVar = "BULKHEAD_TEST_ROLE"

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVar); role != "" {
		panic(roles[role]())
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

// newBulkhead fills in a limit of 1 and a timeout that no test reaches.
func newBulkhead(cfg bulkhead.Config) *bulkhead.Bulkhead {
	cfg.Name, cfg.Limit, cfg.Timeout = "api", cmp.Or(cfg.Limit, 1), cmp.Or(cfg.Timeout, time.Hour)
	return bulkhead.MustNew(cfg)
}

// occupy takes a slot until the test ends.
func occupy(t *testing.T, b *bulkhead.Bulkhead) *bulkhead.Bulkhead {
	permit, err := b.Acquire(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { permit.Release(nil) })
	return b
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, 90*time.Second, 10*time.Millisecond, what)
}

func awaitIdle(t *testing.T, b *bulkhead.Bulkhead) {
	t.Helper()
	await(t, "every slot is returned", func() bool { return b.Stats().InFlight == 0 })
}

type tally struct{ succeeded, failed, ignored uint64 }

// settled waits until b is idle, and returns how its calls ended.
func settled(t *testing.T, b *bulkhead.Bulkhead) tally {
	t.Helper()
	awaitIdle(t, b)
	s := b.Stats()
	return tally{s.Succeeded, s.Failed, s.Ignored}
}

// serve starts a server on loopback.
func serve(t *testing.T, handle http.HandlerFunc) (url string) {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// get sends a request that ends with the test.
func get(t *testing.T, client *http.Client, url string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	return client.Do(req)
}

// fetch is get, read to the end.
func fetch(t *testing.T, client *http.Client, url string) (code int, err error) {
	resp, err := get(t, client, url)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, err
}

func readAll(t *testing.T, resp *http.Response) string {
	t.Helper()
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

// gate holds requests until it is opened, or their clients leave.
type gate struct {
	waiting atomic.Int32
	opened  <-chan struct{}
	open    func()
}

func newGate(t *testing.T) *gate {
	ctx, open := context.WithCancel(t.Context())
	return &gate{opened: ctx.Done(), open: open}
}

// hold sends nothing until the gate opens.
func (g *gate) hold(_ http.ResponseWriter, r *http.Request) {
	g.waiting.Add(1)
	defer g.waiting.Add(-1)
	select {
	case <-g.opened:
	case <-r.Context().Done():
	}
}

const streamed = "first half, second half"

// stream sends half a response, and the rest when the gate opens.
func (g *gate) stream(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, streamed[:len(streamed)/2])
	w.(http.Flusher).Flush()
	g.hold(w, r)
	_, _ = io.WriteString(w, streamed[len(streamed)/2:])
}

func (g *gate) awaitWaiting(t *testing.T, n int) {
	t.Helper()
	await(t, "requests at the gate", func() bool { return int(g.waiting.Load()) == n })
}
