package bulkhead_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

var inBubble, taking = testenv.InBubble, testenv.Taking

// start runs Do on a goroutine of the bubble, and returns once that has blocked or ended.
func start(ctx context.Context, b *bulkhead.Bulkhead, fn func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- b.Do(ctx, fn) }()
	synctest.Wait()
	return result
}

// flow is open-loop traffic in virtual time, with seeded random arrivals.
type flow struct {
	random *rand.Rand
	calls  sync.WaitGroup

	sent, served, rejected atomic.Int64
}

func newFlow(seed uint64) *flow { return &flow{random: rand.New(rand.NewPCG(seed, 1))} }

// send offers calls for d. next makes each on the sender's goroutine, where it
// may use f.random.
func (f *flow) send(perSecond float64, d time.Duration, next func() func() error) *flow {
	for end := time.Now().Add(d); ; {
		gap := time.Duration(f.random.ExpFloat64() / perSecond * float64(time.Second))
		if gap > time.Until(end) {
			time.Sleep(time.Until(end))
			return f
		}
		time.Sleep(gap)
		call := next()
		f.sent.Add(1)
		f.calls.Go(func() {
			if err := call(); err == nil {
				f.served.Add(1)
			} else if errors.Is(err, bulkhead.ErrRejected) {
				f.rejected.Add(1)
			}
		})
	}
}

// steady sends calls of one latency through b.
func (f *flow) steady(b *bulkhead.Bulkhead, perSecond float64, latency, d time.Duration) *flow {
	return f.send(perSecond, d, func() func() error {
		return func() error { return b.Do(context.Background(), taking(latency)) }
	})
}

func (f *flow) wait() *flow {
	f.calls.Wait()
	return f
}

func (f *flow) share(n *atomic.Int64) float64 { return float64(n.Load()) / float64(f.sent.Load()) }

// peakCounter finds the most calls that ran at once.
type peakCounter struct {
	mu        sync.Mutex
	now, peak int
}

func (c *peakCounter) enter() (leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now++
	c.peak = max(c.peak, c.now)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.now--
	}
}

func (c *peakCounter) running() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}
