package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 760
	labelWidth = 230
	barWidth   = 420
	rowHeight  = 20
)

var charted = []string{"empty", "10ms", "publish"}

// chart draws the rates of the charted workloads as SVG, each to its own scale. It needs them all.
func chart(all []results) (svg string, ok bool) {
	var b strings.Builder
	y := 0
	for _, name := range charted {
		i := slices.IndexFunc(all, func(r results) bool { return r.name == name })
		if i < 0 {
			return "", false
		}
		y = all[i].draw(&b, y+rowHeight+12)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, chartWidth, y+rowHeight, b.String()), true
}

// draw adds a title at y and a bar for each contender, with a line for its spread. It returns the last row's y.
func (r results) draw(b *strings.Builder, y int) int {
	rates, top := make([]figure, len(r.contenders)), 0.0
	for i := range rates {
		rates[i] = r.of(i, func(s sample) float64 { return s.Rate })
		top = max(top, rates[i].high)
	}
	x := func(rate float64) float64 { return labelWidth + barWidth*rate/top }

	fmt.Fprintf(b, "<text x=\"12\" y=\"%d\" font-size=\"14\" font-weight=\"bold\">Messages a second: %s</text>\n", y, html.EscapeString(r.title))
	y += 4
	for i, c := range r.contenders {
		y += rowHeight
		colour := "#1f6feb"
		if strings.HasPrefix(c.name, "raw ") || strings.HasPrefix(c.name, "watermill-kafka") {
			colour = "#adb5bd"
		}
		fmt.Fprintf(b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, y, html.EscapeString(c.name))
		fmt.Fprintf(b, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, labelWidth, y-11, max(1, x(rates[i].median)-labelWidth), colour)
		fmt.Fprintf(b, `<path d="M%.1f %dH%.1f" stroke="black"/>`, x(rates[i].low), y-4, x(rates[i].high))
		fmt.Fprintf(b, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", x(rates[i].high)+6, y, grouped(rates[i].median))
	}
	return y
}
