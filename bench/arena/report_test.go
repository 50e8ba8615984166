package arena

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// A measure reduces a contestant's scores in some scenarios to one figure.
type measure struct {
	of     func([]score) float64
	format string
	sign   float64 // 1 if more is better, and -1 if less is
}

var (
	meanServed = measure{func(scores []score) (mean float64) {
		for _, s := range scores {
			mean += s.served / float64(len(scores))
		}
		return mean
	}, "%.0f%%", 1}
	worstServed = measure{func(scores []score) float64 {
		return slices.MinFunc(scores, func(a, b score) int { return cmp.Compare(a.served, b.served) }).served
	}, "%.0f%%", 1}
	mostTiedUp = measure{func(scores []score) float64 {
		return slices.MaxFunc(scores, func(a, b score) int { return cmp.Compare(a.tiedUp, b.tiedUp) }).tiedUp
	}, "%.1f×", -1}
)

// only returns the standings in the scenarios from one index up to another.
func (s standings) only(from, to int) standings {
	s.scenarios, s.scores = s.scenarios[from:to], slices.Clone(s.scores)
	for i, scores := range s.scores {
		s.scores[i] = scores[from:to]
	}
	return s
}

// overLimit marks the figure of a contestant that ran more calls than the user's limit.
const overLimit = "†"

func (m measure) text(scores []score) string {
	text := fmt.Sprintf(m.format, m.of(scores))
	if slices.ContainsFunc(scores, func(s score) bool { return s.overLimit }) {
		text += overLimit
	}
	return text
}

// summary is a row that sets the worst of our configurations beside the best peer.
func (s standings) summary(label string, m measure) string {
	worst, best := -1, -1
	value := func(i int) float64 { return m.sign * m.of(s.scores[i]) }
	for i, c := range s.contestants {
		if c.ours && (worst < 0 || value(i) < value(worst)) {
			worst = i
		} else if !c.ours && (best < 0 || value(i) > value(best)) {
			best = i
		}
	}
	return row(label, m.text(s.scores[worst]), m.text(s.scores[best])+" "+s.contestants[best].name)
}

// table has every contestant's score in every scenario.
func (s standings) table() string {
	names := []string{s.name}
	for _, c := range s.contestants {
		names = append(names, c.name)
	}
	text := header(names...)
	for i, scenario := range s.scenarios {
		cells := []string{scenario.name}
		for _, scores := range s.scores {
			cells = append(cells, meanServed.text(scores[i:i+1]))
		}
		text += row(cells...)
	}
	return text
}

func header(cells ...string) string {
	return row(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// chart draws the table as an SVG of bars, with a column for each contestant.
func (s standings) chart() string {
	const left, top, column, line, fullBar = 200, 62, 136, 24, 90 // pixels
	width, height := left+column*len(s.contestants), top+line*len(s.scenarios)+8
	var svg strings.Builder
	label := func(x, y int, style, text string) {
		fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, style, html.EscapeString(text))
	}
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#ffffff"/>
`, width, height)
	label(12, 24, `font-size="14" font-weight="bold"`, s.name+": calls served in time, as a share of what the best fixed limit serves")
	for j, scenario := range s.scenarios {
		label(left-12, top+line*j+13, `text-anchor="end"`, scenario.name)
	}
	for i, c := range s.contestants {
		x, color := left+column*i, "#8c959f"
		if c.ours {
			color = "#0969da"
		}
		label(x, top-10, `font-weight="bold"`, c.name)
		for j, score := range s.scores[i] {
			y, bar := top+line*j, int(math.Round(score.served/100*fullBar))
			const rect = "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"17\" fill=\"%s\"/>\n"
			fmt.Fprintf(&svg, rect+rect, x, y, fullBar, "#eaeef2", x, y, bar, color)
			label(x+max(bar, fullBar)+4, y+13, "", fmt.Sprintf(meanServed.format, score.served))
		}
	}
	return svg.String() + "</svg>\n"
}
