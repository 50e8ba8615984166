package main

const (
	atLeast = "at least"
	atMost  = "at most"
)

type target struct {
	what  string
	got   float64
	bound string
	want  float64
}

func targets(median func(name, unit string) float64) []target {
	ns := func(name string) float64 { return median(name, "ns/op") }
	allocs := func(name string) float64 { return median(name, "allocs/op") }
	faster := func(row, peer string) float64 { return ns(row+"/"+peer) / ns(row+"/bulkhead") }
	added := func(of func(string) float64) float64 {
		return (of("HTTPStub/failsafe") - of("HTTPStub/bare")) / (of("HTTPStub/bulkhead") - of("HTTPStub/bare"))
	}
	return []target{
		{"Call, times faster than failsafe-go", faster("Call", "failsafe"), atLeast, 6},
		{"Call, times faster than gobreaker + channel", faster("Call", "gobreaker"), atLeast, 1},
		{"Call in parallel, times faster than gobreaker + channel", faster("CallParallel", "gobreaker"), atLeast, 2},
		{"Call, allocations", allocs("Call/bulkhead"), atMost, 1},
		{"Call with a timeout, times faster than failsafe-go", faster("CallTimeout", "failsafe"), atLeast, 3},
		{"Rejection, times faster than failsafe-go", faster("Rejection", "failsafe"), atLeast, 10},
		{"Rejection, allocations", allocs("Rejection/bulkhead"), atMost, 0},
		{"HTTP client, times less time added than failsafehttp", added(ns), atLeast, 2.5},
		{"HTTP client, times fewer allocations added", added(allocs), atLeast, 3},
		{"HTTPS, throughput over failsafehttp", faster("HTTPS", "failsafe"), atLeast, 5},
		{"HTTPS, throughput over a tuned bare client", faster("HTTPS", "bare"), atLeast, 0.95},
		{"Slow neighbor, % of healthy calls failed", median("Isolation/bulkhead", "%failed"), atMost, 0},
		{"Slow neighbor, p99 over a good day's", median("Isolation/bulkhead", "p99-ms") / median("Isolation/good-day", "p99-ms"), atMost, 1.1},
		{"Threefold overload, % of capacity served in time", median("Overload/bulkhead", "%capacity"), atLeast, 90},
		{"Cost at limit 10,000 over 10", ns("Limit/10000") / ns("Limit/10"), atMost, 1.5},
		{"Cost with 10,000 waiters over 10, over a bare channel's", ns("Waiters/10000") / ns("Waiters/10") / (ns("WaitersBare/10000") / ns("WaitersBare/10")), atMost, 1.25},
		{"Cost with 10,000 keys over 10", ns("Keys/10000") / ns("Keys/10"), atMost, 1.5},
		{"Cost with 10,000 keys over 10, while one gives way", ns("KeysContended/10000") / ns("KeysContended/10"), atMost, 1.5},
		{"Registry.NewClient over NewClient, 100 hosts", ns("RegistryClient/registry") / ns("RegistryClient/single"), atMost, 1.2},
		{"Override of 1,000 bulkheads over 100", ns("Override/1000") / ns("Override/100"), atMost, 10},
		{"Idle bulkhead, bytes", max(median("IdleMemory/10", "bytes"), median("IdleMemory/1000000", "bytes")), atMost, 8192},
		{"Growth after 10 million calls and keys, bytes", median("Growth", "bytes"), atMost, 8192},
		{"Size at a million slots, ms", ns("Size/1000000") / 1e6, atMost, 10},
	}
}
