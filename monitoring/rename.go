package main

import (
	"regexp"
	"strings"

	"github.com/prometheus/otlptranslator"

	"github.com/bulkhead/bulkhead/internal/export"
)

// labelPlaces are where a label's name can stand, as opposed to the same word in
// a sentence: a matcher, a list after "by" or "without", an annotation, a legend,
// and a variable's query.
var labelPlaces = regexp.MustCompile(`\w+(=~?|!=)\\?"|\b(by|without) \([^)]*\)|\$labels\.\w+|\{\{\w+\}\}|, \w+\)`)

var word = regexp.MustCompile(`\w+`)

// toOTel rewrites rules or a board for metrics that reach Prometheus through
// OpenTelemetry, under that project's default translation of names.
func toOTel(text string) string {
	metrics, labels := otelNames()
	text = rename(text, metrics)
	text = labelPlaces.ReplaceAllStringFunc(text, func(place string) string { return rename(place, labels) })
	// Grafana wants a title and a uid of its own for each board.
	return strings.NewReplacer(`"`+boardTitle+`"`, `"`+boardTitle+` (OpenTelemetry)"`, boardUID, boardUID+"-otel").Replace(text)
}

func rename(text string, names map[string]string) string {
	return word.ReplaceAllStringFunc(text, func(old string) string {
		if name, ok := names[old]; ok {
			return name
		}
		return old
	})
}

// otelNames maps the names of bulkheadprom to those that bulkheadotel's get in Prometheus.
func otelNames() (metrics, labels map[string]string) {
	namer := otlptranslator.NewMetricNamer("", otlptranslator.UnderscoreEscapingWithSuffixes)
	metrics, labels = map[string]string{}, map[string]string{}
	for _, m := range export.Scalars {
		otel := otlptranslator.Metric{Name: m.OTel, Unit: m.Unit, Type: otlptranslator.MetricTypeGauge}
		if m.Kind == export.Counter {
			otel.Type = otlptranslator.MetricTypeMonotonicCounter
		}
		metrics[m.Prom] = must(namer.Build(otel))
	}
	for _, m := range export.Histograms {
		name := must(namer.Build(otlptranslator.Metric{Name: m.OTel, Unit: export.Seconds, Type: otlptranslator.MetricTypeHistogram}))
		for _, part := range []string{"_bucket", "_sum", "_count"} {
			metrics[m.Prom+part] = name + part
		}
	}
	var labelNamer otlptranslator.LabelNamer
	labels[export.NameLabel.Prom] = must(labelNamer.Build(export.NameLabel.OTel))
	for _, label := range export.Labels {
		labels[label.Prom] = must(labelNamer.Build(label.OTel))
	}
	return metrics, labels
}

func must(name string, err error) string {
	if err != nil {
		panic(err)
	}
	return name
}
