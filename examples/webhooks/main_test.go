package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// One server in memory stands in for every subscriber.
func TestHealthySubscribersGetTheirEventsOnlyWithKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := bulkheadtest.NewMemoryServer(t, bulkheadtest.HTTP1)
		server.Handle(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.Host, "hung") {
				hang(w, r)
			} else {
				answer(w, r)
			}
		})
		urls := func(kind string, n int) (urls []string) {
			for i := range n {
				urls = append(urls, fmt.Sprintf("http://%s%d.test", kind, i))
			}
			return urls
		}

		var out strings.Builder
		opts := &bulkhead.ClientOptions{WrapTransport: server.WrapTransport}
		require.NoError(t, compare(t.Context(), &out, urls("healthy", healthyCount), urls("hung", hungCount), opts))
		var shared, fair int
		_, err := fmt.Sscanf(out.String(), "20 subscribers answer and 15 hang. Those that answer get:\n"+
			"%d%% of their events with one shared pool\n%d%% of their events with PerKey and Breaker\n", &shared, &fair)
		require.NoError(t, err, out.String())
		t.Log(out.String())
		assert.Less(t, shared, 50)
		assert.GreaterOrEqual(t, fair, 99)
	})
}
