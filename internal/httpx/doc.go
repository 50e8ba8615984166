// Package httpx holds what an HTTP client and handler need beside admission:
// connection pools, uploads, redirect chains, SDKs' retries and host keys. It
// knows nothing of bulkheads.
package httpx

// Stopwatch measures the time that a call spends on its own caller, and not on
// the dependency. Intervals may overlap, and may come from any goroutine.
type Stopwatch interface {
	Start()
	Stop()
}
