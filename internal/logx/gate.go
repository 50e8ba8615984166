package logx

import "sync/atomic"

// maxWriters is more than a log that keeps up has inside it at once, and few
// enough that callers do not queue for long behind one that does not.
const maxWriters = 32

// Gate lets every event into the log while the log keeps up. The zero value is ready.
type Gate struct {
	writers    atomic.Int32
	suppressed atomic.Uint64
}

// Pass calls write with the number of events that went unlogged before this one.
// If too many callers are writing already, it counts the event for a later record.
func (g *Gate) Pass(write func(suppressed uint64)) {
	defer g.writers.Add(-1)
	if g.writers.Add(1) > maxWriters {
		g.suppressed.Add(1)
		return
	}
	write(g.suppressed.Swap(0))
}
