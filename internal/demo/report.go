package demo

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const barWidth = 18 // the table fits 80 columns

// report prints the table, and fails if a message was lost.
func report(out io.Writer, results []result) error {
	fastest, lost := 0.0, 0
	for _, r := range results {
		fastest = max(fastest, r.perSecond)
		lost += r.lost
	}

	var table strings.Builder
	const row = "%-20s %10s %-*s %14s %4s %8s\n"
	fmt.Fprintf(&table, row, "model", "messages/s", barWidth, "", "most in flight", "lost", "repeated")
	for _, r := range results {
		fmt.Fprintf(&table, row, r.model, fmt.Sprintf("%.0f", r.perSecond), barWidth, bar(r.perSecond/fastest),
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
	eighths := int(math.Ceil(share * barWidth * 8))
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}

// progress is a bar on a terminal, and one line anywhere else.
type progress struct{ bar *progressbar.ProgressBar }

func newProgress(status io.Writer, label string) progress {
	if file, ok := status.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		_, _ = fmt.Fprintf(status, "%s...\n", label)
		status = io.Discard
	}
	return progress{progressbar.NewOptions(messages,
		progressbar.OptionSetWriter(status),
		progressbar.OptionSetDescription(fmt.Sprintf("%-20s", label)),
		progressbar.OptionSetWidth(barWidth),
		progressbar.OptionShowCount(),
		progressbar.OptionSetPredictTime(false),
		progressbar.OptionThrottle(50*time.Millisecond),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish(),
	)}
}

// A bar that cannot be drawn is no reason to stop.
func (p progress) step() { _ = p.bar.Add(1) }
func (p progress) end()  { _ = p.bar.Finish() }
