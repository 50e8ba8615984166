package circuit

import (
	"sync/atomic"
	"time"

	"github.com/bulkhead/bulkhead/internal/clock"
)

// schedule says when a breaker next needs a look: at the end of a tick of its
// window, or of its cooldown. It is written under the breaker's lock, and due
// needs none.
type schedule struct{ from, length atomic.Int64 }

func (s *schedule) set(from clock.Time, length time.Duration) {
	s.from.Store(int64(from))
	s.length.Store(int64(length))
}

func (s *schedule) never() { s.length.Store(int64(Unlimited)) }

func (s *schedule) start() clock.Time { return clock.Time(s.from.Load()) }

// due is also true if the clock has gone backwards.
func (s *schedule) due(now clock.Time) bool {
	length := s.length.Load()
	return length != int64(Unlimited) && uint64(now.Sub(s.start())) >= uint64(length)
}

func (s *schedule) left(now clock.Time) time.Duration {
	return max(time.Duration(s.length.Load())-max(now.Sub(s.start()), 0), 0)
}
