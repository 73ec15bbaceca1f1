// Package check judges a history. It needs no broker, and runs none of Millrace's code.
package check

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// Rule names a promise. docs/chaos.md states each.
type Rule string

// The rules.
const (
	Log      Rule = "log"
	Phantom  Rule = "phantom"
	Lost     Rule = "lost"
	Commit   Rule = "commit"
	Order    Rule = "order"
	Hold     Rule = "hold"
	Overlap  Rule = "overlap"
	Limit    Rule = "limit"
	Repeat   Rule = "repeat"
	Accounts Rule = "accounts"
	Stall    Rule = "stall"
	Exit     Rule = "exit"
	Vacuous  Rule = "vacuous"
)

// Violation is one breach of a rule.
type Violation struct {
	Rule   Rule
	Detail string
}

// Report is the verdict on a scenario, and how much it rests on.
type Report struct {
	Violations []Violation

	Messages, Letters int
	Faults            map[history.Kind]int

	// The repeats that a hard fault explains, and those behind a nack in their batch.
	FaultRepeats, BatchRepeats int

	// Strict is the share of deliveries whose repeat no hard fault would have explained.
	Strict float64

	// LongestWait is that of a message for its handler, not counting hard faults.
	LongestWait time.Duration
}

// checker holds a history, arranged for the rules.
type checker struct {
	*history.History
	report Report

	messages []*message // each partition's in order
	at       map[history.Place]*message
	hard     []history.Fault                        // by Begin
	nacks    map[ownedPartition][]*history.Delivery // the live ones
}

// History applies every rule.
func History(h *history.History) Report {
	c := &checker{History: new(*h)}
	c.report = Report{Messages: len(h.Records), Letters: len(h.Letters), Faults: map[history.Kind]int{}}
	c.indexFaults()
	c.indexMessages()

	c.checkLog()
	c.checkLoss()
	c.checkOrder()
	c.checkOverlaps()
	c.checkRepeats()
	c.checkAccounts()
	c.checkStalls()
	c.checkExits()
	c.checkStrictness()
	return c.report
}

func (c *checker) violate(rule Rule, format string, args ...any) {
	c.report.Violations = append(c.report.Violations, Violation{rule, fmt.Sprintf(format, args...)})
}

func describe(d *history.Delivery) string {
	what := "delivery"
	if isReplay(d) {
		what = "replay"
	}
	return fmt.Sprintf("the %s of %v in %v (%v to %v, %s)", what, d.Place, d.Process, d.Begin, d.End, d.Outcome)
}
