package bulkhead

import (
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// From outside, this would show only as a slowly growing heap.
func TestHTTPRedirectThatIsNotFollowedIsForgotten(t *testing.T) {
	var c chains
	remembered := func() (n int) {
		for range c.deadlines.Range {
			n++
		}
		return n
	}
	resp := &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {"/"}}}
	c.remember(resp, clock.Now())
	assert.Equal(t, 1, remembered())
	runtime.KeepAlive(resp)
	assert.Eventually(t, func() bool { runtime.GC(); return remembered() == 0 }, 10*time.Second, time.Millisecond)
}
