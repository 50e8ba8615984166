package main

import (
	"encoding/json"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const (
	boardTitle = "Bulkheads"
	boardUID   = "bulkhead-fleet"
)

type panel struct {
	title, unit, description string
	queries                  []query
}

// In a query, CHOSEN stands for the matchers of the board's variables.
type query struct{ legend, expr string }

const chosen = `job=~"$job", instance=~"$instance", bulkhead=~"$bulkhead"`

// panels stand two in a row. Those that end in "> 0" leave out the many series
// of a fleet that have nothing to report.
var panels = []panel{
	{"Time at capacity", units.PercentUnit, "The share of time with every slot taken, on the fullest replica.", []query{
		{"{{bulkhead}}", `max by (bulkhead) (rate(bulkhead_saturated_seconds_total{CHOSEN}[$__rate_interval]))`},
	}},
	{"Rejections by reason", units.RequestsPerSecond, "Calls that were turned away, or that only a dry run let in.", []query{
		{"{{bulkhead}}: {{reason}}", `sum by (bulkhead, reason) (rate(bulkhead_rejections_total{CHOSEN}[$__rate_interval])) > 0`},
		{"{{bulkhead}}: dry run", `sum by (bulkhead) (rate(bulkhead_dry_run_rejections_total{CHOSEN}[$__rate_interval])) > 0`},
	}},
	{"Limit and use", units.Short, "Slots in force, slots in use and waiting calls, over all replicas.", []query{
		{"{{bulkhead}}: limit", `sum by (bulkhead) (bulkhead_limit{CHOSEN})`},
		{"{{bulkhead}}: in use", `sum by (bulkhead) (bulkhead_in_flight_calls{CHOSEN})`},
		{"{{bulkhead}}: waiting", `sum by (bulkhead) (bulkhead_waiting_calls{CHOSEN}) > 0`},
	}},
	{"Failures", units.PercentUnit, "The share of calls that ended in an error, a timeout or a panic.", []query{
		{"{{bulkhead}}", `sum by (bulkhead) (rate(bulkhead_calls_total{CHOSEN, outcome=~"error|timeout|panic"}[$__rate_interval]))` +
			` / (sum by (bulkhead) (rate(bulkhead_calls_total{CHOSEN, outcome!="ignored"}[$__rate_interval])) > 0)`},
	}},
	{"Latency", units.Seconds, "How long calls held a slot. Only calls that ended count: see Oldest running call for the others.", []query{
		{"{{bulkhead}}: p50", `histogram_quantile(0.5, sum by (bulkhead, le) (rate(bulkhead_call_duration_seconds_bucket{CHOSEN}[$__rate_interval])))`},
		{"{{bulkhead}}: p99", `histogram_quantile(0.99, sum by (bulkhead, le) (rate(bulkhead_call_duration_seconds_bucket{CHOSEN}[$__rate_interval])))`},
	}},
	{"Oldest running call", units.Seconds, "A line that keeps rising is a call that is stuck.", []query{
		{"{{bulkhead}}", `max by (bulkhead) (bulkhead_oldest_call_age_seconds{CHOSEN})`},
	}},
	{"Circuits that are not closed", units.Short, "Replicas in each state, and keys whose own circuit is open.", []query{
		{"{{bulkhead}}: {{state}}", `sum by (bulkhead, state) (bulkhead_circuit_state{CHOSEN, state!="closed"}) > 0`},
		{"{{bulkhead}}: open keys", `sum by (bulkhead) (bulkhead_open_keys{CHOSEN}) > 0`},
	}},
	{"Overdue calls", units.Short, "Calls that hold a slot past their timeout, on each replica.", []query{
		{"{{bulkhead}} on {{instance}}", `sum by (bulkhead, instance) (bulkhead_overdue_calls{CHOSEN}) > 0`},
	}},
}

var source = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

// board returns the JSON that Grafana imports.
func board() (string, error) {
	//nolint:staticcheck // only the newest Grafana imports the schema that replaces this one
	b := dashboard.NewDashboardBuilder(boardTitle).
		Uid(boardUID).Refresh("30s").Time("now-1h", "now").
		Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(variable("job", "Job", `label_values(bulkhead_limit{bulkhead!=""}, job)`)).
		WithVariable(variable("instance", "Replica", `label_values(bulkhead_limit{job=~"$job", bulkhead!=""}, instance)`)).
		WithVariable(variable("bulkhead", "Bulkhead", `label_values(bulkhead_limit{job=~"$job"}, bulkhead)`).AllValue(".+"))
	for i, p := range panels {
		b.WithPanel(p.builder().Id(uint32(i + 1)))
	}
	built, err := b.Build()
	if err != nil {
		return "", err
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(built)
	return text.String(), err
}

func variable(name, label, query string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(name).Label(label).Datasource(source).
		Query(dashboard.StringOrMap{String: &query}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".*").
		Current(dashboard.VariableOption{
			Text:  dashboard.StringOrArrayOfString{String: new("All")},
			Value: dashboard.StringOrArrayOfString{String: new("$__all")},
		})
}

func (p panel) builder() *timeseries.PanelBuilder {
	b := timeseries.NewPanelBuilder().Title(p.title).Description(p.description).Datasource(source).
		Span(12).Height(8).Unit(p.unit).Min(0).NoValue("None").
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
	if p.unit == units.PercentUnit {
		b.AxisSoftMax(1)
	}
	for i, q := range p.queries {
		b.WithTarget(prometheus.NewDataqueryBuilder().RefId(string(rune('A' + i))).Range().
			Expr(strings.ReplaceAll(q.expr, "CHOSEN", chosen)).LegendFormat(q.legend))
	}
	return b
}
