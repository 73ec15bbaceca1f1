package main

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/check"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// shownPerRule is how many violations of one rule are printed for a scenario.
const shownPerRule = 5

// totals counts only the faults that struck, and a killed node once, though every scenario beside it records it.
type totals struct {
	scenarios, messages, outputs, faults, commits, excused, violations int

	struck map[history.Kind]int
	broken map[check.Rule]int

	// These are nil unless an operator's command has taken effect.
	commands map[history.Command]tally
	moments  map[history.Moment]tally
}

// tally counts something in the scenarios without transactions, and in those with.
type tally struct{ ordinary, transactional int }

func (t tally) String() string { return fmt.Sprintf("%d+%d", t.ordinary, t.transactional) }

// tallied adds one scenario's counts to the tallies, which may be nil, and returns them.
func tallied[Name comparable](tallies map[Name]tally, counts map[Name]int, transactional bool) map[Name]tally {
	for name, n := range counts {
		if tallies == nil {
			tallies = map[Name]tally{}
		}
		sum := tallies[name]
		if transactional {
			sum.transactional += n
		} else {
			sum.ordinary += n
		}
		tallies[name] = sum
	}
	return tallies
}

// table is the results of scenarios that suffer the same kinds of fault.
type table struct {
	totals
	kinds         []history.Kind
	missed        map[history.Kind]int // the faults of a member that missed their moment
	counted       map[history.Fault]bool
	rows, details bytes.Buffer
}

func newTable(kinds []history.Kind) *table {
	t := &table{kinds: kinds, missed: map[history.Kind]int{}, counted: map[history.Fault]bool{}}
	t.struck, t.broken = map[history.Kind]int{}, map[check.Rule]int{}
	t.rows.WriteString("scenario\tmessages\t")
	for _, kind := range kinds {
		fmt.Fprintf(&t.rows, "%s\t", kind)
	}
	t.rows.WriteString("repeats: fault\tbatch\tdead letters\trefused\tlone\tstrict\twait\tverdict\n")
	return t
}

func (t *table) add(h *history.History, r check.Report) {
	t.writeRow(h.Scenario.Name, r)
	t.writeViolations(h.Scenario.Name, r.Violations)
	for _, fault := range h.Faults {
		if fault.Missed && fault.Process != 0 {
			t.missed[fault.Kind]++
		}
		if !fault.Missed && !t.counted[fault] {
			t.counted[fault] = true
			t.struck[fault.Kind]++
			t.faults++
		}
	}
	for _, v := range r.Violations {
		t.broken[v.Rule]++
	}
	t.commands = tallied(t.commands, r.Commands, h.Scenario.Transactional())
	t.moments = tallied(t.moments, r.Moments, h.Scenario.Transactional())
	t.scenarios++
	t.messages += r.Messages
	t.outputs += r.Outputs
	t.commits += r.Commits
	t.excused += r.FaultRepeats
	t.violations += len(r.Violations)
}

func (t *table) writeRow(name string, r check.Report) {
	fmt.Fprintf(&t.rows, "%s\t%d\t", name, r.Messages)
	for _, kind := range t.kinds {
		fmt.Fprintf(&t.rows, "%d\t", r.Faults[kind])
	}
	verdict := "ok"
	if len(r.Violations) > 0 {
		verdict = "FAILED"
	}
	fmt.Fprintf(&t.rows, "%d\t%d\t%d\t%d\t%d\t%.0f%%\t%v\t%s\n",
		r.FaultRepeats, r.BatchRepeats, r.Letters, r.Refused, r.LoneParked, 100*r.Strict, r.LongestWait.Round(100*time.Millisecond), verdict)
}

func (t *table) writeViolations(name string, violations []check.Violation) {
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
		fmt.Fprintf(&t.details, "%s: %d against the rule %q\n", name, len(all), rule)
		for _, detail := range all[:min(len(all), shownPerRule)] {
			fmt.Fprintf(&t.details, "    %s\n", detail)
		}
	}
}

// print writes nothing for a table without scenarios.
func (t *table) print(out io.Writer) error {
	if t.scenarios == 0 {
		return nil
	}
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = t.rows.WriteTo(columns) // Flush reports a failure
	if err := columns.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(&t.details, "faults: %s\n", listed(t.struck))
	if len(t.missed) > 0 {
		fmt.Fprintf(&t.details, "inflicted at another moment, and not counted: %s\n", listed(t.missed))
	}
	if len(t.commands) > 0 {
		fmt.Fprintf(&t.details, "commands, without+with transactions: %s\nmoments of requests: %s\n", listed(t.commands), listed(t.moments))
	}
	if t.violations > 0 {
		fmt.Fprintf(&t.details, "violations: %s\n", listed(t.broken))
	}
	fmt.Fprintf(&t.details, "%d messages, ", t.messages)
	if t.outputs > 0 {
		fmt.Fprintf(&t.details, "%d outputs, ", t.outputs)
	}
	_, err := fmt.Fprintf(out, "\n%s%d faults, %d commits, %d repeats excused by a fault, %d violations\n\n",
		&t.details, t.faults, t.commits, t.excused, t.violations)
	return err
}

func listed[Name ~string, Count int | tally](counts map[Name]Count) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprintf("%s %v", name, counts[name]))
	}
	return strings.Join(items, ", ")
}
