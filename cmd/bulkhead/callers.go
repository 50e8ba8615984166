package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead/bulkhead"
)

// A caller makes one call to a dependency.
type caller func(context.Context) error

const sharedPoolSize = 100

// sharedPool is the usual way: calls to every dependency wait for the same
// workers. Each has the timeout that its bulkhead would give it.
func sharedPool() func(*dependency) caller {
	workers := semaphore.NewWeighted(sharedPoolSize)
	return func(d *dependency) caller {
		client := &http.Client{Transport: d.route(&http.Transport{MaxIdleConnsPerHost: sharedPoolSize})}
		return func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, d.timeout)
			defer cancel()
			if err := workers.Acquire(ctx, 1); err != nil {
				return err
			}
			defer workers.Release(1)
			return get(ctx, client, d.url)
		}
	}
}

// bulkheads gives each dependency slots and connections of its own.
type bulkheads []*bulkhead.Bulkhead

func (all *bulkheads) connect(d *dependency) caller {
	b := bulkhead.MustNew(bulkhead.Config{
		Name:    d.name,
		Limit:   d.limit,
		Timeout: d.timeout,
		Logger:  slog.New(slog.DiscardHandler), // the demo reports rejections itself
	})
	*all = append(*all, b)
	client := bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: d.route})
	return func(ctx context.Context) error { return get(ctx, client, d.url) }
}

func get(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusNoContent {
		return fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	return nil
}
