package main

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/bulkheadtest"
)

const (
	checked   = "merchants/check kyc/check"
	fulfilled = "payment/charge stock/reserve shipping/ship"
)

func TestAnOrderGoesThroughEveryDependency(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		w := s.order()
		assert.Equal(t, http.StatusCreated, w.Code)
		assert.Contains(t, w.Body.String(), `"merchant":"passed","kyc":"passed"`)
		assert.Equal(t, checked+" "+fulfilled+" email/send", s.trail())
		assert.Empty(t, s.reviewed)
	})
}

func TestAMalformedOrderCallsNothing(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		for _, body := range []string{"", "{", "null", `{"customer": "c-1"}`, strings.Repeat(" ", 5000) + anOrder} {
			assert.Equal(t, http.StatusBadRequest, s.post(t.Context(), body).Code)
		}
		assert.Empty(t, s.trail())
	})
}

func TestUnavailablePaymentIsA503(t *testing.T) {
	for name, block := range map[string]func(*testing.T, *shop){
		"full":         func(t *testing.T, s *shop) { bulkheadtest.Saturate(t, s.payment.Bulkhead) },
		"circuit open": func(t *testing.T, s *shop) { bulkheadtest.Trip(t, s.payment.Bulkhead) },
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				block(t, s)
				w := s.order()
				assert.Equal(t, http.StatusServiceUnavailable, w.Code)
				assert.NotEmpty(t, w.Header().Get("Retry-After"))
				assert.NotContains(t, w.Body.String(), "payment")
				assert.Equal(t, checked, s.trail())
			})
		})
	}
}

func TestFailingPaymentOpensTheCircuitUntilItRecovers(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.fakes["payment"].Fail(http.StatusInternalServerError)
		for range 5 { // a charge and a refund each
			require.Equal(t, http.StatusBadGateway, s.order().Code)
		}
		s.fakes["payment"].Recover()
		w := s.order()
		assert.Equal(t, http.StatusServiceUnavailable, w.Code)
		assert.Equal(t, "5", w.Header().Get("Retry-After"))
		time.Sleep(5 * time.Second)
		assert.Equal(t, http.StatusCreated, s.order().Code)
	})
}

func TestFullKYCLeavesTheCheckPending(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		bulkheadtest.Saturate(t, s.kyc.Bulkhead)
		w := s.order()
		assert.Equal(t, http.StatusAccepted, w.Code)
		assert.Contains(t, w.Body.String(), `"kyc":"pending"`)
		assert.Equal(t, []error{errKYCPending}, s.reviewed)
	})
}

func TestANoIsNeverReplacedByAFallback(t *testing.T) {
	for name, trail := range map[string]string{"merchants": "merchants/check", "kyc": checked, "payment": checked + " payment/charge"} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				s.answer(name, http.StatusUnprocessableEntity, 0)
				assert.Equal(t, http.StatusUnprocessableEntity, s.order().Code)
				assert.Equal(t, trail, s.trail())
			})
		})
	}
}

func TestFullEmailIsSkipped(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		bulkheadtest.Saturate(t, s.email.Bulkhead)
		assert.Equal(t, http.StatusCreated, s.order().Code)
		assert.EqualValues(t, 1, s.email.Stats().Skipped)
	})
}

func TestHungEmailDoesNotFailTheOrder(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.fakes["email"].Hang()
		assert.Equal(t, http.StatusCreated, s.order().Code)
		assert.EqualValues(t, 1, s.email.Stats().TimedOut)
	})
}

func TestAProvisionalOrderIsValidatedLater(t *testing.T) {
	for _, tc := range []struct{ answer, checks, reviews int }{
		{http.StatusOK, 1, 0},
		{http.StatusUnprocessableEntity, 1, 1},
		{http.StatusInternalServerError, 5, 1},
	} {
		t.Run(http.StatusText(tc.answer), func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				s.answer("merchants", tc.answer, 0)
				free := bulkheadtest.Saturate(t, s.merchants.Bulkhead)
				w := s.order()
				assert.Equal(t, http.StatusAccepted, w.Code)
				assert.Contains(t, w.Body.String(), `"merchant":"pending"`)

				free()
				require.NoError(t, s.stop())
				assert.Equal(t, "kyc/check "+fulfilled+" email/send"+strings.Repeat(" merchants/check", tc.checks), s.trail())
				assert.Len(t, s.reviewed, tc.reviews)
			})
		})
	}
}

func TestAProvisionalOrderIsReviewedAfterAnHourOfOutage(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.answer("merchants", http.StatusInternalServerError, 0)
		free := bulkheadtest.Saturate(t, s.merchants.Bulkhead)
		assert.Equal(t, http.StatusAccepted, s.order().Code)
		free()
		time.Sleep(59 * time.Minute)
		assert.Equal(t, 1, s.unvalidated.Len())
		time.Sleep(2 * time.Minute)
		require.NoError(t, s.stop())
		assert.Len(t, s.reviewed, 1)
	})
}

func TestNoOrderIsAcceptedThatCannotBeValidatedLater(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		bulkheadtest.Saturate(t, s.merchants.Bulkhead)
		for range backlogSize {
			require.NoError(t, s.unvalidated.Add(t.Context(), order{}))
		}
		assert.Equal(t, http.StatusServiceUnavailable, s.order().Code)
		assert.Empty(t, s.trail())

		require.ErrorIs(t, s.stop(), context.DeadlineExceeded)
		assert.Len(t, s.reviewed, backlogSize, "shutdown hands over what it had no time for")
	})
}
