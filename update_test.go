package bulkhead_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestRefusedSetLimitChangesNothing(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 3, Ceiling: 5})
	require.ErrorContains(t, b.SetLimit(6), "is 6: must not exceed Ceiling (5)")
	require.ErrorContains(t, b.SetLimit(-1), "is -1: must be at least 0")
	require.ErrorContains(t, b.SetLimit(bulkhead.MaxLimit+1), "MaxLimit")
	assert.Equal(t, 3, b.Stats().Limit)
	requireAllFree(t, b)
}

func update(t *testing.T, b *bulkhead.Bulkhead, change func(*bulkhead.Config)) {
	t.Helper()
	require.NoError(t, b.Update(change))
}

func TestUpdateIsAllOrNothing(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 5, Breaker: &bulkhead.BreakerConfig{}})
	before := b.Config()
	err := b.Update(func(c *bulkhead.Config) { c.Limit, c.Name, c.Reserved, c.Breaker.Cooldown = 9, "other", 9, -1 })
	assert.EqualError(t, err, `bulkhead dep: Config.Name is "other": cannot be changed; Config.Reserved is 9: must be under Limit (9); `+
		`Config.Breaker.Cooldown is -1ns: must not be negative`)
	assert.Equal(t, before, b.Config())
	assert.Equal(t, 5, b.Stats().Limit)
}

func TestSettingsShareNothingWithTheirCopies(t *testing.T) {
	breaker, adaptive := &bulkhead.BreakerConfig{}, &bulkhead.AdaptiveConfig{}
	b := newBulkhead(t, bulkhead.Config{Breaker: breaker})
	breaker.MinCalls, b.Config().Breaker.Cooldown = 1, time.Hour
	update(t, b, func(c *bulkhead.Config) { c.Adaptive = adaptive })
	adaptive.Floor = 1
	assert.Zero(t, *b.Config().Breaker)
	assert.Zero(t, *b.Config().Adaptive)
}

func TestUpdateRunsAgainIfAnotherChangeCameBetween(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 5})
	var once sync.Once
	update(t, b, func(c *bulkhead.Config) {
		once.Do(func() { require.NoError(t, b.SetLimit(0)) })
		c.Critical = true
	})
	assert.Equal(t, []any{0, true}, []any{b.Config().Limit, b.Config().Critical})
}

func TestEachChangeIsLogged(t *testing.T) {
	var logs logRecorder
	b := newBulkhead(t, bulkhead.Config{Breaker: &bulkhead.BreakerConfig{}, Logger: logs.logger()})
	update(t, b, func(*bulkhead.Config) {})
	require.NoError(t, b.SetLimit(7))
	update(t, b, func(c *bulkhead.Config) {
		c.Timeout, c.Breaker.MinCalls, c.Adaptive = bulkhead.NoTimeout, 3, &bulkhead.AdaptiveConfig{}
		c.IsFailure = func(error) bool { return true }
	})
	var changes []string
	for _, r := range logs.all() {
		changes = append(changes, r.attrs["setting"]+" "+r.attrs["old"]+" "+r.attrs["new"])
	}
	assert.Equal(t, []string{"Limit 1 7", "Timeout 1m0s none", "Breaker.MinCalls 0 3", "IsFailure none set", "Adaptive none set"}, changes)
}

func TestUpdateWorksInPlace(t *testing.T) {
	inBubble(t, "running and waiting calls keep their settings", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Timeout: 10 * time.Second, MaxWait: time.Minute})
		running, waiting := start(t.Context(), b, taking(5*time.Second)), start(t.Context(), b, taking(5*time.Second))
		update(t, b, func(c *bulkhead.Config) { c.Timeout, c.MaxWait = time.Second, 0 })
		assert.Equal(t, bulkhead.ReasonFull, rejection(t, b.Do(t.Context(), succeed)).Reason)
		assert.NoError(t, <-running)
		assert.NoError(t, <-waiting)
		assert.ErrorIs(t, b.Do(t.Context(), taking(5*time.Second)), context.DeadlineExceeded)
	})
	inBubble(t, "an open circuit stays open until the breaker is removed", func(t *testing.T) {
		b, _ := withBreaker(t)
		tripByFailures(t, b)
		time.Sleep(time.Second)
		update(t, b, func(c *bulkhead.Config) { c.Breaker.Window, c.Breaker.Cooldown = time.Minute, 20*time.Second })
		assert.Equal(t, 19*time.Second, rejection(t, b.Do(t.Context(), succeed)).RetryAfter)
		update(t, b, func(c *bulkhead.Config) { c.Breaker = nil })
		require.NoError(t, b.Do(t.Context(), succeed))
		update(t, b, func(c *bulkhead.Config) { c.Breaker = &bulkhead.BreakerConfig{} })
		tripByFailures(t, b)
	})
	t.Run("the calls of a dry run count once it is off", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 2, DryRun: true})
		held := hold(t, b, 5)
		update(t, b, func(c *bulkhead.Config) { c.DryRun = false })
		for _, p := range held[:4] { // the two with a slot first
			rejection(t, b.Do(t.Context(), mustNotRun(t)))
			p.Release(nil)
		}
		require.NoError(t, b.Do(t.Context(), succeed))
		release(held)
		requireAllFree(t, b)
	})
	t.Run("Reserved is cut to fit, and comes back", func(t *testing.T) {
		b := newBulkhead(t, bulkhead.Config{Limit: 10, Reserved: 9, Adaptive: &bulkhead.AdaptiveConfig{Floor: 8}})
		jobs := b.WithPriority(t.Context(), bulkhead.Background)
		for _, limit := range []int{0, 2, 10} {
			update(t, b, func(c *bulkhead.Config) { c.Limit = limit })
			require.Equal(t, limit, b.Stats().Limit)
			held := holdWith(jobs, t, b, min(limit, 1))
			rejection(t, b.Do(jobs, mustNotRun(t)))
			release(held)
		}
	})
}

func TestNoUpdateVoidsAQuota(t *testing.T) {
	b := newBulkhead(t, bulkhead.Config{Limit: 2, Timeout: 10 * time.Second})
	quota, err := b.NewQuota(4)
	require.NoError(t, err)
	update(t, b, func(c *bulkhead.Config) { c.DryRun, c.Timeout = true, time.Second })
	held := hold(t, b, 4)
	rejection(t, b.Do(t.Context(), mustNotRun(t)))
	quota.Set(3, time.Now().Add(time.Hour), 0)
	held[0].Release(nil) // its slot is free, but the quota is used up
	rejection(t, b.Do(t.Context(), mustNotRun(t)))

	update(t, b, func(c *bulkhead.Config) { c.Timeout = 10 * time.Second })
	for _, timeout := range []time.Duration{11 * time.Second, bulkhead.NoTimeout} {
		assert.ErrorContains(t, b.Update(func(c *bulkhead.Config) { c.Timeout = timeout }), "the Timeout that the quota began with (10s)")
	}
	quota.Set(0, time.Now(), 0)
	assert.EqualError(t, b.Do(t.Context(), succeed), "bulkhead dep: this replica has no lease on a share of the shared ceiling")
}

func ExampleBulkhead_Update() {
	kyc := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})
	err := kyc.Update(func(c *bulkhead.Config) {
		c.Limit, c.Timeout = 30, 5*time.Second
	})
	fmt.Println(kyc.Name(), kyc.Config().Limit, kyc.Config().Timeout, err)
	// Output: kyc 30 5s <nil>
}
