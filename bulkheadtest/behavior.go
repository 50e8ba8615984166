package bulkheadtest

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Handle makes h answer the requests that arrive from now on. Like the other
// ways to set an answer, it replaces the last and leaves running requests alone.
func (s *Server) Handle(h http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler = h
}

// Recover makes s answer 200 and "ok" at once, as a new server does.
func (s *Server) Recover() {
	s.answer(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
}

// Slow makes s answer "ok" after d.
func (s *Server) Slow(d time.Duration) {
	s.answer(func(w http.ResponseWriter, r *http.Request) {
		sleep(r, d)
		fmt.Fprint(w, "ok")
	})
}

// Hang makes s send nothing until release is called. From then on it answers
// "ok", also to the requests that are still waiting.
func (s *Server) Hang() (release func()) {
	released := make(chan struct{})
	s.answer(func(w http.ResponseWriter, r *http.Request) {
		pause(r, released)
		fmt.Fprint(w, "ok")
	})
	return sync.OnceFunc(func() { close(released) })
}

// Fail makes s answer with status, and its standard text as the body.
func (s *Server) Fail(status int) {
	s.t.Helper()
	s.Handle(s.failure("Fail", status))
}

// FailNext makes s answer the next n requests as [Server.Fail] would. It then
// recovers, and gives the answer that it gave before.
func (s *Server) FailNext(n, status int) {
	s.t.Helper()
	if n < 0 {
		s.t.Fatalf("bulkheadtest: FailNext's n is %d: must not be negative", n)
	}
	fail := s.failure("FailNext", status)
	s.mu.Lock()
	defer s.mu.Unlock()
	var seen atomic.Int64
	before := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1) <= int64(n) {
			fail(w, r)
		} else {
			before.ServeHTTP(w, r)
		}
	})
}

func (s *Server) failure(method string, status int) http.HandlerFunc {
	s.t.Helper()
	if status < 400 || status > 599 {
		s.t.Fatalf("bulkheadtest: %s's status is %d: must be from 400 to 599", method, status)
	}
	return afterReading(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, http.StatusText(status), status) })
}

// Stream makes s send the headers at once, and then a body of n dots, each
// after a pause of every.
func (s *Server) Stream(n int, every time.Duration) {
	s.answer(func(w http.ResponseWriter, r *http.Request) {
		for range n {
			_ = http.NewResponseController(w).Flush() // if the client has gone, pause sees it
			sleep(r, every)
			fmt.Fprint(w, ".")
		}
	})
}

func (s *Server) answer(h http.HandlerFunc) { s.Handle(afterReading(h)) }

// afterReading reads each request first, or HTTP/1.1 would not notice its client leave.
func afterReading(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			panic(http.ErrAbortHandler)
		}
		h(w, r)
	}
}

// sleep makes no timer of 0, since several at once in a bubble can crash the
// race detector.
func sleep(r *http.Request, d time.Duration) { pause(r, time.After(max(d, 1))) }

// pause waits for until. If the request ends first it aborts the handler, since
// returning would pass half an answer off as a whole one.
func pause[T any](r *http.Request, until <-chan T) {
	select {
	case <-until:
	case <-r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}
