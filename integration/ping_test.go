package integration_test

import (
	"context"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"

	"github.com/bulkhead/bulkhead"
)

// watchQuietly follows a stream of a default grpc-go server through an hour of
// silence, and returns the error of the next receive.
func watchQuietly(t *testing.T, newClient func(connect func(*http.Transport) http.RoundTripper) *http.Client) error {
	server, service, l := grpc.NewServer(), health.NewServer(), bufconn.Listen(1<<16)
	pb.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(l) }()
	defer server.Stop()
	client := newClient(func(own *http.Transport) http.RoundTripper {
		own.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return l.DialContext(ctx) }
		own.Proxy, own.Protocols = nil, new(http.Protocols)
		own.Protocols.SetUnencryptedHTTP2(true)
		return own
	})

	watch := connect.Spec{StreamType: connect.StreamTypeServer, Procedure: pb.Health_Watch_FullMethodName}
	stream, err := newConnect(client, "http://127.0.0.1:0", connecthttp.WithGRPC()).CallServerStream(t.Context(), watch, &pb.HealthCheckRequest{})
	require.NoError(t, err)
	defer func() { _ = stream.Close() }()
	require.NoError(t, stream.Receive(new(pb.HealthCheckResponse)))

	time.AfterFunc(time.Hour, service.Shutdown) // the next message
	return stream.Receive(new(pb.HealthCheckResponse))
}

func TestQuietStreamToADefaultGRPCServerStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(bulkhead.Config{Timeout: bulkhead.NoTimeout})
		assert.NoError(t, watchQuietly(t, func(connect func(*http.Transport) http.RoundTripper) *http.Client {
			return bulkhead.NewClient(b, &bulkhead.ClientOptions{WrapTransport: connect})
		}))
	})
}

func TestDefaultGRPCServerDropsAClientThatPingsEvery30Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.ErrorContains(t, watchQuietly(t, func(connect func(*http.Transport) http.RoundTripper) *http.Client {
			return &http.Client{Transport: connect(&http.Transport{HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second}})}
		}), "too_many_pings")
	})
}
