package httpx

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
	"github.com/bulkhead/bulkhead/internal/stream"
)

// minStall is the least silence for which a client is cut off. TCP wakes a writer
// only when much of its buffer has drained, which takes a while for a slow reader.
const minStall = time.Minute

// Client is the client of a request that is being served. It passes on the waits
// for it, and cuts it off if it stalls: no context ends a blocked Read or Write,
// so such a client would keep its handler, and the slot, for good.
type Client struct {
	stream.CallerSide
	waits stream.Timer // to which the client is the dependency

	mu  sync.Mutex
	w   http.ResponseWriter // nil once the connection is not ours to touch
	cut bool
}

// WatchClient cuts off the client of w if it sends or takes nothing for as long as
// timeout, and at least minStall. A negative timeout means never. Call Leave before the handler returns.
func WatchClient(w http.ResponseWriter, side stream.CallerSide, timeout time.Duration, now clock.Time) *Client {
	c := &Client{CallerSide: side, w: w}
	if timeout > 0 {
		c.waits.Start(now, max(timeout, minStall), c.cutOff)
	}
	return c
}

// Start begins a wait for the client.
func (c *Client) Start() {
	c.CallerSide.Start()
	c.waits.Begin(stream.Dependency, clock.Now())
}

// Stop ends a wait for the client.
func (c *Client) Stop() {
	c.waits.End(stream.Dependency, clock.Now())
	c.CallerSide.Stop()
}

// Leave ends the watch, and reports whether the client was cut off. Its response
// must then be aborted, because its connection cannot serve another request.
func (c *Client) Leave() (cut bool) {
	c.waits.Stop(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.w = nil
	return c.cut
}

func (c *Client) cutOff() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.w != nil {
		controller, past := http.NewResponseController(c.w), time.Now().Add(-time.Second)
		readErr, writeErr := controller.SetReadDeadline(past), controller.SetWriteDeadline(past)
		c.cut = !errors.Is(readErr, http.ErrNotSupported) || !errors.Is(writeErr, http.ErrNotSupported) // middleware may hide the connection
	}
}
