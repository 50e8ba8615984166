package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/bulkhead/bulkhead"
)

const backlogSize = 1000

// service takes orders. Each dependency has a bulkhead of its own.
type service struct {
	merchants, kyc, payment, stock, shipping, email api

	bulkheads   *bulkhead.Registry
	unvalidated *bulkhead.Backlog[order] // accepted before their merchant was checked
	review      func(o order, why error) // hands an order to a person
	log         *slog.Logger
}

func newService(locate locator, review func(order, error), log *slog.Logger) (*service, error) {
	registry := new(bulkhead.Registry)
	connect := func(cfg bulkhead.Config) api {
		cfg.Logger = log
		b := registry.MustNew(cfg)
		url, opts := locate(cfg.Name)
		return api{b, bulkhead.NewClient(b, opts), url}
	}
	s := &service{
		merchants: connect(bulkhead.Config{Name: "merchants", Limit: 10, Timeout: 2 * time.Second}),
		kyc:       connect(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second}),
		payment:   connect(bulkhead.Config{Name: "payment", Limit: 20, Timeout: 3 * time.Second, Critical: true, Breaker: &bulkhead.BreakerConfig{}}),
		stock:     connect(bulkhead.Config{Name: "stock", Limit: 20, Timeout: 2 * time.Second}),
		shipping:  connect(bulkhead.Config{Name: "shipping", Limit: 10, Timeout: 5 * time.Second}),
		email:     connect(bulkhead.Config{Name: "email", Limit: 30, Timeout: 2 * time.Second}),
		bulkheads: registry,
		review:    review,
		log:       log,
	}
	var err error
	s.unvalidated, err = bulkhead.NewBacklog(s.merchants.Bulkhead, bulkhead.BacklogConfig[order]{
		Size:     backlogSize,
		Handle:   s.validateLater,
		OnGiveUp: func(_ context.Context, o order, err error) { review(o, err) },
	})
	return s, err
}

// status is how far a check has come.
type status string

const (
	passed  status = "passed"
	pending status = "pending"
)

type receipt struct {
	Order    string `json:"order"`
	Merchant status `json:"merchant"`
	KYC      status `json:"kyc"`
}

var errKYCPending = errors.New("KYC was too busy to check the customer")

// checkout gives each full bulkhead an answer of its own.
func (s *service) checkout(ctx context.Context, o order) (r receipt, err error) {
	r.Order = o.ID

	// Accept the order provisionally, provided that it can be validated later.
	provisional := func(ctx context.Context, _ error) (status, error) { return pending, s.unvalidated.Add(ctx, o) }
	if r.Merchant, err = bulkhead.Call(ctx, s.merchants.Bulkhead, s.merchants.check(o), provisional); err != nil {
		return r, err
	}

	// Go on without an answer.
	if r.KYC, err = bulkhead.Call(ctx, s.kyc.Bulkhead, s.kyc.check(o), bulkhead.Value(pending)); err != nil {
		return r, err
	}

	// From here on money moves, so a customer who hangs up must not cut it short.
	// Each bulkhead's Timeout still bounds its calls.
	ctx = context.WithoutCancel(ctx)
	if err := s.fulfil(ctx, o); err != nil {
		return r, err
	}
	if r.KYC == pending {
		s.review(o, errKYCPending)
	}

	// Leave it out.
	if err := s.email.DoOrSkip(ctx, func(ctx context.Context) error { return s.email.post(ctx, "/send", o) }); err != nil {
		s.log.WarnContext(ctx, "no confirmation sent", "order", o.ID, "error", err)
	}
	return r, nil
}

// validateLater returns an error to be tried again, so not for a final no.
func (s *service) validateLater(ctx context.Context, o order) error {
	_, err := s.merchants.check(o)(ctx)
	if errors.Is(err, errRefused) {
		s.review(o, err)
		return nil
	}
	return err
}

// shutdown waits for the running orders, and then for the deferred work, which
// they may add to. What there is no time for goes to review.
func (s *service) shutdown(ctx context.Context, server *http.Server) error {
	serverErr := server.Shutdown(ctx)
	unfinished, err := s.unvalidated.Shutdown(ctx)
	for _, o := range unfinished {
		s.review(o, fmt.Errorf("merchant not validated before shutdown: %w", err))
	}
	return errors.Join(serverErr, err)
}
