package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead/bulkhead"
)

const rate = 20 // calls per second to each dependency

// service calls the three dependencies, and records how each call ends.
type service struct {
	speed int
	lanes [len(profiles)]lane
}

type lane struct {
	*dependency
	call  caller
	tally tally
}

func startService(speed int, listen network, connect func(*dependency) caller) *service {
	s := &service{speed: speed}
	for i, p := range profiles {
		d := startDependency(p, speed, listen)
		s.lanes[i].dependency, s.lanes[i].call = d, connect(d)
	}
	return s
}

func (s *service) stop() {
	for i := range s.lanes {
		s.lanes[i].stop()
	}
}

// send makes calls at a steady rate whether or not earlier ones have returned,
// as customers do, and then waits for them all. Times are the scenario's, whose
// clock runs at the service's speed.
func (s *service) send(ctx context.Context, p progress, length time.Duration, kycSlow func(at time.Duration) bool) error {
	const interval = time.Second / rate
	tick := time.NewTicker(interval / time.Duration(s.speed))
	defer tick.Stop()
	var calls sync.WaitGroup
	for at := time.Duration(0); at < length && ctx.Err() == nil; at += interval {
		s.lanes[kyc].slow.Store(kycSlow(at))
		p.update(s, at, length)
		for i := range s.lanes {
			calls.Go(func() {
				start := time.Now()
				err := s.lanes[i].call(ctx)
				s.lanes[i].tally.record(err, time.Since(start)*time.Duration(s.speed))
			})
		}
		<-tick.C
	}
	calls.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	p.finish(s, length)
	return nil
}

// tally is the record of the calls to one dependency.
type tally struct {
	mu        sync.Mutex
	counts    outcomes
	latencies []time.Duration
}

type outcomes struct{ succeeded, rejected, failed int }

func (o outcomes) lost() int { return o.rejected + o.failed }

func (t *tally) record(err error, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latencies = append(t.latencies, took)
	switch {
	case err == nil:
		t.counts.succeeded++
	case errors.Is(err, bulkhead.ErrRejected):
		t.counts.rejected++
	default:
		t.counts.failed++
	}
}

func (t *tally) outcomes() outcomes {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts
}

// p99 is over all calls, however they ended. There must have been one.
func (t *tally) p99() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	slices.Sort(t.latencies)
	return t.latencies[(len(t.latencies)*99+99)/100-1]
}
