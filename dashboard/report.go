package dashboard

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"time"

	"github.com/bulkhead/bulkhead"
	"github.com/bulkhead/bulkhead/internal/export"
	"github.com/bulkhead/bulkhead/internal/stats"
)

// report is the JSON form. It is spelled out, and not bulkhead.Stats itself, so
// that scripts get labels and seconds, and keep working when a Go field is renamed.
type report struct {
	Started    time.Time `json:"started"`        // tells the page that another process is answering
	Uptime     float64   `json:"uptime_seconds"` // monotonic, so rates survive a step of the wall clock
	Now        time.Time `json:"now"`
	Bounds     []float64 `json:"bucket_bounds_seconds"`
	Bulkheads  []entry   `json:"bulkheads"`
	AdviceYAML string    `json:"advice_yaml"`
}

type entry struct {
	Name     string  `json:"name"`
	Timeout  float64 `json:"timeout_seconds"` // 0: none
	Ceiling  int     `json:"ceiling"`
	Critical bool    `json:"critical"`
	DryRun   bool    `json:"dry_run"`

	ConfiguredLimit int     `json:"configured_limit"`
	Limit           int     `json:"limit"`
	InFlight        int     `json:"in_flight"`
	Waiting         int     `json:"waiting"`
	Circuit         string  `json:"circuit"`
	OpenKeys        int     `json:"open_keys"`
	Oldest          float64 `json:"oldest_seconds"`
	Overdue         int     `json:"overdue"`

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

	ID      string        `json:"id"`
	Advice  advice        `json:"advice"`
	Status  status        `json:"status"`
	Recent  recent        `json:"recent"`
	Running []runningCall `json:"running,omitempty"`
	History []point       `json:"history,omitempty"`
}

// recent is the figures that the page shows as the present.
type recent struct {
	figures
	Levels      levels  `json:"levels"`
	EndedWindow float64 `json:"ended_window_seconds"` // how far back Failed and Mean reach
	Stuck       bool    `json:"stuck"`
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
	verdict bulkhead.Verdict
}

// runningCall has no field for the key, which may be a secret.
type runningCall struct {
	Age      float64 `json:"age_seconds"`
	Priority string  `json:"priority"`
	Method   string  `json:"method,omitempty"`
	Host     string  `json:"host,omitempty"`
}

var priorityNames = map[bulkhead.Priority]string{bulkhead.Urgent: "urgent", bulkhead.Normal: "normal", bulkhead.Background: "background"}

// mostRunning is how many calls are listed: enough to show what they have in common.
const mostRunning = 5

// newReport includes the history of the bulkheads with the given IDs, or of "all".
func newReport(started time.Time, bulkheads []*bulkhead.Bulkhead, withHistory []string) *report {
	r := &report{
		Started: started, Uptime: time.Since(started).Seconds(), Now: time.Now(),
		Bounds: []float64{}, Bulkheads: make([]entry, len(bulkheads)),
	}
	var past stats.Past
	wanted, twins := map[string]bool{}, map[string]int{}
	for _, id := range withHistory {
		wanted[id] = true
	}
	for i, b := range bulkheads {
		s, e := b.Stats(), &r.Bulkheads[i]
		stats.ReadPast(b, &past)
		w := newWindows(past.Steps)
		*e = newEntry(&s, b.Advise())
		e.ID = idOf(s.Name, twins[s.Name])
		twins[s.Name]++
		e.Recent = recent{w.figures(), levelsOf(&w, s.Critical), w.ended.Length.Seconds(), w.stuck(&s)}
		e.Status = statusOf(&s, &past, &w, e.Advice.verdict == bulkhead.VerdictDependencySlow)
		if e.Status.Level >= warn || e.Recent.Stuck {
			e.Running = oldestCalls(b)
		}
		if wanted[e.ID] || wanted["all"] {
			e.History = pointsOf(past.Steps, &w)
		}
		if i == 0 { // every histogram has the same
			for _, bound := range s.Latency.Bounds {
				r.Bounds = append(r.Bounds, bound.Seconds())
			}
		}
	}
	r.AdviceYAML = adviceYAML(r.Bulkheads)
	return r
}

// idOf is short whatever the name, and the same in every process and as other
// bulkheads come and go. twins counts the earlier bulkheads with this name.
func idOf(name string, twins int) string {
	sum := sha256.Sum256(fmt.Append(nil, twins, " ", name))
	return hex.EncodeToString(sum[:8])
}

func oldestCalls(b *bulkhead.Bulkhead) (oldest []runningCall) {
	all := b.Running()
	for _, c := range all[:min(len(all), mostRunning)] {
		oldest = append(oldest, runningCall{c.Age.Seconds(), priorityNames[c.Priority], c.Method, c.Host})
	}
	return oldest
}

func newEntry(s *bulkhead.Stats, a bulkhead.Advice) entry {
	return entry{
		Name: s.Name, Timeout: max(s.Timeout, 0).Seconds(), Ceiling: s.Ceiling, Critical: s.Critical, DryRun: s.DryRun,
		ConfiguredLimit: s.ConfiguredLimit, Limit: s.Limit, InFlight: s.InFlight, Waiting: s.Waiting, Circuit: s.Circuit.String(),
		OpenKeys: s.OpenKeys, Oldest: s.Oldest.Seconds(), Overdue: s.Overdue,
		Admitted: s.Admitted, Rejected: s.Rejected, Canceled: s.Canceled, RejectedBy: s.RejectedBy,
		Succeeded: s.Succeeded, Failed: s.Failed, Ignored: s.Ignored, TimedOut: s.TimedOut, Panicked: s.Panicked,
		Fallbacks: s.Fallbacks, Skipped: s.Skipped, AbandonedBodies: s.AbandonedBodies, WouldReject: s.WouldReject,
		SaturatedTime: s.SaturatedTime.Seconds(), Saturation: s.Saturation,
		Latency: histogram{s.Latency.Counts, s.Latency.Count, s.Latency.Sum},
		Wait:    histogram{s.Wait.Counts, s.Wait.Count, s.Wait.Sum},
		Advice:  advice{a.Verdict.String(), a.Limit, a.Why, a.Verdict},
	}
}

// byReason is written as an object with a key for each reason. A map would do,
// but encoding one allocates for every key.
type byReason [len(bulkhead.Stats{}.RejectedBy)]uint64

func (counts *byReason) MarshalJSON() ([]byte, error) {
	out := append(make([]byte, 0, 192), '{')
	for reason, n := range counts {
		out = append(append(append(out, '"'), export.Reason.Values[reason]...), `":`...) // labels need no escaping
		out = append(strconv.AppendUint(out, n, 10), ',')
	}
	out[len(out)-1] = '}'
	return out, nil
}
