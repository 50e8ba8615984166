package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/bulkhead/bulkhead"
)

// api is an HTTP dependency behind its bulkhead.
type api struct {
	*bulkhead.Bulkhead
	client *http.Client
	url    string
}

// A locator says how to reach the named dependency.
type locator func(name string) (url string, opts *bulkhead.ClientOptions)

// errRefused is a healthy dependency's no, such as a declined card.
var errRefused = errors.New("order refused")

func (a api) post(ctx context.Context, path string, o order) error {
	body, err := json.Marshal(o)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := a.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 4096) // so that the connection can be used again
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusUnprocessableEntity:
		return fmt.Errorf("POST %s: %w", req.URL, errRefused)
	default:
		return fmt.Errorf("POST %s: %s", req.URL, resp.Status)
	}
}

// check returns a call that asks whether o may go ahead.
func (a api) check(o order) func(context.Context) (status, error) {
	return func(ctx context.Context) (status, error) { return passed, a.post(ctx, "/check", o) }
}
