package demo

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/millrace/millrace/internal/cli/terminal"
)

// report prints the table, and fails if a message was lost.
func report(out io.Writer, results []result) error {
	fastest, lost := 0.0, 0
	for _, r := range results {
		fastest = max(fastest, r.perSecond)
		lost += r.lost
	}

	var table strings.Builder
	const row = "%-20s %10s %-*s %14s %4s %8s\n"
	fmt.Fprintf(&table, row, "model", "messages/s", terminal.BarWidth, "", "most in flight", "lost", "repeated")
	for _, r := range results {
		fmt.Fprintf(&table, row, r.model, fmt.Sprintf("%.0f", r.perSecond), terminal.BarWidth, bar(r.perSecond/fastest),
			fmt.Sprint(r.mostInFlight), fmt.Sprint(r.lost), fmt.Sprint(r.repeated))
	}
	if _, err := io.WriteString(out, table.String()); err != nil {
		return err
	}
	if lost > 0 {
		return fmt.Errorf("%d messages were lost", lost)
	}
	return nil
}

// bar draws a share of the full width, in eighths of a cell.
func bar(share float64) string {
	if share <= 0 || math.IsNaN(share) {
		return ""
	}
	eighths := int(math.Ceil(share * terminal.BarWidth * 8))
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}

// newProgress is a bar on a terminal, and one line anywhere else.
func newProgress(status io.Writer, label string) terminal.Progress {
	if !terminal.IsTerminal(status) {
		_, _ = fmt.Fprintf(status, "%s...\n", label)
	}
	return terminal.NewProgress(status, fmt.Sprintf("%-20s", label), messages)
}
