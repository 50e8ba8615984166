package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestItRunsWithNoSetUpAndStopsWhenTold(t *testing.T) {
	addr, done := testenv.FreeAddr(t), make(chan error, 1)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { done <- run(ctx, addr, "", silent) }()
	testenv.AwaitListener(t, addr)

	resp, err := http.Post("http://"+addr+"/orders", "application/json", strings.NewReader(anOrder))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, http.StatusCreated, resp.StatusCode)

	stop()
	assert.NoError(t, <-done)
}

func TestShutdownLetsARunningOrderFinish(t *testing.T) {
	backend := bulkheadtest.NewServer(t, bulkheadtest.HTTP1)
	s, err := newService(func(string) (string, *bulkhead.ClientOptions) { return backend.URL, nil }, nil, silent)
	require.NoError(t, err)
	front := httptest.NewServer(s.handler())
	defer front.Close()

	// The first call of the order is held until shutdown has begun.
	front.Config.RegisterOnShutdown(backend.Hang())
	var customer errgroup.Group
	customer.Go(func() error {
		resp, err := front.Client().Post(front.URL+"/orders", "application/json", strings.NewReader(anOrder))
		if err != nil {
			return err
		}
		assert.Equal(t, http.StatusCreated, resp.StatusCode)
		return resp.Body.Close()
	})
	backend.AwaitInFlight(1)
	require.NoError(t, s.shutdown(t.Context(), front.Config))
	assert.Equal(t, len(dependencies), backend.Stats().Requests)
	assert.NoError(t, customer.Wait())
}
