// Package terminal writes for people at a terminal.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/millrace/millrace/internal/show"
)

// IsTerminal reports whether a reader or a writer is one.
func IsTerminal[T any](stream T) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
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
		narrow.WriteString(show.Cell(strings.TrimSuffix(line, "\n"), width) + "\n")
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
