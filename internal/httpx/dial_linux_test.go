package httpx_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/bulkheadtest"
	"github.com/bulkhead/bulkhead/internal/httpx"
)

// fullListener returns a loopback address whose backlog is full, so that Linux
// leaves further dials unanswered.
func fullListener(t *testing.T) string {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, syscall.Close(fd)) })
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, syscall.Listen(fd, 0))
	bound, err := syscall.Getsockname(fd)
	require.NoError(t, err)
	addr := fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
	filler, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, filler.Close()) })
	return addr
}

func TestHungDialOutlivesItsRequestButDoesNotBlockRecovery(t *testing.T) {
	for _, p := range protocols {
		server, hung := bulkheadtest.NewServer(t, p), fullListener(t)
		var moved atomic.Bool
		dialing, ended := make(chan struct{}), make(chan error, 1)
		c := newClient(httpx.Shape{Size: 1}, func(own *http.Transport) http.RoundTripper {
			dial := own.DialContext
			own.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				if moved.Swap(true) {
					return dial(ctx, network, addr)
				}
				close(dialing)
				conn, err := dial(ctx, network, hung)
				ended <- err
				return conn, err
			}
			return server.WrapTransport(own)
		})
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-dialing; cancel() }()
		_, err := c.do(request(http.MethodGet, server.URL, nil).WithContext(ctx), false)
		require.ErrorIs(t, err, context.Canceled)
		require.Empty(t, ended)

		c.ahead.Store(int64(10 * time.Second))
		c.timeout = time.Millisecond
		require.ErrorIs(t, c.get(server.URL), context.DeadlineExceeded, "the dial has the only place")
		c.timeout = 0
		require.NoError(t, c.get(server.URL))
		assert.ErrorIs(t, <-ended, context.Canceled, "and not the dialer's own 30 s")
		c.pool.CloseIdle()
	}
}
