package cli

import (
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/show"
)

// mostNamed bounds the names in one cell or sentence.
const mostNamed = 5

// tally counts names, and keeps the order in which they first came. The zero value is empty.
type tally struct {
	names []string
	of    map[string]int
}

func (t *tally) add(name string) {
	if t.of == nil {
		t.of = map[string]int{}
	}
	if t.of[name]++; t.of[name] == 1 {
		t.names = append(t.names, name)
	}
}

// list returns the first few names, safe for a terminal.
func (t *tally) list() string { return t.counts("%[2]s") }

// counts returns the first few counts and names, each in a format such as "%d from %s".
func (t *tally) counts(format string) string {
	parts := convert(t.names[:min(len(t.names), mostNamed)], func(name string) string {
		return fmt.Sprintf(format, t.of[name], show.Cell(name, nameWidth))
	})
	if len(t.names) > mostNamed {
		parts = append(parts, fmt.Sprintf("and %d more", len(t.names)-mostNamed))
	}
	return strings.Join(parts, ", ")
}
