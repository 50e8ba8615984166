package arena

import (
	"encoding/xml"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 10, "how many worlds the report draws for each scenario")
	chartFile = flag.String("chart", "", "print the report, and write its chart to this file")
)

var (
	limitEvent     = event{"Adaptive limit", limitScenarios, 60, adaptiveLimits}
	slowLimitEvent = event{"At 10 calls a second", limitScenarios, 10, adaptiveLimits}
	queueEvent     = event{"Queue", queueScenarios, 60, queues}
	tenantEvent    = event{"Tenants", tenantScenarios, 60, tenantSharers}
	breakerEvent   = event{"Breaker", breakerScenarios, 60, breakers}
)

func TestReport(t *testing.T) {
	if *chartFile == "" {
		t.Skip("make arena runs this")
	}
	require.Positive(t, *seeds, "-seeds")
	hold := func(e event) standings {
		s := e.hold(t, *firstSeed, *seeds)
		fmt.Println(s.table())
		return s
	}
	limits, slowLimits, queue, tenants, breaker := hold(limitEvent), hold(slowLimitEvent), hold(queueEvent), hold(tenantEvent), hold(breakerEvent)
	fmt.Printf("Means of seeds %d to %d. %s ran more calls than the limit.\n\n", *firstSeed, *firstSeed+*seeds-1, overLimit)
	fmt.Println(header("", "bulkhead", "Best peer") +
		limits.summary("Adaptive limit, mean of eleven scenarios", meanServed) +
		limits.summary("Its worst scenario", worstServed) +
		slowLimits.summary("Its mean at 10 calls/s", meanServed) +
		limits.only(0, 3).summary("Callers tied up under overload", mostTiedUp) +
		queue.summary("Queue, worst of three deadlines", worstServed) +
		tenants.only(2, 3).summary("Quiet tenants beside eight slow ones", meanServed) +
		tenants.only(3, 4).summary("One tenant alone", meanServed) +
		breaker.only(0, 1).summary("Breaker, outage and recovery", meanServed) +
		breaker.only(1, 2).summary("Breaker, half of calls fail", meanServed))
	require.NoError(t, os.WriteFile(*chartFile, []byte(limits.chart()), 0o644))
}

// The bounds leave room for the noise of a few seeds.
func TestAdaptiveLimitServesNearlyWhatTheBestFixedOneDoes(t *testing.T) {
	for _, tt := range []struct {
		event       event
		seeds       uint64
		mean, worst float64
	}{{limitEvent, 1, 93, 80}, {slowLimitEvent, 4, 89, 65}} {
		tt.event.contestants = tt.event.contestants[:1]
		scores := tt.event.hold(t, *firstSeed, tt.seeds).scores[0]
		assert.Greater(t, meanServed.of(scores), tt.mean, tt.event.name)
		assert.Greater(t, worstServed.of(scores), tt.worst, tt.event.name)
		assert.Less(t, mostTiedUp.of(scores[:3]), 2.5, tt.event.name)
		assert.False(t, slices.ContainsFunc(scores, func(s score) bool { return s.overLimit }))
	}
}

// A peer that was wired wrongly would make us look good.
func TestEveryContestantServesLightTrafficInFull(t *testing.T) {
	light := scenario{"Light", func(w *world) {
		w.till, w.patience = leadIn+10, 50*w.mean
		w.arrive(constant(w.capacity / 5))
	}}
	s := event{"All", []scenario{light}, 60, slices.Concat(adaptiveLimits, queues, tenantSharers, breakers)}.hold(t, 1, 1)
	for i, c := range s.contestants {
		assert.Greater(t, s.scores[i][0].served, 99.0, c.name)
	}
}

func TestFixedLimitRejectsWhatErlangBPredicts(t *testing.T) {
	const load = 1.5
	w := drawWorld(scenario{"Erlang", func(w *world) {
		w.newServer, w.till, w.patience = unlimited, 200, 100*w.mean
		w.arrive(constant(load * w.capacity))
	}}, 1, 60)
	want := 1.0
	for slots := 1.0; slots <= w.workers; slots++ {
		want = 1 / (1 + slots/(load*w.workers*want))
	}
	r := w.play(t, contestant{start: plainLimit}, int(w.workers))
	assert.InDelta(t, want, r.rejected/r.offered, 0.015)
	assert.InEpsilon(t, load*w.workers*(1-want), r.tiedUp, 0.02)
	assert.Equal(t, int(math.Round(w.workers)), r.peak)
}

func TestSummarySetsOurWorstBesideTheBestPeer(t *testing.T) {
	s := standings{
		event{name: "A & B", scenarios: []scenario{{name: "x"}}, contestants: []contestant{{name: "a", ours: true}, {name: "b", ours: true}, {name: "c"}, {name: "d"}}},
		[][]score{{{99, 1.1, false}}, {{97, 1.4, false}}, {{60, 1.2, false}}, {{84, 3, true}}},
	}
	assert.Equal(t, "| served | 97% | 84%† d |\n", s.summary("served", meanServed))
	assert.Equal(t, "| tied up | 1.4× | 1.2× c |\n", s.summary("tied up", mostTiedUp))
	var svg struct {
		Labels []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(s.chart()), &svg))
	assert.Equal(t, []string{"x", "a", "99%", "b", "97%", "c", "60%", "d", "84%"}, svg.Labels[1:])
}
