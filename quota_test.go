package bulkhead_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func quotaOn(t *testing.T, cfg bulkhead.Config, slots int) (*bulkhead.Bulkhead, *bulkhead.Quota) {
	t.Helper()
	b := newBulkhead(t, cfg)
	q, err := b.NewQuota(slots)
	require.NoError(t, err)
	return b, q
}

// quotaRoom counts the calls that a fail-fast bulkhead admits now. Unlike Stats,
// it shows what admission itself sees.
func quotaRoom(b *bulkhead.Bulkhead) int {
	var permits []*bulkhead.Permit
	for {
		p, err := b.Acquire(context.Background())
		if err != nil {
			release(permits)
			return len(permits)
		}
		permits = append(permits, p)
	}
}

func TestLowerOfQuotaAndLimitIsInForce(t *testing.T) {
	b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 3)
	assert.Equal(t, 3, quotaRoom(b))
	require.NoError(t, b.SetLimit(8))
	assert.Equal(t, 3, quotaRoom(b))
	q.Set(20, time.Now().Add(time.Hour), 0)
	assert.Equal(t, 8, quotaRoom(b))
	q.Set(-1, time.Now().Add(time.Hour), 0)
	assert.Zero(t, quotaRoom(b))
	assert.Equal(t, 8, b.Stats().ConfiguredLimit)
}

func TestQuotaLapsesWithoutItsOwner(t *testing.T) {
	for name, tt := range map[string]struct{ after, want int }{"to nothing": {0, 0}, "to a floor": {2, 2}, "negative": {-1, 0}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 0)
				q.Set(4, time.Now().Add(time.Second), tt.after)
				time.Sleep(time.Second - 1)
				assert.Equal(t, 4, quotaRoom(b))
				time.Sleep(time.Nanosecond)
				assert.Equal(t, tt.want, quotaRoom(b))
				q.Set(3, time.Now().Add(time.Second), tt.after)
				assert.Equal(t, 3, quotaRoom(b))
			})
		})
	}
}

func TestQuotaOfZeroLetsCallsWaitForItToRise(t *testing.T) {
	for name, tt := range map[string]struct {
		lasts time.Duration
		want  error
	}{"in time": {time.Second, nil}, "lapsed already": {0, bulkhead.ErrRejected}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, q := quotaOn(t, bulkhead.Config{MaxWait: time.Second}, 0)
				go func() {
					<-q.Demand()
					q.Set(1, time.Now().Add(tt.lasts), 0)
				}()
				assert.ErrorIs(t, b.Do(t.Context(), succeed), tt.want)
			})
		})
	}
}

func TestLapsedQuotaPassesNoSlotToAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, q := quotaOn(t, bulkhead.Config{MaxWait: 3 * time.Second}, 0)
		q.Set(1, time.Now().Add(time.Second), 0)
		held := hold(t, b, 1)
		time.AfterFunc(2*time.Second, func() { release(held) })
		assert.Equal(t, bulkhead.ReasonWaitTimeout, rejection(t, b.Do(t.Context(), succeed)).Reason)
	})
}

func TestLowerQuotaLetsRunningCallsFinish(t *testing.T) {
	b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 3)
	held := hold(t, b, 3)
	q.Set(2, time.Now().Add(time.Hour), 0)
	assert.Equal(t, 3, b.Stats().InFlight)
	require.NoError(t, held[0].Context().Err())
	release(held[:1])
	assert.Zero(t, quotaRoom(b))
	release(held[:2])
	assert.Equal(t, 1, quotaRoom(b))
}

func TestQuotaDemandHoldsOneSignalForAnyNumberOfCalls(t *testing.T) {
	b, q := quotaOn(t, bulkhead.Config{Limit: 5}, 2)
	hold(t, b, 1)
	assert.Empty(t, q.Demand())
	hold(t, b, 1)
	for range 3 {
		rejection(t, b.Do(t.Context(), succeed))
	}
	assert.Len(t, q.Demand(), 1)
}

func TestBulkheadHasOneQuotaAtATime(t *testing.T) {
	b, first := quotaOn(t, bulkhead.Config{Limit: 5}, 1)
	_, err := b.NewQuota(2)
	require.EqualError(t, err, "bulkhead dep: already under a quota")
	assert.Equal(t, 1, quotaRoom(b))

	first.Remove()
	assert.Equal(t, 5, quotaRoom(b))
	_, err = b.NewQuota(2)
	require.NoError(t, err)
	first.Set(4, time.Now().Add(time.Hour), 4)
	first.Remove()
	assert.Equal(t, 2, quotaRoom(b), "a removed quota must not touch its successor")
}

func ExampleQuota() {
	b := bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: time.Second})
	quota, err := b.NewQuota(0)
	if err != nil {
		panic(err)
	}
	quota.Set(4, time.Now().Add(time.Minute), 1) // 4 slots for a minute, then 1
	fmt.Println(b.Stats().Limit)
	quota.Remove()
	fmt.Println(b.Stats().Limit)
	// Output:
	// 4
	// 10
}
