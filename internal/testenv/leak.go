package testenv

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"
)

// Main is a TestMain that fails the suite if it leaves a goroutine behind.
func Main(m *testing.M) {
	code := m.Run()
	if code == 0 {
		if leaked := awaitGoroutines(10 * time.Second); leaked != "" {
			fmt.Fprintf(os.Stderr, "FAIL: goroutines outlived the tests:\n\n%s\n", leaked)
			code = 1
		}
	}
	os.Exit(code)
}

// awaitGoroutines returns the stacks of the other goroutines that do not end in time.
func awaitGoroutines(patience time.Duration) string {
	buf := make([]byte, 1<<20)
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); ; <-poll.C {
		var others []string
		for _, stack := range strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n")[1:] {
			if !strings.Contains(stack, "os/signal.loop") { // never ends once started
				others = append(others, stack)
			}
		}
		if len(others) == 0 || time.Now().After(deadline) {
			return strings.Join(others, "\n\n")
		}
	}
}
