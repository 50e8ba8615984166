package deferred

import (
	"context"
	"errors"
	"sync"
	"time"
)

// The errors of [Dispatcher.Add].
var (
	ErrClosed = errors.New("closed")
	ErrFull   = errors.New("full")
)

// Config is what a Dispatcher needs of its owner. The functions are called
// outside its lock, but for Workers and Calls.
type Config[T any] struct {
	Size     int // the most unfinished items, or twice that while keys are stuck
	Attempts int // an exact count; zero means the default, which spares items in an outage

	// Acquire waits for a slot for an item, and returns either a way to run it
	// there or a refusal. run calls done exactly once, with the item's error.
	Acquire func(ctx context.Context, item T) (run func(done func(error)), refusal Refusal)
	// IsFailure says whether an error is held against the item.
	IsFailure func(error) bool
	// GiveUp receives an item and its last error.
	GiveUp func(ctx context.Context, item T, err error)
	// Workers returns the most goroutines that may work on items now.
	Workers func() int
	// Calls counts all calls to the dependency, the items included.
	Calls func() Tally
}

// Refusal says why an item got no slot, and so when to ask again.
type Refusal struct {
	Pause   time.Duration
	KeyOnly bool  // other keys need not pause
	Final   error // if set, no item will ever get a slot
}

// Dispatcher holds items and runs each until it succeeds or is given up. Keys
// take turns, and the items of a key start in order. While it is empty it runs no
// goroutine or timer.
type Dispatcher[T any] struct {
	cfg Config[T]

	mu      sync.Mutex
	closed  bool
	current *session[T] // the latest, or nil
}

// NewDispatcher returns an empty Dispatcher.
func NewDispatcher[T any](cfg Config[T]) *Dispatcher[T] { return &Dispatcher[T]{cfg: cfg} }

// Add accepts an item, unless it returns ErrClosed or ErrFull.
func (d *Dispatcher[T]) Add(ctx context.Context, key string, value T) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return ErrClosed
	case d.current == nil:
	case !d.current.hasRoom(key):
		return ErrFull
	case d.current.add(ctx, key, value):
		return nil
	}
	d.current = newSession(&d.cfg)
	d.current.add(ctx, key, value)
	go d.current.run()
	return nil
}

// Len returns the number of unfinished items.
func (d *Dispatcher[T]) Len() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current == nil {
		return 0
	}
	return d.current.len()
}

// Shutdown refuses new items, and waits until none is left, a refusal is final
// or ctx ends. Then no item runs, and it hands over those that are unfinished.
func (d *Dispatcher[T]) Shutdown(ctx context.Context) (unfinished []T, err error) {
	d.mu.Lock()
	s := d.current
	d.closed = true
	d.mu.Unlock()
	if s == nil || s.len() == 0 {
		return nil, nil
	}
	return s.finish(ctx)
}
