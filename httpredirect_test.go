package bulkhead_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// countDown makes /n take a second and redirect to /n-1, until /0 answers with last.
func (d httpDep) countDown(last int) {
	d.Handle(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(time.Second):
		case <-r.Context().Done():
		}
		if n, _ := strconv.Atoi(r.URL.Path[1:]); n > 0 {
			http.Redirect(w, r, fmt.Sprint("/", n-1), http.StatusSeeOther)
			return
		}
		http.Error(w, "last", last)
	})
}

func TestHTTPRedirectChainHasOneDeadlineAndNeedsOneSlot(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{Timeout: 3500 * time.Millisecond})
		client := d.Client(b)
		d.countDown(http.StatusOK)
		assert.Equal(t, "200 last", httpText(client.Get(d.URL+"/2")))

		start := time.Now()
		err := httpError(client.Get(d.URL + "/5"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "bulkhead dep: timed out")
		assert.Equal(t, 3500*time.Millisecond, time.Since(start))
		assert.Equal(t, httpTally{Succeeded: 6, Failed: 1, TimedOut: 1}, httpTallyOf(b))
	})
}

func TestHTTPRedirectChainBorrowsTheSlotOfTheCallAroundIt(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		b := newBulkhead(t, bulkhead.Config{})
		d.countDown(http.StatusOK)
		assert.NoError(t, b.Do(t.Context(), func(ctx context.Context) error {
			return httpError(d.Client(b).Do(httpRequest(ctx, t, http.MethodGet, d.URL+"/3", nil)))
		}))
		assert.Equal(t, httpTally{Succeeded: 1}, httpTallyOf(b))
	})
}

// Paging code often builds the next request from resp.Request, which after a
// redirect still looks like a hop.
func TestHTTPRequestReusedAfterARedirectGetsANewDeadline(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		client := d.Client(newBulkhead(t, bulkhead.Config{}))
		d.countDown(http.StatusOK)
		resp, err := client.Get(d.URL + "/1")
		require.Equal(t, "200 last", httpText(resp, err))
		time.Sleep(time.Hour)
		assert.Equal(t, "200 last", httpText(client.Do(resp.Request.Clone(t.Context()))))
	})
}

func TestHTTPHopIsUrgentAndNeverARejectionOrAFallback(t *testing.T) {
	for name, tc := range map[string]struct {
		between func(*testing.T, *bulkhead.Bulkhead)
		status  int
		want    string
		took    time.Duration
	}{
		"full for a while": {status: 200, want: "^200 last", took: 5 * time.Second,
			between: func(t *testing.T, b *bulkhead.Bulkhead) { time.AfterFunc(3*time.Second, bulkheadtest.Saturate(t, b)) }},
		"full for good": {want: "^error: .*bulkhead dep: timed out after 1m0s", took: time.Minute,
			between: func(t *testing.T, b *bulkhead.Bulkhead) { bulkheadtest.Saturate(t, b) }},
		"circuit forced open": {want: "^error: .*request sent, but its redirect was not followed: bulkhead dep: circuit open", took: time.Second,
			between: func(t *testing.T, b *bulkhead.Bulkhead) { bulkheadtest.Trip(t, b) }},
		"failing response": {status: 502, want: "^502 last", took: 2 * time.Second,
			between: func(*testing.T, *bulkhead.Bulkhead) {}},
	} {
		t.Run(name, func(t *testing.T) {
			httpInMemory(t, func(t *testing.T, d httpDep) {
				b, start := newBulkhead(t, bulkhead.Config{FallbackOn: httpAnyError}), time.Now()
				d.countDown(tc.status)
				client := d.clientWith(b, bulkhead.ClientOptions{Fallback: httpCached})
				client.CheckRedirect = func(req *http.Request, _ []*http.Request) error {
					req.Response.Body.Close()
					tc.between(t, b)
					return nil
				}
				resp, err := client.Post(d.URL+"/1", "text/plain", nil)
				assert.NotErrorIs(t, err, bulkhead.ErrRejected)
				assert.Regexp(t, tc.want, httpText(resp, err))
				assert.Equal(t, tc.took, time.Since(start))
				assert.Zero(t, b.Stats().Fallbacks)
			})
		})
	}
}

func TestHTTPHopWhoseCallerHasGoneReturnsTheContextsError(t *testing.T) {
	httpInMemory(t, func(t *testing.T, d httpDep) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		d.countDown(http.StatusOK)
		client := d.Client(newBulkhead(t, bulkhead.Config{}))
		client.CheckRedirect = func(*http.Request, []*http.Request) error { cancel(); return nil }
		assert.ErrorIs(t, httpError(client.Do(httpRequest(ctx, t, http.MethodGet, d.URL+"/1", nil))), context.Canceled)
	})
}
