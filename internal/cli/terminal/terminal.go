// Package terminal writes for people at a terminal.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// IsTerminal reports whether a reader or a writer is one.
func IsTerminal[T any](stream T) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Line returns other people's bytes as one line that a terminal only shows:
// control characters, those that reorder text, and invalid UTF-8 are written as escapes.
func Line[T string | []byte](text T) string { return escape(string(text), "") }

// Text is Line, but keeps newlines and tabs.
func Text[T string | []byte](text T) string { return escape(string(text), "\n\t") }

func escape(text, keep string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) || strings.ContainsRune(keep, r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}

// Cell is Line, cut to width characters, and "-" for nothing.
func Cell[T string | []byte](text T, width int) string {
	line := []rune(Line(text[:min(len(text), 4*(width+1))]))
	switch {
	case len(line) == 0:
		return "-"
	case len(line) > width:
		return string(line[:width-1]) + "…"
	}
	return string(line)
}

// NarrowTable is Table, with each line cut to the width of a terminal.
func NarrowTable(out io.Writer, rows [][]string) error { return TableWithin(out, rows, Width(out)) }

// TableWithin is Table, with each line cut to a width. Zero cuts nothing.
func TableWithin(out io.Writer, rows [][]string, width int) error {
	if width < narrowest {
		return Table(out, rows)
	}
	var wide, narrow strings.Builder
	_ = Table(&wide, rows) // a Builder does not fail
	for line := range strings.Lines(wide.String()) {
		narrow.WriteString(Cell(strings.TrimSuffix(line, "\n"), width) + "\n")
	}
	_, err := io.WriteString(out, narrow.String())
	return err
}

// Table writes rows of cells in columns.
func Table(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t")) // Flush tells
	}
	return table.Flush()
}
