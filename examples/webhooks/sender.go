package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/bulkhead/bulkhead"
)

// maxAnswer is how much of a subscriber's answer is read, so that its connection can be used again.
const maxAnswer = 4 << 10

// settings is all that keeps subscribers apart. A request's key is its host.
func settings(timeout time.Duration, log *slog.Logger) bulkhead.Config {
	return bulkhead.Config{
		Name: "webhooks", Limit: 50, Timeout: timeout, Logger: log,
		PerKey:  bulkhead.MaxLimit,         // hosts share the slots fairly, and one alone may use them all
		Breaker: &bulkhead.BreakerConfig{}, // each host has its own circuit
	}
}

// sender posts events in the background.
type sender struct {
	pool   *bulkhead.Bulkhead
	client *http.Client
	// report hears once of every event: nil if it was delivered. A real sender
	// would store the others, and try them again later.
	report func(url string, err error)
}

func newSender(cfg bulkhead.Config, opts *bulkhead.ClientOptions, report func(url string, err error)) *sender {
	pool := bulkhead.MustNew(cfg)
	return &sender{pool: pool, client: bulkhead.NewClient(pool, opts), report: report}
}

// send returns at once. The request runs in the slot that Go took for it.
func (s *sender) send(ctx context.Context, url string, event []byte) {
	rejected := s.pool.Go(ctx, func(ctx context.Context) error {
		err := s.post(ctx, url, event)
		s.report(url, err)
		return err
	})
	if rejected != nil {
		s.report(url, rejected)
	}
}

func (s *sender) post(ctx context.Context, url string, event []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(event))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := s.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxAnswer) // the status alone says whether it was delivered
	if resp.StatusCode >= http.StatusMultipleChoices {
		return bulkhead.StatusError(resp.StatusCode)
	}
	return nil
}

// close waits for the events that are on their way.
func (s *sender) close(ctx context.Context) error {
	defer s.client.CloseIdleConnections()
	return s.pool.Shutdown(ctx)
}
