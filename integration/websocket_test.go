package integration_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func dialSocket(ctx context.Context, client *http.Client, url string) (*websocket.Conn, error) {
	conn, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: client})
	return conn, err
}

func echo(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	for {
		kind, message, err := conn.Read(r.Context())
		if err != nil || conn.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}

func openSocket(t *testing.T, client *http.Client, url string) *websocket.Conn {
	conn, err := dialSocket(t.Context(), client, url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return conn
}

func assertEchoes(t *testing.T, conn *websocket.Conn) {
	t.Helper()
	require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte("hello")))
	_, message, err := conn.Read(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "hello", string(message))
}

func TestSocketsTakeNoSlotAndOutliveTheTimeout(t *testing.T) {
	const timeout = 3 * time.Second
	plain, secure := serve(t, echo), httptest.NewUnstartedServer(http.HandlerFunc(echo))
	secure.EnableHTTP2 = true
	secure.StartTLS()
	defer secure.Close()
	b := newBulkhead(bulkhead.Config{Limit: 1, Timeout: timeout})

	var conns []*websocket.Conn
	for _, route := range []struct {
		client *http.Client
		url    string
	}{
		{bulkhead.NewClient(b, nil), plain},
		{trusting(b, secure.Certificate()), secure.URL},
		{tracedInFront(b), plain},
		{tracedInside(b), plain},
		{http.DefaultClient, serveProxy(t, b, plain)},
	} {
		for range 3 {
			conns = append(conns, openSocket(t, route.client, route.url))
		}
	}
	assert.EqualValues(t, len(conns), b.Stats().Succeeded)
	assert.Zero(t, b.Stats().InFlight)

	<-time.After(timeout) // the passing of this time is what is under test
	for _, conn := range conns {
		assertEchoes(t, conn)
	}
}

func TestRejectedHandshakeMatchesErrRejected(t *testing.T) {
	client := bulkhead.NewClient(occupy(t, newBulkhead(bulkhead.Config{})), nil)
	_, err := dialSocket(t.Context(), client, serve(t, echo))
	assert.ErrorIs(t, err, bulkhead.ErrRejected)
}

func TestInboundSocketHoldsASlotWhileItIsOpen(t *testing.T) {
	const maxSockets = 1
	sockets := bulkhead.MustNew(bulkhead.Config{Name: "sockets", Limit: maxSockets, Timeout: bulkhead.NoTimeout})
	url := serve(t, bulkhead.Handler(sockets, http.HandlerFunc(echo)).ServeHTTP)
	first := openSocket(t, http.DefaultClient, url)
	assertEchoes(t, first)

	_, err := dialSocket(t.Context(), http.DefaultClient, url)
	require.ErrorContains(t, err, "503")

	require.NoError(t, first.CloseNow())
	awaitIdle(t, sockets)
	assertEchoes(t, openSocket(t, http.DefaultClient, url))
}
