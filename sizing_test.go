package bulkhead_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead"
)

func TestSize(t *testing.T) {
	for name, tc := range map[string]struct {
		load                         bulkhead.Load
		minimum, withHeadroom, limit int
		rejection                    float64
		capped                       bool
	}{
		"KYC":                 {bulkhead.Load{Rate: 5, P99: 4 * time.Second, TotalCeiling: 50}, 20, 25, 30, 0.00846, false},
		"small pool":          {bulkhead.Load{Rate: 5, P99: 200 * time.Millisecond}, 1, 2, 5, 0.00307, false},
		"small pool, capped":  {bulkhead.Load{Rate: 5, P99: 200 * time.Millisecond, TotalCeiling: 2}, 1, 2, 2, 0.2, true},
		"split, rounded down": {bulkhead.Load{Rate: 60, P99: 200 * time.Millisecond, TotalCeiling: 59, Replicas: 12}, 1, 2, 4, 0.01538, true},
		"exactly the ceiling": {bulkhead.Load{Rate: 5, P99: 4 * time.Second, TotalCeiling: 30}, 20, 25, 30, 0.00846, false},
		"low mean":            {bulkhead.Load{Rate: 5, P99: 4 * time.Second, Mean: time.Second}, 20, 25, 25, 0, false},
		"mean above the p99":  {bulkhead.Load{Rate: 5, P99: time.Second, Mean: 4 * time.Second}, 20, 25, 30, 0.00846, false},
		"100 × 0.07 is 7":     {bulkhead.Load{Rate: 100, P99: 70 * time.Millisecond, MaxRejection: 0.5}, 7, 9, 9, 0.12210, false},
		"50 × 1.1 is 55":      {bulkhead.Load{Rate: 50, P99: time.Second, Headroom: 0.1, MaxRejection: 0.5}, 50, 55, 55, 0.05375, false},
		"a trickle":           {bulkhead.Load{Rate: 1e-300, P99: 1}, 1, 2, 2, 0, false},
		"a million":           {bulkhead.Load{Rate: 1e6, P99: time.Second}, 1_000_000, 1_250_000, 1_250_000, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := bulkhead.Size(tc.load)
			require.NoError(t, err)
			assert.Equal(t, []int{tc.minimum, tc.withHeadroom, tc.limit}, []int{p.Minimum, p.WithHeadroom, p.Limit})
			assert.InDelta(t, tc.rejection, p.Rejection, 1e-5)
			assert.Equal(t, tc.capped, p.Capped)
		})
	}
}

func TestSizeShowsTheLeanLimit(t *testing.T) {
	for ceiling, want := range map[int][2]int{0: {2500, 18}, 100: {100, 18}, 12: {12, 12}} {
		p, err := bulkhead.Size(bulkhead.Load{Rate: 1000, P99: 2 * time.Second, Mean: 10 * time.Millisecond, TotalCeiling: ceiling})
		require.NoError(t, err)
		assert.Equal(t, want, [2]int{p.Limit, p.Lean})
	}
}

func TestRejectionAtAgreesWithTheTextbookRecurrence(t *testing.T) {
	for _, load := range []float64{0.01, 1, 20, 1000, 100_000} {
		want := 1.0
		for limit := range int(load*1.02) + 30 {
			if limit < 100 || limit%499 == 0 {
				assert.InEpsilon(t, want, bulkhead.Plan{Concurrency: load}.RejectionAt(limit), 1e-9, "%v at %d", load, limit)
			}
			want = load * want / (float64(limit+1) + load*want)
		}
	}
}

func TestSizeRefusesNonsense(t *testing.T) {
	for want, load := range map[string]bulkhead.Load{
		"Load.Rate is 0":                              {P99: time.Second},
		"Load.Rate is -1":                             {Rate: -1, P99: time.Second},
		"Load.Rate is NaN":                            {Rate: math.NaN(), P99: time.Second},
		"Load.Rate is +Inf":                           {Rate: math.Inf(1), P99: time.Second},
		"needs 1.25e+300 slots, more than MaxLimit":   {Rate: 1e300, P99: time.Second},
		"needs 2e+06 slots, more than MaxLimit":       {Rate: 1_999_990, P99: time.Second, Headroom: 1e-9, MaxRejection: 1e-9},
		"Load.P99 is 0s":                              {Rate: 1},
		"at a Load.Mean of 1h0m0s needs":              {Rate: 1000, P99: time.Second, Mean: time.Hour},
		"Load.Mean is -1s":                            {Rate: 1, P99: time.Second, Mean: -time.Second},
		"Load.Headroom is 25":                         {Rate: 1, P99: time.Second, Headroom: 25},
		"Load.Headroom is NaN":                        {Rate: 1, P99: time.Second, Headroom: math.NaN()},
		"Load.MaxRejection is 1":                      {Rate: 1, P99: time.Second, MaxRejection: 1},
		"Load.TotalCeiling is -1":                     {Rate: 1, P99: time.Second, TotalCeiling: -1},
		"Load.Replicas is -1":                         {Rate: 1, P99: time.Second, Replicas: -1},
		"fleet ceiling among them with bulkheadredis": {Rate: 1, P99: time.Second, TotalCeiling: 5, Replicas: 6},
	} {
		_, err := bulkhead.Size(load)
		assert.ErrorContains(t, err, want)
	}
}

func TestRunningBulkheadRejectsWhatSizePredicts(t *testing.T) {
	for _, load := range []bulkhead.Load{
		{Rate: 5, P99: 200 * time.Millisecond, TotalCeiling: 2},
		{Rate: 5, P99: 4 * time.Second},
		{Rate: 50, P99: 2300 * time.Millisecond, Mean: 500 * time.Millisecond, TotalCeiling: 25},
	} {
		inBubble(t, fmt.Sprint(load.Rate, " at ", load.P99), func(t *testing.T) {
			plan, err := bulkhead.Size(load)
			require.NoError(t, err)
			b, f := newBulkhead(t, bulkhead.Config{Limit: plan.Limit, Timeout: bulkhead.NoTimeout}), newFlow(1)
			const calls = 60_000 // rejections come in clumps, so fewer would be noisy
			f.send(load.Rate, time.Duration(calls/load.Rate)*time.Second, func() func() error {
				latency := load.P99
				if load.Mean > 0 {
					latency = time.Duration(f.random.ExpFloat64() * float64(load.Mean))
				}
				return func() error { return b.Do(t.Context(), taking(latency)) }
			}).wait()
			t.Logf("limit %d: predicted %.2f%%, measured %.2f%%", plan.Limit, 100*plan.Rejection, 100*f.share(&f.rejected))
			assert.InEpsilon(t, plan.Rejection, f.share(&f.rejected), 0.15)
		})
	}
}
