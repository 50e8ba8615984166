package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/dashboard"
)

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Merchant string `json:"merchant"`
}

func (s *service) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", s.placeOrder)
	mux.Handle("/debug/bulkheads", dashboard.HandlerFor(s.bulkheads)) // a real service keeps this private, like pprof
	return mux
}

func (s *service) placeOrder(w http.ResponseWriter, r *http.Request) {
	var o order
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&o); err != nil || o.Customer == "" || o.Merchant == "" {
		http.Error(w, `want a JSON object of up to 4 KiB, with "customer" and "merchant"`, http.StatusBadRequest)
		return
	}
	o.ID = rand.Text()

	receipt, err := s.checkout(r.Context(), o)
	switch {
	case bulkhead.WriteUnavailable(w, err):
	case errors.Is(err, errRefused):
		http.Error(w, "order refused", http.StatusUnprocessableEntity)
	case err != nil:
		s.log.ErrorContext(r.Context(), "order failed", "order", o.ID, "error", err)
		http.Error(w, "order "+o.ID+" failed", http.StatusBadGateway)
	default:
		code := http.StatusCreated
		if receipt.Merchant == pending || receipt.KYC == pending {
			code = http.StatusAccepted
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(receipt) // fails only if the customer has gone
	}
}
