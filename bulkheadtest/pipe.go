package bulkheadtest

import (
	"context"
	"net"
	"net/http"
	"sync"
)

// pipeListener is a net.Listener whose connections are made by net.Pipe.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipeListener) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr has port 0, so that a client which does use a socket reaches nothing.
func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// pipeTransport cancels its requests when the server ends. An HTTP/1.1 body that
// was never closed would otherwise keep goroutines in the bubble, and synctest
// would panic where VerifyIdle has a better explanation.
type pipeTransport struct {
	own    *http.Transport
	server context.Context
}

func (p pipeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	unwatch := context.AfterFunc(p.server, cancel)
	context.AfterFunc(ctx, func() { unwatch() })
	return p.own.RoundTrip(req.WithContext(ctx))
}
