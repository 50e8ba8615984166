package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/bulkheadtest"
)

func TestAFailedOrderIsUndone(t *testing.T) {
	for _, tc := range []struct {
		name    string
		arrange func(*testing.T, *shop)
		code    int
		trail   string
	}{
		{
			"stock is full", func(t *testing.T, s *shop) { bulkheadtest.Saturate(t, s.stock.Bulkhead) },
			http.StatusServiceUnavailable, "payment/charge payment/refund",
		},
		{
			"shipping is full", func(t *testing.T, s *shop) { bulkheadtest.Saturate(t, s.shipping.Bulkhead) },
			http.StatusServiceUnavailable, "payment/charge stock/reserve stock/release payment/refund",
		},
		{
			"out of stock", func(_ *testing.T, s *shop) { s.answer("stock", http.StatusUnprocessableEntity, 0) },
			http.StatusUnprocessableEntity, "payment/charge stock/reserve payment/refund",
		},
		{
			"the charge times out", func(_ *testing.T, s *shop) {
				s.answer("payment", http.StatusOK, time.Minute)
				time.AfterFunc(time.Second, func() { s.answer("payment", http.StatusOK, 0) })
			},
			http.StatusBadGateway, "payment/charge payment/refund",
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				tc.arrange(t, s)
				assert.Equal(t, tc.code, s.order().Code)
				assert.Equal(t, checked+" "+tc.trail, s.trail())
				assert.Empty(t, s.reviewed)
			})
		})
	}
}

func TestARefundThatCannotBeMadeGoesToReviewAndIsNoInvitationToRetry(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		bulkheadtest.Saturate(t, s.shipping.Bulkhead)
		s.fakes["stock"].Handle(func(http.ResponseWriter, *http.Request) { s.payment.ForceCircuitOpen() })
		assert.Equal(t, http.StatusBadGateway, s.order().Code)
		if assert.Len(t, s.reviewed, 1) {
			assert.ErrorContains(t, s.reviewed[0], "/refund failed")
		}
	})
}

// Shipping can take 10 orders a second of the 80. The refunds for the rest fill
// the payment bulkhead too, and every third customer hangs up during the charge.
func TestEveryChargedOrderThatFailsIsRefundedUnderOverload(t *testing.T) {
	const rate, orders = 80, 1600
	inShop(t, func(t *testing.T, s *shop) {
		s.answer("payment", http.StatusOK, 200*time.Millisecond)
		s.answer("stock", http.StatusOK, 50*time.Millisecond)
		s.answer("shipping", http.StatusOK, time.Second)

		var customers sync.WaitGroup
		errs, arrivals := make([]error, orders), rand.New(rand.NewPCG(1, 2))
		patience := func(i int) time.Duration {
			return []time.Duration{100 * time.Millisecond, time.Minute, time.Minute}[i%3]
		}
		for i := range orders {
			customers.Go(func() {
				ctx, hangUp := context.WithCancel(t.Context())
				defer time.AfterFunc(patience(i), hangUp).Stop()
				_, errs[i] = s.checkout(ctx, order{ID: strconv.Itoa(i)})
			})
			time.Sleep(time.Duration(arrivals.ExpFloat64() * float64(time.Second) / rate))
		}
		customers.Wait()

		var shipped, refunds, refundsAfterHangUp int
		for i, err := range errs {
			called := func(call string) bool { return slices.Contains(s.calls[strconv.Itoa(i)], call) }
			assert.Equal(t, err == nil, called("shipping/ship"), "order %d: %v", i, err)
			assert.Equal(t, err != nil && called("payment/charge"), called("payment/refund"), "order %d: %v", i, err)
			assert.Equal(t, err != nil && called("stock/reserve"), called("stock/release"), "order %d: %v", i, err)
			switch {
			case err == nil:
				shipped++
			case called("payment/refund") && patience(i) < time.Second:
				refundsAfterHangUp++
				fallthrough
			case called("payment/refund"):
				refunds++
			}
		}
		payment := s.payment.Stats()
		t.Logf("%d shipped, %d refunded (%d after a hang-up, %d after waiting), %d turned away uncharged",
			shipped, refunds, refundsAfterHangUp, payment.Wait.Count, payment.Rejected)
		assert.Greater(t, refunds, orders/4)
		assert.Greater(t, refundsAfterHangUp, orders/20)
		assert.Positive(t, payment.Rejected, "refunds had to compete for slots")
		assert.LessOrEqual(t, s.fakes["payment"].Stats().Peak, payment.Limit)
		assert.Empty(t, s.reviewed)
	})
}
