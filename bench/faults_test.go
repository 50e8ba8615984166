package bench

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These back the README's table. If one fails after an upgrade, the table is out of date.

func TestFailsafeLosesTheSlotOfAPanic(t *testing.T) {
	pool := fsbulkhead.New[int](1)
	assert.Panics(t, func() { _ = failsafe.With(pool).Run(func() error { panic("oops") }) })
	assert.False(t, pool.TryAcquirePermit())
}

func TestFailsafeDoesNotBoundStreamingResponses(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-r.Context().Done()
	}))
	defer server.Close()
	client := &http.Client{Transport: failsafehttp.NewRoundTripper(nil, fsbulkhead.New[*http.Response](5))}
	for range 50 {
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
	}
}

func TestFailsafeReadsARejectedUpload(t *testing.T) {
	pool, upload := fsbulkhead.New[*http.Response](1), strings.NewReader("upload")
	require.True(t, pool.TryAcquirePermit())
	client := &http.Client{Transport: failsafehttp.NewRoundTripper(stub{}, pool)}
	_, err := client.Post("http://127.0.0.1/", "text/plain", upload)
	require.ErrorIs(t, err, fsbulkhead.ErrFull)
	assert.Zero(t, upload.Len())
}

func TestFailsafeDoesNotBoundWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := fsbulkhead.NewBuilder[int](1).WithMaxWaitTime(time.Second).Build()
		require.True(t, pool.TryAcquirePermit())
		var callers sync.WaitGroup
		var returned atomic.Int64
		for range 2000 {
			callers.Go(func() {
				_ = failsafe.With(pool).Run(func() error { return nil })
				returned.Add(1)
			})
		}
		synctest.Wait()
		assert.Zero(t, returned.Load())
		callers.Wait()
	})
}
