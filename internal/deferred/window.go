package deferred

import (
	"context"
	"sync"
)

// Window bounds how many calls run at once, where the right bound shows only as
// they run. Each call that ends widens it by one. It is safe for concurrent use.
type Window struct {
	widened Interrupts[struct{}]

	mu                     sync.Mutex
	size, running, stalled int
}

// NewWindow returns a Window that starts at size.
func NewWindow(size int) *Window { return &Window{size: size} }

// Enter waits for a place. Unless it returns the error of ctx, call Leave.
func (w *Window) Enter(ctx context.Context) error {
	for !w.tryEnter() {
		widened, stop := w.widened.Listen(struct{}{})
		if w.tryEnter() { // a call may have left just before Listen
			stop()
			return nil
		}
		select {
		case <-widened:
		case <-ctx.Done():
		}
		if stop(); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (w *Window) tryEnter() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running >= w.size || w.stalled > 0 {
		return false
	}
	w.running++
	return true
}

// Leave gives a place back.
func (w *Window) Leave() {
	w.mu.Lock()
	w.running, w.size = w.running-1, w.size+1
	w.mu.Unlock()
	w.widened.SendAll()
}

// Stall notes that one of the running calls was too many, and must wait. Until it
// calls resume no other enters, so that none can overtake it.
func (w *Window) Stall() (resume func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size, w.stalled = max(min(w.size, w.running)-1, 1), w.stalled+1
	return func() {
		w.mu.Lock()
		w.stalled--
		w.mu.Unlock()
		w.widened.SendAll()
	}
}
