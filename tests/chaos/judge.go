package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// shownPerRule is how many violations of one rule are printed for a scenario.
const shownPerRule = 5

// totals counts a killed node once, though every scenario beside it records it.
type totals struct{ messages, faults, commits, excused, violations int }

// judge checks each scenario under dir and prints the result. A violation is an error.
func judge(out io.Writer, dir string) (total totals, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return total, err
	}
	var rows, details bytes.Buffer
	writeHeading(&rows)
	faults := map[history.Fault]bool{}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		h, err := history.Load(filepath.Join(dir, entry.Name()))
		if err != nil {
			return total, err
		}
		report := check.History(h)
		writeRow(&rows, h.Scenario.Name, report)
		writeViolations(&details, h.Scenario.Name, report.Violations)
		for _, fault := range h.Faults {
			faults[fault] = true
		}
		total.faults = len(faults)
		total.messages += report.Messages
		total.commits += report.Commits
		total.excused += report.FaultRepeats
		total.violations += len(report.Violations)
	}
	if total == (totals{}) {
		return total, fmt.Errorf("%s has no directory with a history", dir)
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = rows.WriteTo(table) // Flush reports a failure
	if err := table.Flush(); err != nil {
		return total, err
	}
	_, err = fmt.Fprintf(out, "\n%s%d messages, %d faults, %d commits, %d repeats excused by a fault, %d violations\n",
		&details, total.messages, total.faults, total.commits, total.excused, total.violations)
	if total.violations > 0 {
		err = fmt.Errorf("the histories in %s break the rules", dir)
	}
	return total, err
}

func writeHeading(rows *bytes.Buffer) {
	rows.WriteString("scenario\tmessages\t")
	for _, kind := range history.Kinds {
		fmt.Fprintf(rows, "%s\t", kind)
	}
	rows.WriteString("repeats: fault\tbatch\tdead letters\trefused\tlone\tstrict\twait\tverdict\n")
}

func writeRow(rows *bytes.Buffer, name string, r check.Report) {
	fmt.Fprintf(rows, "%s\t%d\t", name, r.Messages)
	for _, kind := range history.Kinds {
		fmt.Fprintf(rows, "%d\t", r.Faults[kind])
	}
	verdict := "ok"
	if len(r.Violations) > 0 {
		verdict = "FAILED"
	}
	fmt.Fprintf(rows, "%d\t%d\t%d\t%d\t%d\t%.0f%%\t%v\t%s\n",
		r.FaultRepeats, r.BatchRepeats, r.Letters, r.Refused, r.LoneParked, 100*r.Strict, r.LongestWait.Round(100*time.Millisecond), verdict)
}

func writeViolations(details *bytes.Buffer, name string, violations []check.Violation) {
	var rules []check.Rule
	byRule := map[check.Rule][]string{}
	for _, v := range violations {
		if byRule[v.Rule] == nil {
			rules = append(rules, v.Rule)
		}
		byRule[v.Rule] = append(byRule[v.Rule], v.Detail)
	}
	for _, rule := range rules {
		all := byRule[rule]
		fmt.Fprintf(details, "%s: %d against the rule %q\n", name, len(all), rule)
		for _, detail := range all[:min(len(all), shownPerRule)] {
			fmt.Fprintf(details, "    %s\n", detail)
		}
	}
}
