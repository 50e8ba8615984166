// Package bulkheadgrpc puts gRPC calls through a bulkhead: outbound with
// [UnaryClientInterceptor] and [StreamClientInterceptor], inbound with
// [UnaryServerInterceptor] and [StreamServerInterceptor].
//
// # Rejections
//
// A rejection has the code ResourceExhausted if there was no room, and
// Unavailable if the circuit is open, the limit is 0 or the bulkhead is shut
// down. On a client with these interceptors it matches [bulkhead.ErrRejected],
// whether the client's bulkhead or the server's made it. A call whose handler
// ran never does. No status made here names a bulkhead.
//
// # Failures
//
// ResourceExhausted, Unavailable and DeadlineExceeded are failures that also
// lower an adaptive limit. Unknown, Internal and DataLoss are plain failures.
// Canceled is ignored. NotFound and the other codes that answer the request
// itself are successes.
package bulkheadgrpc
