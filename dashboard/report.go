package dashboard

import (
	"strconv"
	"time"

	"github.com/bulkhead/bulkhead"
)

// report is the JSON form. It is spelled out, and not bulkhead.Stats itself, so
// that scripts get labels and seconds, and keep working when a Go field is renamed.
type report struct {
	Started   time.Time `json:"started"`        // tells the page that another process is answering
	Uptime    float64   `json:"uptime_seconds"` // monotonic, so rates survive a step of the wall clock
	Bounds    []float64 `json:"bucket_bounds_seconds"`
	Bulkheads []entry   `json:"bulkheads"`
}

type entry struct {
	Name     string  `json:"name"`
	Timeout  float64 `json:"timeout_seconds"` // 0: none
	Ceiling  int     `json:"ceiling"`
	Critical bool    `json:"critical"`
	DryRun   bool    `json:"dry_run"`

	ConfiguredLimit int    `json:"configured_limit"`
	Limit           int    `json:"limit"`
	InFlight        int    `json:"in_flight"`
	Waiting         int    `json:"waiting"`
	Circuit         string `json:"circuit"`

	Admitted   uint64   `json:"admitted"`
	Rejected   uint64   `json:"rejected"`
	Canceled   uint64   `json:"canceled"`
	RejectedBy byReason `json:"rejected_by"`

	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
	Ignored   uint64 `json:"ignored"`
	TimedOut  uint64 `json:"timed_out"`
	Panicked  uint64 `json:"panicked"`

	Fallbacks       uint64 `json:"fallbacks"`
	Skipped         uint64 `json:"skipped"`
	AbandonedBodies uint64 `json:"abandoned_bodies"`
	WouldReject     uint64 `json:"would_reject"`

	SaturatedTime float64 `json:"saturated_seconds"`
	Saturation    float64 `json:"saturation"`

	Latency histogram `json:"latency"`
	Wait    histogram `json:"wait"`
	Advice  advice    `json:"advice"`
}

type histogram struct {
	Counts [len(bulkhead.Histogram{}.Counts)]uint64 `json:"counts"`
	Count  uint64                                   `json:"count"`
	Sum    float64                                  `json:"sum_seconds"`
}

type advice struct {
	Verdict string `json:"verdict"`
	Limit   int    `json:"limit"`
	Why     string `json:"why"`
}

func newReport(started time.Time, bulkheads []*bulkhead.Bulkhead) *report {
	r := &report{
		Started: started, Uptime: time.Since(started).Seconds(),
		Bounds: []float64{}, Bulkheads: make([]entry, len(bulkheads)),
	}
	for i, b := range bulkheads {
		s := b.Stats()
		r.Bulkheads[i] = newEntry(&s, b.Advise())
		if i == 0 { // every histogram has the same
			for _, bound := range s.Latency.Bounds {
				r.Bounds = append(r.Bounds, bound.Seconds())
			}
		}
	}
	return r
}

func newEntry(s *bulkhead.Stats, a bulkhead.Advice) entry {
	return entry{
		Name: s.Name, Timeout: max(s.Timeout, 0).Seconds(), Ceiling: s.Ceiling, Critical: s.Critical, DryRun: s.DryRun,
		ConfiguredLimit: s.ConfiguredLimit, Limit: s.Limit, InFlight: s.InFlight, Waiting: s.Waiting, Circuit: s.Circuit.String(),
		Admitted: s.Admitted, Rejected: s.Rejected, Canceled: s.Canceled, RejectedBy: s.RejectedBy,
		Succeeded: s.Succeeded, Failed: s.Failed, Ignored: s.Ignored, TimedOut: s.TimedOut, Panicked: s.Panicked,
		Fallbacks: s.Fallbacks, Skipped: s.Skipped, AbandonedBodies: s.AbandonedBodies, WouldReject: s.WouldReject,
		SaturatedTime: s.SaturatedTime.Seconds(), Saturation: s.Saturation,
		Latency: histogram{s.Latency.Counts, s.Latency.Count, s.Latency.Sum},
		Wait:    histogram{s.Wait.Counts, s.Wait.Count, s.Wait.Sum},
		Advice:  advice{a.Verdict.String(), a.Limit, a.Why},
	}
}

// byReason is written as an object with a key for each reason. A map would do,
// but encoding one allocates for every key.
type byReason [len(bulkhead.Stats{}.RejectedBy)]uint64

func (counts *byReason) MarshalJSON() ([]byte, error) {
	out := append(make([]byte, 0, 192), '{')
	for reason, n := range counts {
		out = append(append(append(out, '"'), bulkhead.Reason(reason).String()...), `":`...) // labels need no escaping
		out = append(strconv.AppendUint(out, n, 10), ',')
	}
	out[len(out)-1] = '}'
	return out, nil
}
