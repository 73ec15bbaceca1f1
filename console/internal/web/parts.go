package web

import "html/template"

// Tone is the colour of a badge, a notice or a finding, and the name of its class.
type Tone string

// The tones.
const (
	Bad     Tone = "bad"
	Warning Tone = "warning"
	Good    Tone = "good"
	Neutral Tone = "neutral"
)

// Finding is something that needs attention. The template "findings" draws a list of them.
type Finding struct {
	Tone   Tone
	Kind   string // is a word or two, such as "Stuck"
	Link          // says where, and leads to the page on which it can be dealt with
	Detail string
	Error  string // is other people's text, and may be empty
}

// Table is what the template "table" draws.
type Table struct {
	Caption  string
	Headings []string
	Rows     [][]Link
	More     int // counts the rows that are left out
}

// Pager is what the template "pager" draws. An empty address leaves its link out.
type Pager struct{ Text, First, Previous, Next string }

// Glance is a section's part of the overview.
type Glance struct {
	Findings []Finding
	Card     template.HTML // comes from Page.Fragment
	Loading  bool          // says that there may be more findings once a reading has ended
}
