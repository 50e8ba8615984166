package soak_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// Connections live for minutes, so this part runs in virtual time: a quarter of an
// hour at the usual size, and twelve hours at a million calls.
func TestConnectionsRetireUnderLoadAndCutNoCall(t *testing.T) {
	const streams = 4
	span := time.Duration(size(t)) * 45 * time.Millisecond
	for _, protocol := range []bulkheadtest.Protocol{bulkheadtest.HTTP1, bulkheadtest.HTTP2} {
		t.Run(protocol.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := bulkheadtest.NewMemoryServer(t, protocol)
				server.Stream(3, time.Second)
				r := newReferee(bulkhead.Config{Timeout: time.Minute, IdleTimeout: 5 * time.Second, MaxWait: time.Minute, MaxQueue: streams})
				client := server.Client(r.b)
				download := func(ctx context.Context) error {
					defer r.enter(ctx, t, uint64(span/time.Minute)*20)()
					req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
					if err != nil {
						return err
					}
					resp, err := client.Do(req)
					if err != nil {
						return err
					}
					defer resp.Body.Close()
					_, err = io.Copy(io.Discard, resp.Body)
					return err
				}
				var wg sync.WaitGroup
				for caller := range uint64(streams) {
					rng := rand.New(rand.NewPCG(4, caller))
					wg.Go(func() {
						for end := time.Now().Add(span); time.Now().Before(end) && !t.Failed(); time.Sleep(time.Duration(1 + rng.Int64N(1e8))) {
							assert.NoError(t, r.attempt(t.Context(), func(ctx context.Context) error { return r.b.Do(ctx, download) }))
						}
					})
				}
				wg.Wait()
				r.verify(t)
				// One connection on HTTP/2 and one for each stream on HTTP/1.1, each for five minutes at most.
				atOnce := map[bulkheadtest.Protocol]int{bulkheadtest.HTTP1: streams, bulkheadtest.HTTP2: 1}[protocol]
				assert.GreaterOrEqual(t, server.Stats().Connections, atOnce*int(span/(5*time.Minute)))
				assert.Less(t, server.Stats().Connections, streams*int(span/time.Minute))
			})
		})
	}
}
