package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bulkhead/bulkhead/dashboard"
)

// KYC starts healthy, so that Advise learns its normal. Between spells it is
// healthy for over a minute, since that is how far back advice looks.
const (
	firstSpell  = 30 * time.Second
	spellLength = 30 * time.Second
	spellEvery  = 2 * time.Minute
)

func inSpell(at time.Duration) bool {
	return at >= firstSpell && (at-firstSpell)%spellEvery < spellLength
}

// serveDashboard shows the bulkheads under live traffic, in real time.
func (d *demo) serveDashboard(ctx context.Context, w io.Writer) error {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", d.port))
	if err != nil {
		return err
	}
	var all bulkheads
	s := startService(1, d.network, all.connect)
	defer s.stop()
	server := &http.Server{Handler: dashboard.Handler(all...), ReadHeaderTimeout: 5 * time.Second}
	fmt.Fprintf(w, "Dashboard: http://%s/\n", listener.Addr())
	fmt.Fprintf(w, "KYC is slow for %v in every %v, first after %v.\nThis ends after %v, or on Ctrl-C.\n\n", spellLength, spellEvery, firstSpell, d.length)

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return server.Serve(listener) })
	g.Go(func() error {
		defer server.Close() //nolint:errcheck // Serve reports how it ended
		return s.send(ctx, newProgress(w), d.length, inSpell)
	})
	if err := g.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
