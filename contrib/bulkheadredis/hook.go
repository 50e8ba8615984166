package bulkheadredis

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/bulkhead/bulkhead"
)

// Hook guards a go-redis client with b; give it to the client's AddHook. Each
// command, pipeline or transaction takes one slot, with all its retries. A
// rejected command was never sent, and its error matches [bulkhead.ErrRejected].
//
// Set ContextTimeoutEnabled in the client's options. Without it go-redis reads on
// until its own ReadTimeout, and the bulkhead's Timeout only stops retries.
//
// A miss is a success, and so is an error reply such as WRONGTYPE, unless it says
// that the server cannot serve anyone. A blocking command such as BLPOP holds its
// slot and ends at Timeout, but the time it waits is not held against Redis.
// Subscriptions, the commands that set up a connection, and a fleet's renewals
// take no slot.
func Hook(b *bulkhead.Bulkhead) redis.Hook { return hook{b} }

type hook struct{ b *bulkhead.Bulkhead }

// renewalKey marks the context of a fleet's renewal. To reject that would cost the lease.
type renewalKey struct{}

var (
	errPanicked    = errors.New("a Redis command panicked")
	errNotAnswered = errors.New("no answer yet")
	errDeclined    = bulkhead.StatusError(http.StatusBadRequest)
)

func (h hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.guard(ctx, []redis.Cmder{cmd}, func(ctx context.Context) error { return next(ctx, cmd) })
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.guard(ctx, cmds, func(ctx context.Context) error { return next(ctx, cmds) })
	}
}

func (h hook) guard(ctx context.Context, cmds []redis.Cmder, send func(context.Context) error) error {
	if !slices.ContainsFunc(cmds, isWork) || ctx.Value(renewalKey{}) != nil {
		return send(ctx)
	}
	permit, err := h.b.Acquire(ctx)
	if err != nil {
		for _, cmd := range cmds {
			cmd.SetErr(err)
		}
		return err
	}
	outcome := errPanicked
	defer func() { permit.Release(outcome) }()
	if slices.ContainsFunc(cmds, blocks) {
		// The time after a wait is the caller's, and it was the caller who chose to block.
		_ = permit.Await(func() error { return errNotAnswered })
	}
	err = send(permit.Context())
	outcome = judge(err)
	// A pipeline returns its first error, which may be a miss ahead of a failure.
	for _, cmd := range cmds {
		if errors.Is(outcome, errDeclined) && cmd.Err() != nil {
			outcome = judge(cmd.Err())
		}
	}
	return err
}

// judge returns what a command's error says about Redis.
func judge(err error) error {
	if err == nil {
		return nil
	}
	startsWith := func(prefix string) bool { return strings.HasPrefix(err.Error(), prefix) }
	_, isReply := errors.AsType[redis.Error](err)
	switch {
	case errors.Is(err, redis.ErrClosed), startsWith("redis: can't marshal"):
		return bulkhead.ErrIgnored // it was never sent
	case startsWith("BUSY "), startsWith("ERR max number of clients"):
		return fmt.Errorf("%w: %w", bulkhead.ErrOverloaded, err)
	case isReply && !slices.ContainsFunc([]string{"LOADING ", "MASTERDOWN ", "CLUSTERDOWN "}, startsWith):
		return errDeclined // OOM and READONLY too: reads still work, and an open circuit would stop them
	default:
		return err
	}
}

// isWork is false for what go-redis itself sends to set up a connection, or to
// clean one before it goes back to the pool.
func isWork(cmd redis.Cmder) bool {
	switch cmd.Name() {
	case "hello", "auth", "select", "readonly", "unwatch":
		return false
	case "client":
		return !hasWord(cmd.Args(), 1, "setname", "setinfo", "tracking", "maint_notifications")
	default:
		return true
	}
}

// blocks reports whether Redis is meant to hold back its answer to cmd.
func blocks(cmd redis.Cmder) bool {
	args, options := cmd.Args(), 1
	switch cmd.Name() {
	case "blpop", "brpop", "brpoplpush", "blmove", "blmpop", "bzpopmin", "bzpopmax", "bzmpop", "wait", "waitaof":
		return true
	case "ts.read":
		return hasWord(args, 3, "block")
	case "xreadgroup":
		options = 4 // past the names of group and consumer
		fallthrough
	case "xread":
		for i := options; i < len(args) && !hasWord(args, i, "streams"); i++ {
			if hasWord(args, i, "block") {
				return true
			}
		}
	}
	return false
}

// hasWord reports whether args[i] is one of the words, in any case.
func hasWord(args []any, i int, words ...string) bool {
	if i >= len(args) {
		return false
	}
	arg, _ := args[i].(string)
	return slices.Contains(words, strings.ToLower(arg))
}
