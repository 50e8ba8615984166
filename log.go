package bulkhead

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/clock"
)

// log writes one record. It runs in the middle of accounting and on goroutines
// that have no caller, so a panic in the handler stops here.
func (b *Bulkhead) log(ctx context.Context, level slog.Level, msg string, attrs ...slog.Attr) {
	defer func() {
		if r := recover(); r != nil {
			fmt.Fprintf(os.Stderr, "bulkhead %q: the log handler panicked on %q: %v\n", b.cfg.Name, msg, r)
		}
	}()
	attrs = append([]slog.Attr{slog.String("bulkhead", b.cfg.Name)}, attrs...)
	cmp.Or(b.cfg.Logger, slog.Default()).LogAttrs(ctx, level, "bulkhead: "+msg, attrs...)
}

// logThrottle lets one rejection a second into the log.
type logThrottle struct {
	// until is when the next record is due. No clock reads 0 a second after a
	// record, so the zero value can mean that there was none.
	until atomic.Int64

	mu       sync.Mutex
	reported uint64 // rejections that records have covered
}

func (t *logThrottle) due(now clock.Time) bool {
	until := clock.Time(t.until.Load())
	return now >= until || until.Sub(now) > time.Second
}

// pass reports whether to write a record, and how many rejections went unlogged before it.
func (t *logThrottle) pass(rejected func() uint64) (suppressed uint64, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, total := clock.Now(), rejected()
	if !t.due(now) || total == t.reported {
		return 0, false
	}
	t.until.Store(int64(now.Add(time.Second)))
	suppressed, t.reported = total-t.reported-1, total
	return suppressed, true
}

func (b *Bulkhead) logRejection(ctx context.Context, r *request, err *RejectedError) {
	level, msg, suppressed := slog.LevelError, "call rejected", uint64(0)
	if !b.cfg.Critical {
		var ok bool
		if suppressed, ok = b.throttle.pass(b.metrics.totalRejected); !ok {
			return
		}
		level = slog.LevelWarn
	}
	attrs := append(requestAttrs(r.outbound), slog.String("reason", err.Reason.String()), slog.Int("limit", err.Limit))
	if r.skip {
		attrs = append(attrs, slog.Bool("skipped", true))
	}
	if suppressed > 0 {
		attrs = append(attrs, slog.Uint64("suppressed", suppressed))
	}
	b.log(ctx, level, msg, attrs...)
}

// requestAttrs returns all that a record may say about a request.
func requestAttrs(req *http.Request) []slog.Attr {
	if req == nil || req.URL == nil {
		return nil
	}
	return []slog.Attr{slog.String("method", cmp.Or(req.Method, http.MethodGet)), slog.String("host", req.URL.Host)}
}

func (b *Bulkhead) logCircuit(ctx context.Context, c circuit.Change) {
	if c.Why != "" {
		b.logCircuitChange(ctx, c)
	}
}

func (b *Bulkhead) logCircuitChange(ctx context.Context, c circuit.Change) {
	level := slog.LevelInfo
	if c.To == circuit.Open || c.To == circuit.Forced {
		level = slog.LevelWarn
	}
	b.log(ctx, level, "circuit state changed", slog.String("from", CircuitState(c.From).String()),
		slog.String("to", CircuitState(c.To).String()), slog.String("cause", c.Why))
}

// contain runs user code on a goroutine of ours, where a panic would end the
// process. It logs the panic and returns it as an error.
func (b *Bulkhead) contain(ctx context.Context, fn func()) (err error) {
	defer func() {
		if r := recover(); r != nil {
			text := redact(fmt.Sprint(r))
			b.log(ctx, slog.LevelError, "background call panicked", slog.String("panic", text), slog.String("stack", string(debug.Stack())))
			err = fmt.Errorf("bulkhead %s: panic: %s", b.cfg.Name, text)
		}
	}()
	fn()
	return nil
}

// urlPattern matches a quoted URL or path, as url.Error prints one, or a bare URL.
var urlPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`"[^"\s]*[/?@](?:[^"\\]|\\.)*"|\w+://\S+`)
})

// redact cuts each URL in text down to its host. It works on the text because
// an error that was wrapped with %v no longer has the *url.Error to ask.
func redact(text string) string {
	return urlPattern().ReplaceAllStringFunc(text, func(match string) string {
		if u, err := url.Parse(strings.Trim(match, `"`)); err == nil && u.Host != "" {
			return u.Host
		}
		return "[redacted]"
	})
}
