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
	added := (ns("HTTPStub/failsafe") - ns("HTTPStub/bare")) / (ns("HTTPStub/bulkhead") - ns("HTTPStub/bare"))
	overBare := func(row string) float64 { return median("Turns/"+row, "%bulkhead") / 100 }
	tenfold := func(row string) float64 { return ns(row+"/1000") / ns(row+"/100") }
	return []target{
		{"Call, times faster than failsafe-go", faster("Call", "failsafe"), atLeast, 3},
		{"Call, times faster than gobreaker + channel", faster("Call", "gobreaker"), atLeast, 1},
		{"Call in parallel, times faster than gobreaker + channel", faster("CallParallel", "gobreaker"), atLeast, 1},
		{"Call, allocations", allocs("Call/bulkhead"), atMost, 1},
		{"Call with a timeout, times faster than failsafe-go", faster("CallTimeout", "failsafe"), atLeast, 2},
		{"Call with a timeout, over its floor", ns("CallTimeout/bulkhead") / ns("Floor/call-with-timeout"), atMost, 1.2},
		{"Rejection, times faster than failsafe-go", faster("Rejection", "failsafe"), atLeast, 6},
		{"Rejection, allocations", allocs("Rejection/bulkhead"), atMost, 0},
		{"HTTP client, times less time added than failsafehttp", added, atLeast, 2},
		{"HTTPS over HTTP/1.1, throughput over a tuned bare client", overBare("HTTPS"), atLeast, 0.97},
		{"The same over HTTP/2", overBare("HTTP2"), atLeast, 0.97},
		{"A 64 MiB upload over HTTP/1.1", overBare("UploadHTTPS"), atLeast, 0.97},
		{"The same over HTTP/2", overBare("UploadHTTP2"), atLeast, 0.97},
		{"Registry.NewClient over NewClient, 100 hosts", ns("RegistryClient/registry") / ns("RegistryClient/single"), atMost, 1.2},
		{"A stream with IdleTimeout over one without", ns("Stream/idle-timeout") / ns("Stream/no-idle-timeout"), atMost, 1.1},
		{"Cost with 10,000 waiters over 10, over a bare channel's", ns("Waiters/10000") / ns("Waiters/10") / (ns("WaitersBare/10000") / ns("WaitersBare/10")), atMost, 1.25},
		{"Cost with 10,000 keys over 10", ns("Keys/10000") / ns("Keys/10"), atMost, 1.5},
		{"The same while one gives way", ns("KeysContended/10000") / ns("KeysContended/10"), atMost, 1.5},
		{"Running, 1,000 calls over 100", tenfold("Running"), atMost, 10},
		{"Stats, 1,000 calls over 100", tenfold("Stats"), atMost, 10},
		{"Update, 1,000 calls over 100", tenfold("Update"), atMost, 10},
		{"A reload, 1,000 bulkheads over 100", tenfold("Reload"), atMost, 10},
		{"A scrape, 1,000 bulkheads over 100", ns("Scrape/bulkheads=1000/collector") / ns("Scrape/bulkheads=100/collector"), atMost, 10},
		{"A call while its bulkhead is read without pause, over another's", ns("CallWhileReading/same") / ns("CallWhileReading/other"), atMost, 2},
		{"Idle bulkhead, bytes", max(median("IdleMemory/10", "bytes"), median("IdleMemory/1000000", "bytes")), atMost, 16 << 10},
		{"Heap after 10 million more calls and keys, over before", median("Growth", "times"), atMost, 1.05},
		{"Slow neighbor, % of healthy calls failed", median("Isolation/bulkhead", "%failed"), atMost, 0},
		{"Slow neighbor, p99 over a good day's", median("Isolation/bulkhead", "p99-ms") / median("Isolation/good-day", "p99-ms"), atMost, 1.1},
	}
}
