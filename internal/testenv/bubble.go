package testenv

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// InBubble runs a subtest in virtual time.
func InBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			// A test that fails early leaves calls running, and the bubble's panic would bury the failure.
			defer func() {
				if t.Failed() {
					time.Sleep(24 * time.Hour)
				}
			}()
			test(t)
		})
	})
}

// Taking returns work that lasts d, or until its context ends.
func Taking(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(max(d, 1)): // see CONTRIBUTING.md on timers of 0
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
