package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cli/terminal"
)

// page gathers text, so that it is written at once and with one error. What it is given must be safe on a terminal.
type page struct {
	strings.Builder
	width int // is that of the terminal, to which tables are cut; zero cuts nothing
}

func newPage(out io.Writer) *page { return &page{width: terminal.Width(out)} }

func (p *page) line(format string, values ...any) { _, _ = fmt.Fprintf(p, format+"\n", values...) }

// table adds rows under the headings in the first. It leaves out each column that has nothing to show.
func (p *page) table(rows [][]string) {
	for column := len(rows[0]) - 1; column > 0; column-- {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "-" }) {
			for i, row := range rows {
				rows[i] = slices.Delete(row, column, column+1)
			}
		}
	}
	_ = terminal.TableWithin(p, rows, p.width) // A Builder does not fail.
}

// tableWithRemarks is table, with each row's remark, unless that is empty, indented below it and never cut.
func (p *page) tableWithRemarks(rows [][]string, remarks []string) {
	bare := page{width: p.width}
	bare.table(rows)
	for i, row := range slices.Collect(strings.Lines(bare.String())) {
		p.WriteString(row)
		if remarks[i] != "" {
			p.line("%s", indent(remarks[i]))
		}
	}
}

func (p *page) writeTo(out io.Writer) error {
	_, err := io.WriteString(out, p.String())
	return err
}

// cellOf joins the parts of a cell, and is "-" if there are none.
func cellOf(parts []string) string {
	if len(parts) == 0 {
		return "-"
	}
	return strings.Join(parts, ", ")
}
