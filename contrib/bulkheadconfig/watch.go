package bulkheadconfig

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/bulkhead/bulkhead"
)

const (
	// pollEvery is how often the file is read. Reading it by its path, unlike
	// waiting for events, works the same for every way of saving and every file system.
	pollEvery = 500 * time.Millisecond
	// settleTime is how long a file must stay the same before it is believed. The
	// first part of a file is often valid: "limit: 3" comes before "limit: 30".
	settleTime = 3 * time.Second
)

// Watch loads the file at path as [Load] does, and returns. If that succeeded, it
// follows the file in the background until ctx ends: through an edit in place, a
// rename, or the swap of symbolic links by which Kubernetes updates a ConfigMap.
//
// A change is applied once the file has stayed the same for three seconds. If the
// file is then missing, empty or invalid, that is logged once to [slog.Default],
// and the settings stay as they were. A program that may stop for longer in the
// middle of writing should write another file and rename it.
func Watch(ctx context.Context, r *bulkhead.Registry, path string) error {
	first := read(path)
	if err := first.load(r); err != nil {
		return err
	}
	go follow(ctx, r, first)
	return nil
}

func follow(ctx context.Context, r *bulkhead.Registry, handled reading) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	latest, since := handled, time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if now := read(handled.path); !now.equal(latest) {
			latest, since = now, time.Now()
			continue
		}
		if latest.equal(handled) || time.Since(since) < settleTime {
			continue
		}
		handled = latest
		if err := handled.load(r); err != nil {
			slog.ErrorContext(ctx, "bulkhead: settings file refused, and nothing changed", "error", err)
		} else {
			slog.InfoContext(ctx, "bulkhead: settings file applied", "path", handled.path)
		}
	}
}

func (rd reading) equal(other reading) bool {
	return bytes.Equal(rd.data, other.data) && fmt.Sprint(rd.err) == fmt.Sprint(other.err)
}
