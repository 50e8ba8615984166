package bulkhead_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	errBoom = errors.New("boom")
	silent  = slog.New(slog.DiscardHandler)
)

// newBulkhead fills in what cfg leaves out: the name "dep", one slot, a timeout
// of a minute and a silent logger.
func newBulkhead(t testing.TB, cfg bulkhead.Config) *bulkhead.Bulkhead {
	t.Helper()
	cfg.Name, cfg.Limit = cmp.Or(cfg.Name, "dep"), cmp.Or(cfg.Limit, 1)
	cfg.Timeout, cfg.Logger = cmp.Or(cfg.Timeout, time.Minute), cmp.Or(cfg.Logger, silent)
	b, err := bulkhead.New(cfg)
	require.NoError(t, err)
	return b
}

// hold takes n slots, until the test ends or they are released.
func hold(t testing.TB, b *bulkhead.Bulkhead, n int) []*bulkhead.Permit {
	t.Helper()
	return holdWith(context.Background(), t, b, n)
}

func holdWith(ctx context.Context, t testing.TB, b *bulkhead.Bulkhead, n int) []*bulkhead.Permit {
	t.Helper()
	permits := make([]*bulkhead.Permit, n)
	for i := range permits {
		p, err := b.Acquire(ctx)
		require.NoError(t, err)
		permits[i] = p
	}
	t.Cleanup(func() { release(permits) })
	return permits
}

func release(permits []*bulkhead.Permit) {
	for _, p := range permits {
		p.Release(nil)
	}
}

// rejection requires err to be a rejection.
func rejection(t testing.TB, err error) bulkhead.RejectedError {
	t.Helper()
	require.ErrorIs(t, err, bulkhead.ErrRejected)
	var rejected *bulkhead.RejectedError
	require.ErrorAs(t, err, &rejected)
	return *rejected
}

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errBoom }

// logRecorder is a slog.Handler that keeps its records.
type logRecorder struct {
	mu      sync.Mutex
	records []logRecord
	hook    func() // runs for each record, if set
}

type logRecord struct {
	ctx   context.Context
	level slog.Level
	msg   string
	attrs map[string]string
}

func (l *logRecorder) logger() *slog.Logger { return slog.New(l) }

func (l *logRecorder) all() []logRecord {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
}

// messages returns each record's message and attributes.
func (l *logRecorder) messages() (all []string) {
	for _, r := range l.all() {
		all = append(all, fmt.Sprint(r.msg, " ", r.attrs))
	}
	return all
}

func (l *logRecorder) Enabled(context.Context, slog.Level) bool { return true }
func (l *logRecorder) WithAttrs([]slog.Attr) slog.Handler       { return l }
func (l *logRecorder) WithGroup(string) slog.Handler            { return l }

func (l *logRecorder) Handle(ctx context.Context, r slog.Record) error {
	if l.hook != nil {
		l.hook()
	}
	record := logRecord{ctx: ctx, level: r.Level, msg: r.Message, attrs: map[string]string{}}
	for a := range r.Attrs {
		record.attrs[a.Key] = a.Value.String()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, record)
	return nil
}

// requireAllFree takes exactly the limit, which shows that no slot was lost or made up.
func requireAllFree(t *testing.T, b *bulkhead.Bulkhead) {
	t.Helper()
	s := b.Stats()
	require.Zero(t, s.InFlight)
	require.Zero(t, s.Waiting)
	require.Equal(t, s.Admitted, s.Succeeded+s.Failed+s.Ignored)
	defer release(hold(t, b, s.Limit))
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	require.Error(t, b.Do(ctx, succeed), "a call beyond the limit")
}

func mustNotRun(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("the call ran")
		return nil
	}
}
