package cli

import (
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/terminal"
	"github.com/millrace/millrace/internal/show"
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
			show.Cell(row.Group, nameWidth), show.Cell(row.Handler, nameWidth), show.Cell(row.Error, 100),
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
			string(e.ID), state(e.Entry), utc(e.FailedAt), show.Cell(e.Record.Topic, 40), errorCell(e.Error, 48), show.Cell(e.Handler, 24),
			show.Cell(e.Group, 24), show.Cell(e.Key(), 20), show.Cell(e.Value(), 30),
		})
	}
	return terminal.NarrowTable(out, errorBeforeTime(rows, terminal.Width(out)))
}

// errorBeforeTime moves PARKED behind ERROR if the error would otherwise be cut to the width.
func errorBeforeTime(rows [][]string, width int) [][]string {
	parked, failed := slices.Index(rows[0], "PARKED"), slices.Index(rows[0], "ERROR")
	if fitting(rows, width) <= failed {
		for i, row := range rows {
			rows[i] = slices.Concat(row[:parked], row[parked+1:failed+1], row[parked:parked+1], row[failed+1:])
		}
	}
	return rows
}

// fitting returns how many of the first columns fit a width, and at least one. All fit a width of zero.
func fitting(rows [][]string, width int) int {
	const gap = 2
	used := -gap
	for column := range rows[0] {
		widest := 0
		for _, row := range rows {
			widest = max(widest, utf8.RuneCountInString(row[column]))
		}
		if used += gap + widest; width > 0 && used > width {
			return max(column, 1)
		}
	}
	return len(rows[0])
}

// fold moves the columns that do not fit a width to a line before each row's remark. Columns of nothing but "-" take no room.
func fold(rows [][]string, remarks []string, width int) ([][]string, []string) {
	kept := make([][]string, len(rows))
	for column := range rows[0] {
		if slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "-" }) {
			for i, row := range rows {
				kept[i] = append(kept[i], row[column])
			}
		}
	}
	n, headings := fitting(kept, width), kept[0]
	for i, row := range kept {
		var moved []string
		for column := n; i > 0 && column < len(row); column++ {
			if row[column] != "-" {
				moved = append(moved, strings.ToLower(headings[column])+": "+row[column])
			}
		}
		kept[i], remarks[i] = row[:n], strings.Trim(strings.Join(moved, "; ")+"\n"+remarks[i], "\n")
	}
	return kept, remarks
}

// failure says on one line how a replay has failed. It keeps the lines of errors.Join, but no stack trace.
func failure(id dlq.ID, text string) string {
	text, _, _ = strings.Cut(text, "\ngoroutine ")
	return fmt.Sprintf("%s failed: %s", id, errorCell(strings.ReplaceAll(strings.TrimSpace(text), "\n", "; "), 200))
}

func errorCell(text string, width int) string {
	firstLine, _, _ := strings.Cut(text, "\n")
	return show.Cell(show.WithoutPackages(firstLine), width)
}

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

func writeEntry(out io.Writer, e show.Entry) error {
	record, origin, replay := e.Record, show.Cell(e.Record.Topic, nameWidth), "by its consumer"
	if record.Offset >= 0 {
		origin += fmt.Sprintf(", partition %d, offset %d", record.Partition, record.Offset)
	}
	if !e.Replayable {
		replay = "only with --to-source or --to-topic: no consumer serves it"
	}
	cause, _ := e.Cause()
	parked := utc(e.FailedAt)
	if e.FailedAt.IsZero() {
		parked = "unknown: its writer records no time"
	}
	rows := [][]string{
		{"ID", string(e.ID)},
		{"State", state(e.Entry)},
		{"Cause", show.Cell(cause, nameWidth)},
		{"From", origin},
		{"Written", utc(record.Timestamp)},
		{"Parked", parked},
		{"Group", show.Cell(e.Group, nameWidth)},
		{"Handler", show.Cell(e.Handler, nameWidth)},
		{"Attempts", fmt.Sprintf("%d, with %s", e.Attempts, count(e.Replays, "replay", "replays"))},
		{"Replay", replay},
		{"Key", orNone(e.Key())},
	}
	for _, header := range record.Headers {
		rows = append(rows, []string{"Header", show.Line(header.Key) + ": " + orNone(header.Value)})
	}
	if err := terminal.Table(out, rows); err != nil {
		return err
	}

	value, size := show.Text(e.LongValue()), count(len(record.Value), "byte", "bytes")
	switch {
	case e.ValueJSON != nil:
		size += ", decoded"
	case !utf8.Valid(record.Value):
		value = hex.Dump(record.Value)
	case len(record.Value) == 0:
		value = orNone(record.Value)
	}
	_, err := fmt.Fprintf(out, "\nError:\n%s\n\nPayload, %s:\n%s\n", indent(show.Text(e.Error)), size, indent(value))
	return err
}

func orNone(b []byte) string {
	switch {
	case b == nil:
		return "(none)"
	case len(b) == 0:
		return "(empty)"
	}
	return show.Line(b)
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
