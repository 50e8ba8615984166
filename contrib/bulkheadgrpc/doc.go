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
// [bulkhead.Call] does not fall back on a server's rejection, because its
// function has started and may have done other work. If it has not, test for
// ErrRejected inside the function. With a retrying interceptor or loop, the
// error speaks only for the last attempt.
//
// # Failures
//
// ResourceExhausted, Unavailable and DeadlineExceeded are failures that can
// lower an adaptive limit. Unknown, Internal and DataLoss are plain failures.
// NotFound and the other codes that answer the request itself are successes, as
// an HTTP 404 is. So is a request that is too large for the server.
//
// What a caller does is not held against the server. Canceled is ignored, as are
// a request that could not be sent, a streamed message that the server could not
// decode, and a timeout that went mostly on a slow reader or sender.
package bulkheadgrpc
