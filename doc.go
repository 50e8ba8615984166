// Package bulkhead stops one slow dependency from taking a service down.
//
// When calls to several dependencies share goroutines, connections and memory,
// the one that turns slow ends up holding them all. A [Bulkhead] gives each
// dependency a fixed number of slots, and rejects the calls that find none:
//
//	var (
//		kyc       = bulkhead.MustNew(bulkhead.Config{Name: "kyc", Limit: 10, Timeout: 10 * time.Second})
//		kycClient = bulkhead.NewClient(kyc, nil)
//	)
//
// # Ways in
//
// [NewClient] guards outbound HTTP and [Handler] inbound. [Bulkhead.Do] and
// [Call] guard a function, [Bulkhead.Go] a goroutine, and [Bulkhead.Acquire]
// anything else. They nest: a function under Call that passes its context to
// the bulkhead's own client takes one slot, not two.
//
// # When it is full
//
// A rejection matches [ErrRejected]. Answer it with a [Fallback], leave the work
// out with [Bulkhead.DoOrSkip], put it off with a [Backlog], or pass it on as a
// 503 with [WriteUnavailable]. Mark work that must not be shed as [Urgent]. A
// [BreakerConfig] stops calling a dependency that is failing or stuck.
//
// # Sharing it
//
// With [Config.PerKey], tenants or hosts share the slots fairly, and each has its
// own circuit. A [Group] runs a batch in the room that live calls leave.
//
// # Choosing the limit
//
// [Size] works it out from a rate and a latency. [Bulkhead.Advise] judges it by
// live traffic, and an [AdaptiveConfig] moves it by itself.
//
// # Running it
//
// [Bulkhead.Stats] has the figures, and [Bulkhead.Running] says who holds the
// slots. [Bulkhead.Update] changes any setting in place. A [Registry] does that
// for many bulkheads, and can give each host one of its own.
//
// # Promises
//
//  1. No call is admitted at or above the limit, by any way in, during any
//     resize. Only [Config.DryRun] suspends this.
//  2. A slot is held as long as the work runs and returns exactly once, also
//     after a panic. A timeout cancels the context; it does not take the slot.
//  3. A rejected call never ran. By default, only such a call gets a fallback.
//  4. Nothing grows without bound, and nothing is dropped silently.
//  5. Every attempt is counted once, under one outcome.
//  6. A policy does no harm. With its defaults, none costs a working dependency
//     calls, or lets one caller, key or backlog item take it from the others.
//
// A bulkhead works inside [testing/synctest], even one declared at package
// level. Package bulkheadtest has helpers for testing fallbacks.
package bulkhead
