package bulkhead

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/bulkhead/bulkhead/internal/adaptive"
	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/waitq"
)

// AdaptiveConfig makes the limit follow the dependency, between Floor and the
// last limit set. When calls grow slow or meet overload (a timeout, HTTP 429 or
// 503, or [ErrOverloaded]), it cuts the limit as a trial, and keeps the cut only
// if calls do better for it. So a dependency that is slow or failing for reasons
// of its own keeps its slots. The limit climbs back while calls are as quick as
// usual, and each change of direction is logged.
//
// It judges a second or more of calls at a time, and at least 24. A stream's
// latency is its longest wait in [Permit.Await], not its length. With PerKey,
// trouble that one key has alone is left out.
type AdaptiveConfig struct {
	// Floor is the lowest that the limit may fall. Zero means 1.
	Floor int
}

// limits gives the semaphore the lowest of three limits: the one that was set,
// the adaptive one and the quota.
type limits struct {
	sem *semaphore

	mu       sync.Mutex
	settings *settings
	adaptive adaptive.Controller // stays at the top without Config.Adaptive
}

// apply puts new settings in force.
func (l *limits) apply(s *settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings == nil || l.settings.restarts != s.restarts {
		l.adaptive.Reset(s.adaptiveFloor(), s.Limit)
	}
	l.settings = s
	l.applyLocked()
}

// refresh applies the limits again, after a quota has changed.
func (l *limits) refresh() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyLocked()
}

// begin tells the adaptive limit of an admitted call.
func (l *limits) begin(now clock.Time) adaptive.Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.adaptive.Begin(now, l.sem.isFull())
}

// end tells the adaptive limit how a call ended, and applies what follows.
func (l *limits) end(c adaptive.Call, e *ending) adaptive.Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	change := l.adaptive.End(c, adaptive.Sample{Outcome: adaptiveOutcome(e), Start: e.Start, Latency: e.Latency, Key: e.Key}, e.End)
	if change.To != change.From {
		l.applyLocked()
	}
	return change
}

// adaptiveOutcome returns what a call says about the dependency's load.
func adaptiveOutcome(e *ending) adaptive.Outcome {
	switch o := e.outcome; {
	case o == succeeded, o == answeredNo:
		return adaptive.Succeeded
	case e.healthyStream() && (o == ignored || o == callerSlow || o == cutShort || o == cutOverdue || o == timedOut):
		return adaptive.Succeeded // it was ended for its length
	case o.overload():
		return adaptive.Overloaded
	case o == cutShort, o == cutOverdue:
		return adaptive.Abandoned
	default:
		return adaptive.Unknown
	}
}

func logTurn(ctx context.Context, s *settings, c adaptive.Change) {
	msg := "adaptive limit rising"
	if c.To < c.From {
		msg = "adaptive limit falling"
	}
	s.log.Write(ctx, slog.LevelInfo, msg, slog.Int("from", c.From), slog.Int("to", c.To), slog.String("cause", c.Cause))
}

func (l *limits) applyLocked() {
	s := l.settings
	rules := slotRules{
		Rules:    waitq.Rules{Limit: l.adaptive.Limit(), Places: cmp.Or(s.MaxQueue, s.Limit), Reserved: s.Reserved, PerKey: s.PerKey},
		disabled: s.Limit == 0, dryRun: s.DryRun, quota: noQuota,
	}
	if s.quota != nil {
		rules.quota = s.quota.allowed()
		rules.Limit = min(rules.Limit, rules.quota)
	}
	l.sem.configure(rules)
}
