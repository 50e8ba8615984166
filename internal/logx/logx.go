// Package logx writes a bulkhead's log: it keeps floods of records down, URLs
// out of them, and panics from ending the process.
package logx

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
)

// Logger writes the records of one bulkhead.
type Logger struct {
	name string
	to   *slog.Logger
}

// New returns a Logger. If to is nil, [slog.Default] is looked up for each record.
func New(name string, to *slog.Logger) Logger { return Logger{name, to} }

// Write logs one record. It runs in the middle of accounting and on goroutines
// that have no caller, so a panic in the handler stops here.
func (l Logger) Write(ctx context.Context, level slog.Level, msg string, attrs ...slog.Attr) {
	defer func() {
		if r := recover(); r != nil {
			fmt.Fprintf(os.Stderr, "bulkhead %q: the log handler panicked on %q: %v\n", l.name, msg, r)
		}
	}()
	attrs = append([]slog.Attr{slog.String("bulkhead", l.name)}, attrs...)
	cmp.Or(l.to, slog.Default()).LogAttrs(ctx, level, "bulkhead: "+msg, attrs...)
}

// RecoverAndLog runs user code that has no caller to panic to. It logs a panic,
// and returns it as an error.
func (l Logger) RecoverAndLog(ctx context.Context, fn func()) (err error) {
	defer func() {
		if r := recover(); r != nil {
			text := Redact(fmt.Sprint(r))
			l.Write(ctx, slog.LevelError, "background call panicked", slog.String("panic", text), slog.String("stack", string(debug.Stack())))
			err = fmt.Errorf("bulkhead %s: panic: %s", l.name, text)
		}
	}()
	fn()
	return nil
}
