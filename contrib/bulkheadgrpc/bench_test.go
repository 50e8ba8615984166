package bulkheadgrpc_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/bulkhead/bulkhead"
)

// benchmark times a call over loopback, without the interceptors and with them.
func benchmark(b *testing.B, call call) {
	guard := func() *bulkhead.Bulkhead {
		return newBulkhead(bulkhead.Config{Limit: 100, Breaker: &bulkhead.BreakerConfig{}})
	}
	for _, tt := range []struct {
		name           string
		client, server *bulkhead.Bulkhead
		deadline       bool
	}{
		{name: "bare"},
		{name: "bare with a deadline", deadline: true}, // the fair baseline for a client with a Timeout
		{name: "client", client: guard()},
		{name: "server", server: guard()},
		{name: "both", client: guard(), server: guard()},
	} {
		b.Run(tt.name, func(b *testing.B) {
			cc := dial(b, tt.client, serve(b, tt.server, succeed))
			require.NoError(b, call(b.Context(), cc))
			b.ReportAllocs()
			for b.Loop() {
				ctx, cancel := b.Context(), func() {}
				if tt.deadline {
					ctx, cancel = context.WithTimeout(ctx, time.Hour)
				}
				err := call(ctx, cc)
				cancel()
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkUnary(b *testing.B) { benchmark(b, unary) }

func BenchmarkShortStream(b *testing.B) { benchmark(b, bidirectional) }

func BenchmarkStreamOf1000Messages(b *testing.B) {
	req := replies(1000, 100)
	benchmark(b, func(ctx context.Context, cc *grpc.ClientConn) error {
		stream, err := pb.NewTestServiceClient(cc).StreamingOutputCall(ctx, req)
		if err != nil {
			return err
		}
		return drain(stream.Recv)
	})
}
