package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func ExampleBulkhead_Group() {
	ctx, products := context.Background(), make([]string, 100)
	search := bulkhead.MustNew(bulkhead.Config{Name: "search", Limit: 4, Timeout: time.Second})
	var indexed atomic.Int64
	reindex := func(context.Context, string) error { indexed.Add(1); return nil }

	g, _ := search.Group(ctx)
	for _, product := range products {
		g.Go(func(ctx context.Context) error { return reindex(ctx, product) })
	}
	err := g.Wait()

	fmt.Println(indexed.Load(), err)
	// Output: 100 <nil>
}

// runBatch runs fn n times in a group.
func runBatch(ctx context.Context, b *bulkhead.Bulkhead, n int, fn func(context.Context) error) error {
	g, _ := b.Group(ctx)
	for range n {
		g.Go(fn)
	}
	return g.Wait()
}

// startBatch is runBatch on a goroutine of the bubble. It returns once that has blocked.
func startBatch(ctx context.Context, b *bulkhead.Bulkhead, n int, fn func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- runBatch(ctx, b, n, fn) }()
	synctest.Wait()
	return result
}

func TestGroup(t *testing.T) {
	inBubble(t, "sheds nothing beside live calls that fail fast", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 20})
		var ran atomic.Int64
		batch := startBatch(t.Context(), b, 10_000, func(ctx context.Context) error { ran.Add(1); return taking(50 * time.Millisecond)(ctx) })
		live := newFlow(1).steady(b, 100, 50*time.Millisecond, 40*time.Second).wait()
		require.Empty(t, batch, "the group was busy throughout")
		assert.Greater(t, ran.Load(), int64(6000), "of 8,000 that fit")
		assert.Less(t, live.share(&live.rejected), 0.01)
		require.NoError(t, <-batch)
		assert.EqualValues(t, 10_000, ran.Load())
		assert.EqualValues(t, live.rejected.Load(), b.Stats().Rejected)
		requireAllFree(t, b)
	})
	inBubble(t, "starts a function the moment a slot is free, however near its deadline", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{MaxWait: time.Millisecond})
		require.NoError(t, runBatch(t.Context(), b, 10, taking(10*time.Second)))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		held, begun := hold(t, b, 1), time.Now()
		time.AfterFunc(1234*time.Millisecond, func() { release(held) })
		require.NoError(t, runBatch(ctx, b, 3, succeed))
		assert.Equal(t, 1234*time.Millisecond, time.Since(begun))
	})
	inBubble(t, "ends at the first error, which counts as a failure", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 3})
		g, ctx := b.Group(t.Context())
		g.Go(taking(time.Hour))
		g.Go(func(context.Context) error { time.Sleep(time.Second); return errBoom })
		g.Go(mustNotRun(t))
		require.ErrorIs(t, g.Wait(), errBoom)
		assert.ErrorIs(t, context.Cause(ctx), errBoom)
		assert.EqualValues(t, 1, b.Stats().Failed)
		requireAllFree(t, b)
	})
	inBubble(t, "starts nothing in the slot of a function that failed", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Logger: (&logRecorder{hook: func() { time.Sleep(time.Second) }}).logger()})
		g, _ := b.Group(t.Context())
		g.Go(func(context.Context) error { panic("oops") }) // the slow log keeps the context alive
		g.Go(mustNotRun(t))
		assert.Panics(t, func() { _ = g.Wait() })
		requireAllFree(t, b)
	})
	inBubble(t, "reports a function that never ran", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		hold(t, b, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, runBatch(ctx, b, 3, mustNotRun(t)), context.DeadlineExceeded)
		assert.NoError(t, runBatch(ctx, b, 0, mustNotRun(t)))
	})
	inBubble(t, "raises a panic again in Wait, and logs its stack", func(t *testing.T) {
		var log logRecorder
		b := newBulkhead(t, bulkhead.Config{Limit: 4, Logger: log.logger()})
		g, _ := b.Group(t.Context())
		g.Go(taking(time.Hour))
		g.Go(func(context.Context) error { panic(errBoom) })
		assert.PanicsWithValue(t, errBoom, func() { _ = g.Wait() })
		assert.Contains(t, log.all()[0].attrs["stack"], "group_test.go")
		assert.EqualValues(t, 1, b.Stats().Panicked)
		requireAllFree(t, b)
	})
	inBubble(t, "takes Goexit for an error", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{})
		assert.ErrorContains(t, runBatch(t.Context(), b, 3, func(context.Context) error { runtime.Goexit(); return nil }), "Goexit")
		requireAllFree(t, b)
	})
	inBubble(t, "sits out a tripped circuit", func(t *testing.T) {
		b, begun := withTrippedCircuit(t), time.Now()
		rejected := b.Stats().Rejected
		require.NoError(t, runBatch(t.Context(), b, 50, taking(time.Millisecond)))
		assert.GreaterOrEqual(t, time.Since(begun), time.Minute)
		assert.Equal(t, rejected, b.Stats().Rejected)
	})
	inBubble(t, "goes on as soon as the circuit is reset", func(t *testing.T) {
		b, begun := withTrippedCircuit(t), time.Now()
		batch := startBatch(t.Context(), b, 3, succeed)
		b.ResetCircuit()
		require.NoError(t, <-batch)
		assert.Zero(t, time.Since(begun))
	})
}

func withTrippedCircuit(t *testing.T) *bulkhead.Bulkhead {
	b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{Cooldown: time.Minute}})
	for range 100 {
		_ = b.Do(t.Context(), fail)
	}
	require.Equal(t, bulkhead.CircuitOpen, b.Stats().Circuit)
	return b
}

func TestGroupEndsAtOnceWhenEveryCallIsRefused(t *testing.T) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for reason, refuse := range map[bulkhead.Reason]func(*bulkhead.Bulkhead){
		bulkhead.ReasonShutdown:    func(b *bulkhead.Bulkhead) { _ = b.Shutdown(ended) },
		bulkhead.ReasonDisabled:    func(b *bulkhead.Bulkhead) { _ = b.SetLimit(0) },
		bulkhead.ReasonCircuitOpen: (*bulkhead.Bulkhead).ForceCircuitOpen,
	} {
		endsAtOnce := func(t *testing.T, b *bulkhead.Bulkhead) {
			batch, rejected, begun := startBatch(t.Context(), b, 3, mustNotRun(t)), b.Stats().Rejected, time.Now()
			refuse(b)
			assert.Equal(t, reason, rejection(t, <-batch).Reason)
			assert.Zero(t, time.Since(begun))
			assert.Equal(t, rejected, b.Stats().Rejected)
		}
		for _, dryRun := range []bool{false, true} {
			inBubble(t, fmt.Sprint(reason, " as it waits for a slot, DryRun ", dryRun), func(t *testing.T) {
				b := newBulkhead(t, bulkhead.Config{DryRun: dryRun})
				hold(t, b, 1)
				endsAtOnce(t, b)
			})
		}
		inBubble(t, reason.String()+" as it sits out a circuit", func(t *testing.T) { endsAtOnce(t, withTrippedCircuit(t)) })
		inBubble(t, reason.String()+" inside a slot", func(t *testing.T) {
			b := newBulkhead(t, bulkhead.Config{})
			ctx := hold(t, b, 1)[0].Context()
			refuse(b)
			assert.Equal(t, reason, rejection(t, runBatch(ctx, b, 3, mustNotRun(t))).Reason)
		})
	}
}

func TestGroupInsideASlotBorrowsIt(t *testing.T) {
	for _, tc := range []struct {
		cfg    bulkhead.Config
		places int
	}{{bulkhead.Config{Limit: 1}, 1}, {bulkhead.Config{Limit: 1, DryRun: true}, 1}, {bulkhead.Config{Limit: 8}, 6}} {
		inBubble(t, fmt.Sprint(tc.places, " places"), func(t *testing.T) {
			b, begun := newBulkhead(t, tc.cfg), time.Now()
			var running peakCounter
			require.NoError(t, b.Do(t.Context(), func(ctx context.Context) error {
				return runBatch(ctx, b, 30, func(ctx context.Context) error { defer running.enter()(); return taking(time.Second)(ctx) })
			}))
			assert.Equal(t, tc.places, running.peak)
			assert.EqualValues(t, 30/tc.places, time.Since(begun).Seconds())
			assert.Zero(t, b.Stats().Rejected+b.Stats().Canceled)
		})
	}
	inBubble(t, "and shares it with another group", func(t *testing.T) {
		b, begun := newBulkhead(t, bulkhead.Config{}), time.Now()
		ctx := hold(t, b, 1)[0].Context()
		other := startBatch(ctx, b, 3, taking(time.Second))
		require.NoError(t, runBatch(ctx, b, 3, taking(time.Second)))
		require.NoError(t, <-other)
		assert.Equal(t, 6*time.Second, time.Since(begun))
	})
	inBubble(t, "so groups in groups do not deadlock", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 4})
		require.NoError(t, runBatch(t.Context(), b, 10, func(ctx context.Context) error { return runBatch(ctx, b, 10, taking(time.Second)) }))
		requireAllFree(t, b)
	})
}

type afterADelay struct{ running map[string]*peakCounter }

func (d afterADelay) RoundTrip(r *http.Request) (*http.Response, error) {
	defer d.running[r.URL.Host].enter()()
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, taking(100 * time.Millisecond)(r.Context())
}

func TestAGroupsRequestsWaitForTheirHostsShare(t *testing.T) {
	for _, hosts := range []int{2, 100} {
		inBubble(t, fmt.Sprint(hosts, " hosts"), func(t *testing.T) {
			b, network := newBulkhead(t, bulkhead.Config{Limit: 100, PerKey: 3, Timeout: time.Second}), afterADelay{map[string]*peakCounter{}}
			for i := range hosts {
				network.running[fmt.Sprintf("h%d.test", i)] = new(peakCounter)
			}
			client := bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: func(*http.Transport) http.RoundTripper { return network }})
			get := func(ctx context.Context, host int) error {
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://h%d.test/", host), nil)
				resp, err := client.Do(req)
				if err != nil {
					return err
				}
				return resp.Body.Close()
			}
			require.NoError(t, errors.Join(get(t.Context(), 0), get(t.Context(), 1)))

			g, _ := b.Group(t.Context())
			begun := time.Now()
			for i := range 1200 {
				g.Go(func(ctx context.Context) error { return get(ctx, i%hosts) })
			}
			require.NoError(t, g.Wait())
			fastest := 1200 * 100 * time.Millisecond / time.Duration(min(3*hosts, 75))
			assert.Less(t, time.Since(begun), fastest*3/2)
			assert.LessOrEqual(t, network.running["h0.test"].peak, 3)
			assert.Zero(t, b.Stats().Rejected)
		})
	}
}
