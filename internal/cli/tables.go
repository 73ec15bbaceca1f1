package cli

import (
	"encoding/hex"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/terminal"
)

// nameWidth is for what an operator copies into a filter, so it cuts only the absurd.
const nameWidth = 100

func utc(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

func writeSummary(out io.Writer, summary []dlq.SummaryRow) error {
	rows := [][]string{{"COUNT", "QUEUED", "HELD", "OLDEST", "GROUP", "HANDLER", "ERROR"}}
	for _, row := range summary {
		rows = append(rows, []string{
			strconv.Itoa(row.Count), strconv.Itoa(row.Queued), held(row), utc(row.Oldest),
			terminal.Cell(row.Group, nameWidth), terminal.Cell(row.Handler, nameWidth), terminal.Cell(row.Error, 100),
		})
	}
	return terminal.Table(out, rows)
}

func held(row dlq.SummaryRow) string {
	const most = 3
	if row.Held == 0 {
		return "0"
	}
	heads := convert(row.HeldBy[:min(most, len(row.HeldBy))], func(id dlq.ID) string { return string(id) })
	if len(row.HeldBy) > most {
		heads = append(heads, "…")
	}
	return fmt.Sprintf("%d behind %s", row.Held, strings.Join(heads, ","))
}

// writeEntries shows the source topic before the columns that a narrow terminal cuts off.
func (s *session) writeEntries(out io.Writer, entries []dlq.Entry) error {
	rows := [][]string{{"ID", "STATE", "PARKED", "SOURCE", "ERROR", "HANDLER", "GROUP", "KEY", "PAYLOAD"}}
	for _, e := range convert(entries, s.decode) {
		rows = append(rows, []string{
			string(e.ID), state(e.Entry), utc(e.FailedAt), terminal.Cell(e.Record.Topic, 40), errorCell(e.Error, 48), terminal.Cell(e.Handler, 24),
			terminal.Cell(e.Group, 24), terminal.Cell(e.key(), 20), terminal.Cell(e.value(), 30),
		})
	}
	return terminal.NarrowTable(out, rows)
}

func errorCell(text string, width int) string {
	firstLine, _, _ := strings.Cut(text, "\n")
	return terminal.Cell(withoutPackages(firstLine), width)
}

var javaPackage = regexp.MustCompile(`\b(?:[a-z]\w*\.){2,}([A-Z][\w$]*(?:Exception|Error))\b`)

// withoutPackages shortens the names of Java's exceptions, whose packages would fill a column.
func withoutPackages(text string) string { return javaPackage.ReplaceAllString(text, "$1") }

func state(e dlq.Entry) string {
	switch {
	case e.State == dlq.Held:
		return "held behind " + string(e.HeldBy)
	case !e.DueAt.IsZero():
		return "due " + utc(e.DueAt)
	case e.Edited:
		return e.State.String() + ", edited"
	case !e.Replayable:
		return e.State.String() + ", no replay"
	}
	return e.State.String()
}

func writeEntry(out io.Writer, e decodedEntry) error {
	record, origin, replay := e.Record, terminal.Cell(e.Record.Topic, nameWidth), "by its consumer"
	if record.Offset >= 0 {
		origin += fmt.Sprintf(", partition %d, offset %d", record.Partition, record.Offset)
	}
	if !e.Replayable {
		replay = "only with --to-source or --to-topic: no consumer serves it"
	}
	parked := utc(e.FailedAt)
	if e.FailedAt.IsZero() {
		parked = "unknown: its writer records no time"
	}
	rows := [][]string{
		{"ID", string(e.ID)},
		{"State", state(e.Entry)},
		{"Cause", terminal.Cell(e.Cause(), nameWidth)},
		{"From", origin},
		{"Written", utc(record.Timestamp)},
		{"Parked", parked},
		{"Group", terminal.Cell(e.Group, nameWidth)},
		{"Handler", terminal.Cell(e.Handler, nameWidth)},
		{"Attempts", fmt.Sprintf("%d, with %s", e.Attempts, count(e.Replays, "replay", "replays"))},
		{"Replay", replay},
		{"Key", orNone(e.key())},
	}
	for _, header := range record.Headers {
		rows = append(rows, []string{"Header", terminal.Line(header.Key) + ": " + orNone(header.Value)})
	}
	if err := terminal.Table(out, rows); err != nil {
		return err
	}

	value, size := terminal.Text(e.longValue()), count(len(record.Value), "byte", "bytes")
	if e.valueJSON != nil {
		size += ", decoded"
	} else if !utf8.Valid(record.Value) {
		value = hex.Dump(record.Value)
	} else if len(record.Value) == 0 {
		value = orNone(record.Value)
	}
	_, err := fmt.Fprintf(out, "\nError:\n%s\n\nPayload, %s:\n%s\n", indent(terminal.Text(e.Error)), size, indent(value))
	return err
}

func orNone(b []byte) string {
	switch {
	case b == nil:
		return "(none)"
	case len(b) == 0:
		return "(empty)"
	}
	return terminal.Line(b)
}

// indent keeps other people's lines from passing for ours.
func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  ")
}

func count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
