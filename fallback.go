package bulkhead

import (
	"context"
	"errors"
	"net/http"

	"github.com/bulkhead/bulkhead/internal/stats"
)

// Fallback answers for a call that was rejected, or that failed in a way that
// [Config.FallbackOn] accepts. It runs on the caller's context, outside the
// slot. The cause is the call's own error, for every fallback of a chain.
type Fallback[T any] func(ctx context.Context, cause error) (T, error)

// Value returns a fallback that answers v.
func Value[T any](v T) Fallback[T] {
	return func(context.Context, error) (T, error) { return v, nil }
}

// Call is [Bulkhead.Do] with a result and fallbacks, which run in order until one
// succeeds. If all fail, the error matches the cause and each of their errors.
//
// No fallback runs for a caller whose context has ended, or because fn ran and
// returned a rejection from further down. If fallbacks replace an
// *http.Response, its body is closed.
func Call[T any](ctx context.Context, b *Bulkhead, fn func(context.Context) (T, error), fallbacks ...Fallback[T]) (result T, err error) {
	p, err := b.Acquire(ctx)
	if err == nil {
		returned := false
		defer p.finishIfPanicked(&returned)
		result, err = fn(p.Context())
		returned = true
		p.Release(err)
		if err == nil || len(fallbacks) == 0 || !p.settings.fallsBackOn(err) {
			return result, err
		}
	}
	return fallBack(ctx, b, result, err, fallbacks)
}

// DoOrSkip is [Bulkhead.Do] for work that can be left out: if this call is
// rejected, that is logged and counted, and the error is nil. A
// [Config.Critical] bulkhead never skips, and returns the rejection.
func (b *Bulkhead) DoOrSkip(ctx context.Context, fn func(context.Context) error) error {
	c := b.newCall(ctx, new(call))
	c.optional = !c.settings.Critical
	p, err := b.acquire(ctx, c)
	switch {
	case err == nil:
		return p.run(fn)
	case c.settings.Critical || !errors.Is(err, ErrRejected):
		return err
	default:
		b.stats.Count(stats.Skipped)
		return nil
	}
}

// fallBack replaces a call's result and error with those of its fallbacks.
func fallBack[T any](ctx context.Context, b *Bulkhead, result T, cause error, fallbacks []Fallback[T]) (T, error) {
	if len(fallbacks) == 0 || ctx.Err() != nil {
		return result, cause
	}
	b.stats.Count(stats.Fallbacks)
	discard(result)
	err := cause
	for _, fallback := range fallbacks {
		answer, failure := fallback(ctx, cause)
		if failure == nil {
			return answer, nil
		}
		discard(answer)
		if !errors.Is(err, failure) { // a fallback may decline by returning the cause
			err = errors.Join(err, failure)
		}
		if ctx.Err() != nil {
			err = errors.Join(err, ctx.Err())
			break
		}
	}
	var zero T
	return zero, err
}

// discard frees the slot and the connection of a response that nobody will see.
func discard[T any](result T) {
	if resp, ok := any(result).(*http.Response); ok && resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}
