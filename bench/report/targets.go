package main

const (
	atLeast = "at least"
	atMost  = "at most"
	floor   = "" // not a target: what the floor scores on the row above
)

type target struct {
	what  string
	got   float64
	bound string
	want  float64
}

// targets takes the figures of one round.
func targets(figure func(name, unit string) float64) []target {
	ns := func(name string) float64 { return figure(name, "ns/op") }
	allocs := func(name string) float64 { return figure(name, "allocs/op") }
	faster := func(row, peer string) float64 { return ns(row+"/"+peer) / ns(row+"/bulkhead") }
	added := func(by string) float64 { return ns("HTTPStub/"+by) - ns("HTTPStub/bare") }
	overBare := func(row string) float64 { return figure("Turns/"+row, "%bulkhead") / 100 }
	floorOverBare := func(row string) float64 { return figure("Turns/"+row, "%floor") / 100 }
	inTenths := func(row string) float64 { return ns(row+"/in-tenths") / ns(row+"/100") }
	tenfold := func(row string) float64 { return ns(row+"/1000") / ns(row+"/100") }
	return []target{
		{"Call, times faster than failsafe-go", faster("Call", "failsafe"), atLeast, 3},
		{"Call, times faster than gobreaker + channel", faster("Call", "gobreaker"), atLeast, 1},
		{"  its floor", ns("Call/gobreaker") / ns("Call/records"), floor, 0},
		{"Call in parallel, times faster than gobreaker + channel", faster("CallParallel", "gobreaker"), atLeast, 1},
		{"  its floor", ns("CallParallel/gobreaker") / ns("CallParallel/records"), floor, 0},
		{"Call, allocations", allocs("Call/bulkhead"), atMost, 1},
		{"Call with a timeout, times faster than failsafe-go", faster("CallTimeout", "failsafe"), atLeast, 2},
		{"Call with a timeout, over its floor", ns("CallTimeout/bulkhead") / ns("CallTimeout/floor"), atMost, 1.2},
		{"Rejection, times faster than failsafe-go", faster("Rejection", "failsafe"), atLeast, 6},
		{"Rejection, allocations", allocs("Rejection/bulkhead"), atMost, 0},
		{"HTTP client, times less time added than failsafehttp", added("failsafe") / added("bulkhead"), atLeast, 2},
		{"  its floor", added("failsafe") / added("floor"), floor, 0},
		{"HTTPS over HTTP/1.1, throughput over a tuned bare client", overBare("HTTPS"), atLeast, 0.97},
		{"  its floor", floorOverBare("HTTPS"), floor, 0},
		{"The same over HTTP/2", overBare("HTTP2"), atLeast, 0.97},
		{"  its floor", floorOverBare("HTTP2"), floor, 0},
		{"A 64 MiB upload over HTTP/1.1", overBare("UploadHTTPS"), atLeast, 0.97},
		{"  its floor", floorOverBare("UploadHTTPS"), floor, 0},
		{"The same over HTTP/2", overBare("UploadHTTP2"), atLeast, 0.97},
		{"  its floor", floorOverBare("UploadHTTP2"), floor, 0},
		{"Registry.NewClient over NewClient, 100 hosts", ns("RegistryClient/registry") / ns("RegistryClient/single"), atMost, 1.2},
		{"  its floor", ns("RegistryClient/floor") / ns("RegistryClient/single"), floor, 0},
		{"A stream with IdleTimeout over one without", ns("Stream/idle-timeout") / ns("Stream/no-idle-timeout"), atMost, 1.1},
		{"Cost with 10,000 waiters over 10, over a bare channel's", ns("Waiters/10000") / ns("Waiters/10") / (ns("WaitersBare/10000") / ns("WaitersBare/10")), atMost, 1.25},
		{"Cost with 10,000 keys over 10", ns("Keys/10000") / ns("Keys/10"), atMost, 1.5},
		{"The same while one gives way", ns("KeysContended/10000") / ns("KeysContended/10"), atMost, 1.5},
		{"Running, 1,000 calls over 100", tenfold("Running"), atMost, 10},
		{"  its floor", inTenths("Running"), floor, 0},
		{"Stats, 1,000 calls over 100", tenfold("Stats"), atMost, 10},
		{"  its floor", inTenths("Stats"), floor, 0},
		{"Update, 1,000 calls over 100", tenfold("Update"), atMost, 10},
		{"A reload, 1,000 bulkheads over 100", tenfold("Reload"), atMost, 10},
		{"  its floor", inTenths("Reload"), floor, 0},
		{"A scrape, 1,000 bulkheads over 100", ns("Scrape/bulkheads=1000/collector") / ns("Scrape/bulkheads=100/collector"), atMost, 10},
		{"  its floor", ns("Scrape/bulkheads=1000/in-tenths") / ns("Scrape/bulkheads=100/collector"), floor, 0},
		{"A call while its bulkhead is read without pause, over another's", ns("CallWhileReading/same") / ns("CallWhileReading/other"), atMost, 2},
		{"Idle bulkhead, bytes", max(figure("IdleMemory/10", "bytes"), figure("IdleMemory/1000000", "bytes")), atMost, 16 << 10},
		{"Heap after 10 million more calls and keys, over before", figure("Growth", "times"), atMost, 1.05},
		{"Slow neighbor, % of healthy calls failed", figure("Isolation/bulkhead", "%failed"), atMost, 0},
		{"Slow neighbor, p99 over a good day's", figure("Isolation/bulkhead", "p99-ms") / figure("Isolation/good-day", "p99-ms"), atMost, 1.1},
	}
}
