package bulkhead

import (
	"errors"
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
// deadline is kept beside it until the next hop takes it, or it is collected.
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

// take gives a deadline out once. A later request copied from a hop still points
// at the same response, and would otherwise have timed out before it began.
func (c *chains) take(previous *http.Response) clock.Time {
	if deadline, ok := c.deadlines.LoadAndDelete(weak.Make(previous)); ok {
		return deadline.(clock.Time)
	}
	return clock.Never
}

// brokenChain is the error of a hop that was not admitted. The first request
// ran, and may have had its effect, so this must not pass for a rejection.
func (t *transport) brokenChain(err error, deadline clock.Time) error {
	rejection, ok := errors.AsType[*RejectedError](err)
	switch {
	case !ok:
		return err
	case clock.Now() >= deadline:
		return t.b.settings.Load().errTimeout
	default:
		return errors.New("request sent, but its redirect was not followed: " + rejection.Error())
	}
}
