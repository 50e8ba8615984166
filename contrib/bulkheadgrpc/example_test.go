package bulkheadgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/contrib/bulkheadgrpc"
)

func Example() {
	inbound := bulkhead.MustNew(bulkhead.Config{Name: "inbound", Limit: 100, Timeout: 5 * time.Second})
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(bulkheadgrpc.UnaryServerInterceptor(inbound)),
		grpc.ChainStreamInterceptor(bulkheadgrpc.StreamServerInterceptor(inbound)),
	)
	pb.RegisterTestServiceServer(server, service{handle: succeed})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	target, creds := listener.Addr().String(), insecure.NewCredentials()

	ledger := bulkhead.MustNew(bulkhead.Config{Name: "ledger", Limit: 20, Timeout: 10 * time.Second})
	conn, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(creds),
		grpc.WithChainUnaryInterceptor(bulkheadgrpc.UnaryClientInterceptor(ledger)),
		grpc.WithChainStreamInterceptor(bulkheadgrpc.StreamClientInterceptor(ledger)),
	)
	if err != nil {
		panic(err)
	}
	defer func() { _ = conn.Close() }()

	try := func() {
		_, err := pb.NewTestServiceClient(conn).UnaryCall(context.Background(), &pb.SimpleRequest{})
		fmt.Println(status.Code(err), errors.Is(err, bulkhead.ErrRejected), err)
	}
	try()
	inbound.ForceCircuitOpen()
	try()
	ledger.ForceCircuitOpen()
	try()
	// Output:
	// OK false <nil>
	// Unavailable true rpc error: code = Unavailable desc = temporarily unavailable, please try again
	// Unavailable true bulkhead ledger: circuit open
}
