// Package bulkheadredis keeps the replicas of a service under one ceiling on
// concurrent calls, with Redis as the ledger.
//
// After [Start] or [Join], a bulkhead leases a share of the ceiling and enforces
// it with its own semaphore, so a call that has a local slot never waits on
// Redis. Shares follow demand in the background. A replica that cannot renew its
// lease falls back to a smaller standing share, which lasts for [Config.Grace].
//
// The ceiling holds as long as calls end at their timeout, pauses are bounded,
// and Redis has one primary at a time. docs/fleet.md has the details.
//
// Apart from that, [Hook] guards a Redis client that the service itself uses.
package bulkheadredis
