package outcome

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead/internal/adaptive"
	"github.com/bulkhead/bulkhead/internal/circuit"
	"github.com/bulkhead/bulkhead/internal/stats"
)

func TestWhatEachOutcomeMeans(t *testing.T) {
	type meaning struct {
		counter stats.Counter
		result  circuit.Result
		load    adaptive.Outcome
	}
	meanings := map[Outcome]meaning{
		Succeeded:     {stats.Succeeded, circuit.Success, adaptive.Succeeded},
		AnsweredNo:    {stats.Succeeded, circuit.Success, adaptive.Succeeded},
		Redirected:    {stats.Succeeded, circuit.Redirect, adaptive.Unknown},
		Ignored:       {stats.Ignored, circuit.Ignored, adaptive.Unknown},
		CallerSlow:    {stats.Ignored, circuit.Ignored, adaptive.Unknown},
		CutShort:      {stats.Ignored, circuit.Doubtful, adaptive.Abandoned},
		MarkedIgnored: {stats.Ignored, circuit.Ignored, adaptive.Unknown},
		CutOverdue:    {stats.Failed, circuit.Doubtful, adaptive.Abandoned},
		Failed:        {stats.Failed, circuit.Failure, adaptive.Unknown},
		Overloaded:    {stats.Failed, circuit.Failure, adaptive.Overloaded},
		TimedOut:      {stats.TimedOut, circuit.Failure, adaptive.Overloaded},
		Panicked:      {stats.Panicked, circuit.Failure, adaptive.Unknown},
	}
	for o := Succeeded; o <= Panicked; o++ {
		e := Ending{Outcome: o}
		assert.Equal(t, meanings[o], meaning{o.Counter(), e.ForCircuits().Result, e.ForAdaptive()}, o)
	}
}

func TestStreamThatItsCallerLeavesShowsThatTheDependencyWorks(t *testing.T) {
	e := Ending{Call: circuit.Call{Answered: true, Latency: time.Second}, Outcome: Ignored, Took: time.Minute}
	assert.Equal(t, circuit.Success, e.ForCircuits().Result)
	assert.Equal(t, adaptive.Succeeded, e.ForAdaptive())
	e.Latency = time.Minute
	assert.Equal(t, circuit.Ignored, e.ForCircuits().Result, "unless it had fallen silent")
}

func TestPanicStandsWhereverItHappened(t *testing.T) {
	for o := Succeeded; o <= Panicked; o++ {
		merged := []Outcome{o.MergeNested(Panicked), Panicked.MergeNested(o), o.WithNested(Panicked, false), Panicked.WithNested(o, false)}
		assert.Equal(t, []Outcome{Panicked, Panicked, Panicked, Panicked}, merged, o)
	}
}
