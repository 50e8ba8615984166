package bulkheadredis_test

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// fault decides what becomes of some bytes between a replica and Redis. It
// returns what to pass on, or nil to close the connection.
type fault func(data []byte) []byte

// proxy is one replica's way to Redis.
type proxy struct {
	addr  string
	fault atomic.Pointer[fault]
}

func startProxy(t *testing.T, redisAddr string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	p := &proxy{addr: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", redisAddr)
			if err != nil {
				_ = client.Close()
				continue
			}
			go p.pipe(client, server)
			go p.pipe(server, client)
		}
	}()
	return p
}

func (p *proxy) pipe(from, to net.Conn) {
	defer func() { _ = to.Close() }()
	buf := make([]byte, 1<<16)
	for {
		n, err := from.Read(buf)
		data := buf[:n]
		if f := p.fault.Load(); f != nil && err == nil {
			data = (*f)(data)
		}
		if err != nil || data == nil {
			return
		}
		if _, err := to.Write(data); err != nil {
			return
		}
	}
}

func isReply(data []byte) bool {
	return bytes.HasPrefix(data, []byte("$")) && bytes.Contains(data, []byte(`"renew"`))
}

func cutConnections([]byte) []byte { return nil }

// hangConnections holds everything back, and delivers it once healed is closed.
func hangConnections(healed <-chan struct{}) fault {
	return func(data []byte) []byte {
		<-healed
		return data
	}
}

// loseReplies also makes go-redis send each request several times.
func loseReplies(data []byte) []byte {
	if isReply(data) {
		return nil
	}
	return data
}

// repeatReplies answers every request with the reply to the first.
func repeatReplies() fault {
	var once sync.Once
	var first []byte
	return func(data []byte) []byte {
		if !isReply(data) {
			return data
		}
		once.Do(func() { first = bytes.Clone(data) })
		return first
	}
}
