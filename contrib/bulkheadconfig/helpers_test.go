package bulkheadconfig_test

import (
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

var silent = slog.New(slog.DiscardHandler)

func declaration(name string) bulkhead.Config {
	return bulkhead.Config{Name: name, Limit: 10, Timeout: time.Second, Logger: silent}
}

func registryOf(names ...string) *bulkhead.Registry {
	var r bulkhead.Registry
	for _, name := range names {
		r.MustNew(declaration(name))
	}
	return &r
}

func configsOf(r *bulkhead.Registry) map[string]bulkhead.Config {
	configs := map[string]bulkhead.Config{}
	for b := range r.All() {
		configs[b.Name()] = b.Config()
	}
	return configs
}

func write(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// defaultLog is what slog.Default was given during a test.
type defaultLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func captureLog(t testing.TB) *defaultLog {
	l, before := new(defaultLog), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(l, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return l
}

func (l *defaultLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// take returns the records since the last call.
func (l *defaultLog) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.text.Reset()
	return l.text.String()
}
