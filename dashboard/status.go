package dashboard

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// level is how much attention something needs, from least to most.
type level int

const (
	idle level = iota
	ok
	warn
	bad
)

func (l level) MarshalText() ([]byte, error) {
	return []byte([...]string{"idle", "ok", "warn", "bad"}[l]), nil
}

// The shares above which a figure is amber, and from which it is red.
var (
	saturationBounds = bounds{stats.SaturatedShare, 0.5}
	rejectionBounds  = bounds{0, 0.1}
	failureBounds    = bounds{0.05, 0.5}
	overdueBounds    = bounds{0, 0.5} // of the slots
)

const (
	// overdueGrace lets a call that has timed out return without raising an alarm.
	overdueGrace = time.Second
	// longestLull is the most calm that one stretch of trouble may have inside it.
	longestLull = 30 * time.Second
)

type bounds struct{ warn, bad float64 }

func (b bounds) level(share float64) level {
	switch {
	case share >= b.bad:
		return bad
	case share > b.warn:
		return warn
	default:
		return ok
	}
}

// levels judges each figure on its own.
type levels struct {
	Saturation level `json:"saturation"`
	Rejected   level `json:"rejected"`
	Failed     level `json:"failed"`
}

func levelsOf(w *windows, critical bool) levels {
	l := levels{
		Saturation: saturationBounds.level(saturation(&w.short)),
		Rejected:   rejectionBounds.level(rejectedShare(&w.load)),
		Failed:     failureBounds.level(failedShare(&w.ended)),
	}
	switch {
	case w.load.Rejected == 0:
		l.Rejected = min(l.Rejected, warn) // a dry run loses nothing
	case critical:
		l.Rejected = bad
	}
	return l
}

// status is the worst thing that is true of a bulkhead.
type status struct {
	Level level     `json:"level"`
	Text  string    `json:"text"`
	Since time.Time `json:"since,omitzero"`
	// OrEarlier is set if the trouble fills the history, so that Since is only a bound.
	OrEarlier bool `json:"or_earlier,omitzero"`
}

func statusOf(s *bulkhead.Stats, past *stats.Past, w *windows, slow bool) status {
	worst := status{Level: ok, Text: "Healthy"}
	if s.InFlight == 0 && w.load.Offered == 0 {
		worst = status{Level: idle, Text: "Idle"}
	}
	// Of two findings at one level the first stands, so causes come before their effects.
	note := func(found bool, l level, text string) {
		if found && l > max(worst.Level, ok) {
			worst = status{Level: l, Text: text}
		}
	}
	// Calls go in and none comes out. The history has no latency for those.
	hung := past.Normal > 0 && w.stuck(s) && w.short.Ended == 0 && w.short.Offered > w.short.Rejected
	slow = slow || hung
	ifSlow := func(text string) string {
		if slow {
			return "Slow, " + strings.ToLower(text)
		}
		return text
	}
	rejecting := "Rejecting "
	if w.load.Rejected == 0 {
		rejecting = "Would reject "
	}
	l := levelsOf(w, s.Critical)

	note(past.ShutDown, bad, "Shut down")
	note(s.ConfiguredLimit == 0, bad, "Limit is 0")
	note(s.Limit == 0 && w.load.Rejected > 0, bad, "No quota")
	note(s.Circuit == bulkhead.CircuitForcedOpen, bad, "Circuit forced open")
	note(s.Circuit == bulkhead.CircuitOpen, bad, "Circuit open")
	note(s.Circuit == bulkhead.CircuitHalfOpen, warn, "Circuit half-open")
	note(overdueFor(s) > 0, overdueBounds.level(ratio(s.Overdue, s.Limit)), plural(s.Overdue, "call")+" overdue")
	note(s.OpenKeys > 0, warn, "Circuit open for "+plural(s.OpenKeys, "key"))
	note(true, l.Rejected, ifSlow(rejecting+percent(rejectedShare(&w.load))))
	note(true, l.Failed, "Failing "+percent(failedShare(&w.ended)))
	note(true, l.Saturation, ifSlow("At capacity"))
	note(slow, warn, "Slow")
	note(w.load.AbandonedBodies > 0, warn, "Response bodies left open")
	if worst.Level < warn {
		return worst
	}

	lasted, orEarlier := troubleLength(past)
	held := overdueFor(s)
	if hung {
		held = s.Oldest
	}
	if held > lasted {
		lasted, orEarlier = held, false
	}
	if lasted > 0 {
		worst.Since, worst.OrEarlier = past.End.Add(-lasted).Round(time.Second), orEarlier
	}
	return worst
}

// troubleLength goes back through the history, judging each step as the page
// would have, and returns how long the present trouble has lasted.
func troubleLength(past *stats.Past) (lasted time.Duration, orLonger bool) {
	var age time.Duration
	for n := len(past.Steps); n > 0; n-- {
		step, w := past.Steps[n-1], newWindows(past.Steps[:n])
		age += step.Length
		l := levelsOf(&w, false)
		slow := past.Normal > 0 && meanSeconds(&w.ended) > stats.SlowFactor*past.Normal.Seconds()
		if step.Blocked || slow || max(l.Saturation, l.Rejected, l.Failed) > ok || w.load.AbandonedBodies > 0 {
			lasted = age
		} else if age-lasted > longestLull {
			return lasted, false
		}
	}
	forgotten := past.End.Sub(past.Created) - age
	return lasted, forgotten > time.Second // the two are read from different clocks
}

// overdueFor returns how long the oldest call has been past its timeout, or 0.
func overdueFor(s *bulkhead.Stats) time.Duration {
	if late := s.Oldest - max(s.Timeout, 0); s.Overdue > 0 && late >= overdueGrace {
		return late
	}
	return 0
}

// percent never rounds a few to none.
func percent(share float64) string {
	if share > 0 && share < 0.01 {
		return "<1%"
	}
	return fmt.Sprintf("%.0f%%", math.Round(100*share))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
