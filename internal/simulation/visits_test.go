package simulation

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/testenv"
)

// visit is one call, drawn beforehand so that every bulkhead meets the same ones.
type visit struct {
	at, takes time.Duration
	deadline  time.Duration // zero means none
	key       string
	fails     bool
	tally     string // the name under which its success is counted; empty means that it is not
}

const scored = "scored"

// visits spreads the world's arrivals evenly over some keys.
func (w *world) visits(keys int) []visit {
	visits := make([]visit, len(w.arrivals))
	for i, at := range w.arrivals {
		visits[i] = visit{
			at: at, takes: w.latency(w.random), deadline: w.deadline,
			key: fmt.Sprint("host", w.random.IntN(keys)), fails: w.random.Float64() < w.errorShare,
		}
		if i >= w.firstScoredOne {
			visits[i].tally = scored
		}
	}
	return visits
}

func (w *world) config() bulkhead.Config {
	return bulkhead.Config{Limit: w.limit, Timeout: cmp.Or(w.timeout, bulkhead.NoTimeout), MaxWait: w.maxWait}
}

// mostAtOnce returns the most visits that would run at once with no limit.
func mostAtOnce(visits []visit) (most int) {
	var ends []time.Duration
	for _, v := range visits {
		ends = append(slices.DeleteFunc(ends, func(end time.Duration) bool { return end <= v.at }), v.at+v.takes)
		most = max(most, len(ends))
	}
	return most
}

// A sender is a way to make visits through a bulkhead.
type sender func(*bulkhead.Bulkhead) func(context.Context, visit) error

func (v visit) run(ctx context.Context) error {
	if err := testenv.Taking(v.takes)(ctx); err != nil || !v.fails {
		return err
	}
	return errBoom
}

// withKey gives each call its key.
func withKey(b *bulkhead.Bulkhead) func(context.Context, visit) error {
	return func(ctx context.Context, v visit) error { return b.Do(b.WithKey(ctx, v.key), v.run) }
}

// nestedRequest takes a slot without a key, and in it sends a request to the key as a host.
func nestedRequest(b *bulkhead.Bulkhead) func(context.Context, visit) error {
	client := bulkhead.NewClient(b, &bulkhead.ClientOptions{
		WrapTransport: func(*http.Transport) http.RoundTripper { return visitTransport{} },
	})
	return func(ctx context.Context, v visit) error {
		return b.Do(ctx, func(ctx context.Context) error {
			req := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "http", Host: v.key}}
			resp, err := client.Do(req.WithContext(context.WithValue(ctx, visitTransport{}, v)))
			if err != nil {
				return err
			}
			return resp.Body.Close()
		})
	}
}

// visitTransport stands in for the network, and runs the visit in the request's context.
type visitTransport struct{}

func (t visitTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	v, _ := req.Context().Value(t).(visit)
	if err := v.run(req.Context()); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// replay sends the visits through a new bulkhead, and counts the successes by tally.
func replay(t *testing.T, cfg bulkhead.Config, how sender, visits ...[]visit) map[string]float64 {
	all := slices.Concat(visits...)
	slices.SortStableFunc(all, func(a, b visit) int { return cmp.Compare(a.at, b.at) })
	succeeded := make([]atomic.Bool, len(all))
	synctest.Test(t, func(t *testing.T) {
		send, begun := how(newBulkhead(cfg)), time.Now()
		var calls sync.WaitGroup
		for i, v := range all {
			time.Sleep(max(v.at-time.Since(begun), 1)) // never two at one instant, so that their order is fixed
			calls.Go(func() {
				ctx := t.Context()
				if v.deadline > 0 {
					var cancel func()
					ctx, cancel = context.WithTimeout(ctx, v.deadline)
					defer cancel()
				}
				succeeded[i].Store(send(ctx, v) == nil)
			})
		}
		calls.Wait()
	})
	served := map[string]float64{}
	for i, v := range all {
		if succeeded[i].Load() {
			served[v.tally]++
		}
	}
	return served
}
