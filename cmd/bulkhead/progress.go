package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
)

// progress keeps one line up to date on a terminal, and elsewhere prints a plain
// line now and then.
type progress struct {
	w        io.Writer
	terminal bool
}

func newProgress(w io.Writer) progress {
	p := progress{w: w}
	if f, ok := w.(*os.File); ok {
		info, err := f.Stat()
		p.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("TERM") != "dumb"
	}
	return p
}

// update may be called for every round of calls.
func (p progress) update(s *service, at, length time.Duration) {
	if p.terminal && at%(500*time.Millisecond) == 0 || at%(5*time.Second) == 0 && at > 0 {
		p.print(s, at, length)
	}
}

// finish leaves the final state on the screen.
func (p progress) finish(s *service, length time.Duration) {
	p.print(s, length, length)
	if p.terminal {
		fmt.Fprintln(p.w)
	}
}

func (p progress) print(s *service, at, length time.Duration) {
	state := "healthy"
	if s.lanes[kyc].slow.Load() {
		state = "slow"
	}
	open, _ := s.lanes[kyc].concurrency()
	line := fmt.Sprintf("%5v  KYC %-7s  calls at KYC: %-3d  payments lost: %d",
		at.Truncate(time.Second), state, open, s.lanes[payment].tally.outcomes().lost())
	if !p.terminal {
		fmt.Fprintln(p.w, line)
		return
	}
	// Wrapping is off for the line, or a narrow window would scroll at each update.
	const width, noWrap, wrap, erase = 15, "\x1b[?7l", "\x1b[?7h", "\x1b[K"
	fmt.Fprintf(p.w, "\r%s%s[%-*s] %s%s", erase, noWrap, width, strings.Repeat("#", int(width*at/length)), line, wrap)
}
