// Package soak is a test that runs a bulkhead under a long mix of faults, and
// checks that the limit holds, the counters add up and nothing leaks.
//
// It takes a few seconds by default. The full size, a million HTTP calls and
// then 100,000 goroutines, is
//
//	go test ./internal/soak -calls 1000000
package soak
