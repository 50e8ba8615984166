package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/contrib/bulkheadconfig"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

func TestItRunsWithNoSetUpAndStopsWhenTold(t *testing.T) {
	addr, done := testenv.FreeAddr(t), make(chan error, 1)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { done <- run(ctx, addr, "bulkheads.yaml", "", silent) }()
	testenv.AwaitListener(t, addr)

	resp, err := http.Post("http://"+addr+"/orders", "application/json", strings.NewReader(anOrder))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, http.StatusCreated, resp.StatusCode)

	resp, err = http.Get("http://" + addr + "/debug/bulkheads?format=json")
	require.NoError(t, err)
	var report struct{ Bulkheads []struct{ Name string } }
	require.NoError(t, json.NewDecoder(resp.Body).Decode(&report))
	require.NoError(t, resp.Body.Close())
	assert.Len(t, report.Bulkheads, len(dependencies))

	stop()
	assert.NoError(t, <-done)
}

func TestItDoesNotStartOnBadSettings(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bulkheads.yaml")
	require.NoError(t, os.WriteFile(path, []byte("all: {timeout: 30}"), 0o644))
	assert.ErrorContains(t, run(t.Context(), "127.0.0.1:0", path, "", silent), "line 1: timeout")
}

func TestEditingTheSettingsChangesTheRunningService(t *testing.T) {
	shipped, err := os.ReadFile("bulkheads.yaml")
	require.NoError(t, err)
	inShop(t, func(t *testing.T, s *shop) {
		path := filepath.Join(t.TempDir(), "bulkheads.yaml")
		require.NoError(t, os.WriteFile(path, shipped, 0o644))
		require.NoError(t, bulkheadconfig.Watch(t.Context(), s.bulkheads, path))
		edited := strings.Replace(string(shipped), "disabled: false", "disabled: true", 1)
		require.NoError(t, os.WriteFile(path, []byte(edited), 0o644))
		time.Sleep(5 * time.Second)

		assert.Equal(t, http.StatusCreated, s.order().Code)
		assert.Contains(t, s.trail(), "shipping/ship")
		assert.NotContains(t, s.trail(), "email")
	})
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
