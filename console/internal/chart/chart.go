// Package chart draws small charts as SVG. Their size and colours are in the style sheet.
package chart

import (
	"fmt"
	"html/template"
	"slices"
	"strings"
)

// height is that of every chart, in its own units.
const height = 100

// Bars draws counts side by side, scaled to the largest. class is "spark" for a small chart, and label says in words what it shows.
// title, which may be nil, gives the text that a bar shows under the pointer.
func Bars(class, label string, counts []int, title func(i int) string) template.HTML {
	const step, gap, lowest = 10, 2, 4
	var shapes strings.Builder
	most := slices.Max(append([]int{1}, counts...))
	for i, n := range counts {
		if n == 0 {
			continue
		}
		tall, hint := max(lowest, height*n/most), ""
		if title != nil {
			hint = "<title>" + template.HTMLEscapeString(title(i)) + "</title>"
		}
		fmt.Fprintf(&shapes, `<rect x="%d" y="%d" width="%d" height="%d">%s</rect>`, step*i, height-tall, step-gap, tall, hint)
	}
	return svg(class, label, step*len(counts), shapes.String())
}

// Line draws a small chart of values at even steps, scaled from zero to the largest.
func Line(label string, values []float64) template.HTML {
	const margin = 5 // keeps the stroke inside
	var points strings.Builder
	most := slices.Max(append([]float64{1}, values...))
	for i, value := range values {
		fmt.Fprintf(&points, "%d,%.0f ", i, height-margin-(height-2*margin)*max(value, 0)/most)
	}
	last := len(values) - 1
	return svg("spark", label, last, fmt.Sprintf(`<polygon points="0,%[1]d %[2]s%[3]d,%[1]d"/><polyline points="%[2]s"/>`, height, points.String(), last))
}

func svg(class, label string, width int, shapes string) template.HTML {
	return template.HTML(fmt.Sprintf(`<svg class="%s" role="img" aria-label="%s" viewBox="0 0 %d %d" preserveAspectRatio="none">%s</svg>`,
		class, template.HTMLEscapeString(label), max(width, 1), height, shapes))
}
