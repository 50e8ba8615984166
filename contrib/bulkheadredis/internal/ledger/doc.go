// Package ledger is the Redis side of a fleet: one script that holds all the
// allocation rules, and the messages that replicas exchange with it.
//
// # Layout, version 1
//
// A fleet is one hash with no expiry, so the script also runs on Redis Cluster.
// The version is a field and not part of the key's name, so that two releases
// can never each hand out the total.
//
//	version            1
//	fleet              a JSON object
//	replica:<id>       a JSON object for each Join or Start
//	replica:unclaimed  after lost state: the standing slots that nobody has claimed,
//	                   written as a dead replica so that the first release respects them
//
// Times and durations are in milliseconds, by Redis's clock. The first release
// neither writes nor reads the fields marked +. A replica's record has:
//
//	  seq                   its latest request; a repeated or older one changes no share
//	+ name                  its Config.Replica
//	  total, reserve        its Total, and Floor × MaxReplicas
//	+ leaseSpan, graceSpan  its Lease + Timeout, and Grace + Timeout or 0 for NoGrace
//	  span                  graceSpan while it has a standing share, otherwise leaseSpan
//	  floor, share          what it was granted; the share includes the floor
//	+ standing              how many slots above the floor it may keep for its Grace
//	  held                  the most calls that it may be running
//	+ running               the calls that it last reported
//	  need                  its demand above the floor
//	+ usual                 its average need; absent until it has earned a standing share
//	  lapses, ends          when its lease ends, and when the record does
//	  ticket, turnEnds      its place in line for a scarce slot, and the end of its turn or 0
//	+ claimed               the fleet's since, once its standing share is counted in claims
//	  left                  true after Leave, otherwise absent
//
// The fleet has:
//
//	  server                the run_id of the server that wrote it; empty if INFO never gave one
//	  since                 when state may last have been lost, or the first start
//	  frozen                nothing new is granted before this time
//	+ recovers              unclaimed standing slots are set aside until this time
//	+ claims, claimsSince   the standing slots claimed since the loss, and the since of that loss
//	  total, reserve, span  the lowest total, highest reserve and longest span of the records
//	+ leaseSpan, graceSpan  the longest of each
//	  used, floors          the sums of slots held above floors, and of floors
//	+ standing              the sum of standing slots; it and used include the unclaimed
//	  tickets               the last ticket issued
//	  surveyed              when all records were last read, which sets the fields below
//	  replicas, active      how many there are, and how many hold or need slots above their floor
//	  level, cutoff         the fair share, and the last ticket that gets one slot more
//	  spare, weight         the slots that nobody needs, and the sum of the weights that divide them
//	+ scale                 standing slots per unit of demand; 0 unless every record has a graceSpan
//	+ unclaimed, running    the standing slots set aside, and the sum of running calls
//
// # How shares move
//
// Slots that nobody needs become headroom: one for each replica if there are
// enough, and half of the rest in proportion to demand. The remainder stays in
// Redis for whoever asks next. No share is rounded up.
//
// When demand exceeds the total, shares are max-min fair. Slots that do not
// divide evenly go round in turns of a quarter lease, so with more replicas than
// slots none with demand starves. A standing share is only a part of a share that
// lasts longer: a replica that is in touch gives it up as soon as any other slot.
//
// A replica that holds slots renews twenty times in a lease. Larger fleets slow
// down, to 0.5 ms per active replica but never beyond a quarter lease. One that
// needs more asks at once, after a pause of 1 ms + 1 ms per 16 active replicas
// since it last asked.
package ledger
