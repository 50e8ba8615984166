package stream

import "context"

// CallerSide is how an adapter that serves a call tells its permit of the waits
// for the client.
type CallerSide interface {
	// Start and Stop mark a wait for the client. Waits may overlap.
	Start()
	Stop()
	// Streaming says that part of an answer has been sent.
	Streaming()
}

// CallerKey is the key under which the context of a permit has its CallerSide.
type CallerKey struct{}

// CallerOf returns the CallerSide of ctx, which must come from a permit.
func CallerOf(ctx context.Context) CallerSide { return ctx.Value(CallerKey{}).(CallerSide) }
