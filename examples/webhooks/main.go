// Webhooks sends events to subscribers of which many hang: first through one
// shared pool, and then through one that keeps hosts apart.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead"
)

const (
	healthyCount, hungCount = 20, 15
	eventsPerSecond         = 200
	timeout                 = 2 * time.Second
	warmUp, measured        = 2 * timeout, 3 * timeout // calls that hang already are never cut short
)

func answer(http.ResponseWriter, *http.Request) { time.Sleep(50 * time.Millisecond) }

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // only then does a server notice that the client has left
	<-r.Context().Done()
}

func main() {
	serve := func(n int, h http.HandlerFunc) (urls []string) {
		for range n {
			urls = append(urls, httptest.NewServer(h).URL) // on loopback, until the program ends
		}
		return urls
	}
	if err := compare(context.Background(), os.Stdout, serve(healthyCount, answer), serve(hungCount, hang), nil); err != nil {
		log.Fatal(err)
	}
}

// compare prints how well the healthy subscribers are served, without and with keys.
func compare(ctx context.Context, out io.Writer, healthy, hung []string, opts *bulkhead.ClientOptions) error {
	fair := settings(timeout, slog.New(slog.DiscardHandler))
	shared := fair
	shared.PerKey, shared.Breaker = 0, nil

	fmt.Fprintf(out, "%d subscribers answer and %d hang. Those that answer get:\n", len(healthy), len(hung))
	for _, run := range []struct {
		name string
		cfg  bulkhead.Config
	}{{"one shared pool", shared}, {"PerKey and Breaker", fair}} {
		delivered, err := measure(ctx, run.cfg, opts, healthy, hung)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%4.0f%% of their events with %s\n", 100*delivered, run.name)
	}
	return nil
}

// measure sends events to random subscribers, and returns the part of the healthy ones' that arrived.
func measure(ctx context.Context, cfg bulkhead.Config, opts *bulkhead.ClientOptions, healthy, hung []string) (float64, error) {
	var counting atomic.Bool
	var delivered, lost atomic.Int64
	s := newSender(cfg, opts, func(url string, err error) {
		switch {
		case !counting.Load() || !slices.Contains(healthy, url):
		case err == nil:
			delivered.Add(1)
		default:
			lost.Add(1)
		}
	})
	all, random := slices.Concat(healthy, hung), rand.New(rand.NewPCG(1, 1))
	tick := time.NewTicker(time.Second / eventsPerSecond)
	for begun := time.Now(); time.Since(begun) < warmUp+measured; <-tick.C {
		counting.Store(time.Since(begun) >= warmUp)
		s.send(ctx, all[random.IntN(len(all))], []byte(`{"type": "order.paid"}`))
	}
	tick.Stop()
	err := s.close(ctx)
	return float64(delivered.Load()) / float64(delivered.Load()+lost.Load()), err
}
