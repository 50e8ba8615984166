package bulkhead

import (
	"net/http"
	"runtime"
	"sync"
	"weak"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// chains carries a deadline from one hop of a redirect to the next.
//
// The only link between two hops is the earlier response. Its Request must stay
// the caller's, and a transport in front of ours may replace its Body, so the
// deadline is kept beside it until it is collected.
type chains struct {
	deadlines sync.Map // weak.Pointer[http.Response] to clock.Time
}

func (c *chains) remember(resp *http.Response, deadline clock.Time) {
	if resp.StatusCode/100 != 3 || deadline == clock.Never || resp.Header.Get("Location") == "" {
		return
	}
	key := weak.Make(resp)
	c.deadlines.Store(key, deadline)
	runtime.AddCleanup(resp, func(key weak.Pointer[http.Response]) { c.deadlines.Delete(key) }, key)
}

func (c *chains) deadline(previous *http.Response) clock.Time {
	if deadline, ok := c.deadlines.Load(weak.Make(previous)); ok {
		return deadline.(clock.Time)
	}
	return clock.Never
}
