package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// results holds a workload's samples, by contender and round.
type results struct {
	workload
	samples [][]sample
}

// figure is a median, and the range of the middle half of its values.
type figure struct{ median, low, high float64 }

func figureOf(values []float64) figure {
	sorted := slices.Sorted(slices.Values(values))
	last := len(sorted) - 1
	return figure{(sorted[last/2] + sorted[(last+1)/2]) / 2, sorted[last/4], sorted[last-last/4]}
}

func (f figure) String() string {
	return fmt.Sprintf("%s (%s–%s)", grouped(f.median), grouped(f.low), grouped(f.high))
}

func (r results) of(contender int, value func(sample) float64) figure {
	var values []float64
	for _, s := range r.samples[contender] {
		values = append(values, value(s))
	}
	return figureOf(values)
}

// ratio compares rates round by round, since the machine's speed drifts.
func (r results) ratio(contender, to int) figure {
	var ratios []float64
	for round, s := range r.samples[contender] {
		ratios = append(ratios, s.Rate/r.samples[to][round].Rate)
	}
	return figureOf(ratios)
}

// peerOf returns the first contender that reads in the same way: from the channel, or not.
func (r results) peerOf(i int) int {
	onChannel := func(c contender) bool { return strings.HasSuffix(c.name, ", channel") }
	return slices.IndexFunc(r.contenders, func(c contender) bool { return onChannel(c) == onChannel(r.contenders[i]) })
}

type column struct {
	title string
	cell  func(contender int) string
}

func (r results) columns() (columns []column) {
	median := func(title string, value func(sample) float64) column {
		return column{title, func(i int) string { return grouped(r.of(i, value).median) }}
	}
	if r.pace == 0 {
		columns = append(columns,
			median("Messages/s", func(s sample) float64 { return s.Rate }),
			column{"To " + r.contenders[0].name, func(i int) string { return r.ratioCell(i, r.peerOf(i)) }})
		if raw := slices.IndexFunc(r.contenders, func(c contender) bool { return c.name == rawSaramaName }); raw > 0 && r.handler.sleep == 0 {
			columns = append(columns, column{"To " + rawSaramaName, func(i int) string { return r.ratioCell(i, raw) }})
		}
	}
	if r.relays {
		columns = append(columns, column{"At equal settings", r.equalSettingsCell})
	}
	if r.handler.sleep > 0 {
		columns = append(columns, median("Running", func(s sample) float64 { return s.Running }))
	}
	if r.pace > 0 || r.perCall > 0 {
		columns = append(columns,
			median("p50, ms", func(s sample) float64 { return s.P50 }),
			column{"p99, ms", func(i int) string { return r.of(i, func(s sample) float64 { return s.P99 }).String() }})
	}
	return append(columns,
		median("CPU, µs", func(s sample) float64 { return s.CPU }),
		median("Allocs", func(s sample) float64 { return s.Allocs }),
		median("Peak MB", func(s sample) float64 { return s.Megabytes }))
}

func (r results) ratioCell(contender, to int) string {
	if contender == to {
		return "1"
	}
	return r.ratio(contender, to).String()
}

// equalSettingsCell compares a relay with the watermill-kafka that publishes as safely. It is empty if that one was not run.
func (r results) equalSettingsCell(i int) string {
	wanted := safePeerName
	if name := r.contenders[i].name; name == peerName || strings.HasSuffix(name, ", acks=1") {
		wanted = peerName
	}
	peer := slices.IndexFunc(r.contenders, func(c contender) bool { return c.name == wanted })
	if peer < 0 {
		return ""
	}
	return r.ratioCell(i, peer)
}

// table is Markdown.
func (r results) table() string {
	var b strings.Builder
	columns := r.columns()
	b.WriteString("| |")
	for _, c := range columns {
		b.WriteString(" " + c.title + " |")
	}
	b.WriteString("\n|---|" + strings.Repeat("--:|", len(columns)) + "\n")
	for i, contender := range r.contenders {
		b.WriteString("| " + contender.name + " |")
		for _, c := range columns {
			b.WriteString(" " + c.cell(i) + " |")
		}
		b.WriteString("\n")
	}
	return b.String()
}

// grouped rounds to three digits or two decimals, and groups the thousands.
func grouped(x float64) string {
	switch {
	case x < 9.995:
		return strconv.FormatFloat(x, 'f', 2, 64)
	case x < 99.95:
		return strings.TrimSuffix(strconv.FormatFloat(x, 'f', 1, 64), ".0")
	}
	unit := math.Pow(10, max(0, math.Floor(math.Log10(x))-2))
	digits := strconv.FormatFloat(math.Round(x/unit)*unit, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
