package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bulkhead/bulkhead"
)

// step is a call, and the call that takes it back. An undo must be safe whether
// or not its step took effect, and even if it arrives first.
type step struct {
	api
	do, undo string
}

var errNotUndone = errors.New("the order could not be undone")

// fulfil pays, reserves and ships, or else leaves nothing done.
func (s *service) fulfil(ctx context.Context, o order) error {
	steps := []step{
		{s.payment, "/charge", "/refund"},
		{s.stock, "/reserve", "/release"},
		{s.shipping, "/ship", "/cancel"},
	}
	for i, step := range steps {
		switch err := step.post(ctx, step.do, o); {
		case errors.Is(err, bulkhead.ErrRejected), errors.Is(err, errRefused):
			return s.undo(ctx, o, steps[:i], err)
		case err != nil: // after a timeout, say, this step may have taken effect too
			return s.undo(ctx, o, steps[:i+1], err)
		}
	}
	return nil
}

// undo takes steps back, last first. If it can, it returns cause.
func (s *service) undo(ctx context.Context, o order, steps []step, cause error) error {
	for _, step := range slices.Backward(steps) {
		// Urgent calls wait for a slot, ahead of new orders, and pass a tripped circuit.
		if err := step.post(step.WithPriority(ctx, bulkhead.Urgent), step.undo, o); err != nil {
			s.review(o, fmt.Errorf("%s failed: %w", step.undo, err))
			cause = errNotUndone // no longer a rejection: "try again" could charge twice
		}
	}
	return cause
}
