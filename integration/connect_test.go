package integration_test

import (
	"context"
	"net/http"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/bulkheadtest"
)

// fail is a method as generated code would describe it. Its request is the code
// to answer with.
var fail = connect.Spec{StreamType: connect.StreamTypeUnary, Procedure: "/test.Service/Fail"}

func serveConnect(t *testing.T, inbound *bulkhead.Bulkhead) *bulkheadtest.Server {
	service, mux := connect.NewServer(), http.NewServeMux()
	service.Register(connect.Method{Spec: fail, Handler: func(_ context.Context, _ connect.Spec, stream connect.ServerStream) error {
		var code wrapperspb.UInt32Value
		if err := stream.Receive(&code); err != nil {
			return err
		}
		if code.GetValue() != 0 {
			return connect.NewError(connect.Code(code.GetValue()), "as asked")
		}
		return stream.Send(&code)
	}})
	connecthttp.Mount(mux, service)
	server := bulkheadtest.NewServer(t, bulkheadtest.HTTP2)
	server.Handle(bulkhead.Handler(inbound, mux).ServeHTTP)
	return server
}

func newConnect(client *http.Client, url string, opts ...connecthttp.Option) *connect.Client {
	ledger := connect.NewClient(connecthttp.NewTransport(client, url, opts...))
	return ledger
}

func askFor(ctx context.Context, client *connect.Client, code connect.Code) error {
	return client.CallUnary(ctx, fail, wrapperspb.UInt32(uint32(code)), new(wrapperspb.UInt32Value))
}

func TestConnectCodesAreJudgedByTheirHTTPStatus(t *testing.T) {
	server := serveConnect(t, newBulkhead(bulkhead.Config{Limit: 10}))
	for code, want := range map[connect.Code]tally{
		0:                             {succeeded: 1},
		connect.CodeNotFound:          {succeeded: 1},
		connect.CodeInternal:          {failed: 1},
		connect.CodeResourceExhausted: {failed: 1},
	} {
		b := newBulkhead(bulkhead.Config{})
		err := askFor(t.Context(), newConnect(server.Client(b), server.URL), code)
		if code == 0 {
			require.NoError(t, err)
		} else {
			assert.Equal(t, code, connect.CodeOf(err))
		}
		assert.Equal(t, want, settled(t, b), code)
	}
}

func TestConnectReportsARejectionAsUnavailable(t *testing.T) {
	server := serveConnect(t, occupy(t, newBulkhead(bulkhead.Config{})))

	err := askFor(t.Context(), newConnect(server.Client(occupy(t, newBulkhead(bulkhead.Config{}))), server.URL), 0)
	assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(err))
	assert.ErrorIs(t, err, bulkhead.ErrRejected)
	assert.Zero(t, server.Stats().Requests)

	err = askFor(t.Context(), newConnect(server.Client(newBulkhead(bulkhead.Config{})), server.URL), 0)
	assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(err))
	assert.Equal(t, 1, server.Stats().Requests)
}

func isFailure(err error) bool {
	switch connect.CodeOf(err) {
	case connect.CodeUnknown, connect.CodeInternal, connect.CodeDataLoss,
		connect.CodeUnavailable, connect.CodeResourceExhausted, connect.CodeDeadlineExceeded:
		return true
	}
	return false
}

// gRPC sends every error with HTTP status 200.
func TestConnectOverGRPCIsJudgedByIsFailure(t *testing.T) {
	server := serveConnect(t, newBulkhead(bulkhead.Config{Limit: 10}))
	for code, want := range map[connect.Code]tally{
		connect.CodeNotFound:    {succeeded: 1},
		connect.CodeInternal:    {failed: 1},
		connect.CodeUnavailable: {failed: 1},
	} {
		b := newBulkhead(bulkhead.Config{IsFailure: isFailure})
		client := newConnect(server.Client(b), server.URL, connecthttp.WithGRPC())
		err := b.Do(t.Context(), func(ctx context.Context) error { return askFor(ctx, client, code) })
		assert.Equal(t, code, connect.CodeOf(err))
		assert.Equal(t, want, settled(t, b), code)
	}
}
