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
	Owner    Rule = "owner"
	Overlap  Rule = "overlap"
	Limit    Rule = "limit"
	Repeat   Rule = "repeat"
	Accounts Rule = "accounts"
	Paused   Rule = "pause"
	Rate     Rule = "rate"
	InFlight Rule = "in-flight"
	Parked   Rule = "parked"
	Probes   Rule = "probes"
	Resume   Rule = "resume"
	Stall    Rule = "stall"
	Exit     Rule = "exit"
	Vacuous  Rule = "vacuous"
)

// The rules that only the scenarios with transactions have.
const (
	Once     Rule = "once"
	Attempt  Rule = "attempt"
	Sequence Rule = "sequence"
	Entry    Rule = "entry"
	Atomic   Rule = "atomic"
)

// The rules that only the steered scenarios can break.
const (
	Request Rule = "request"
	Skip    Rule = "skip"
	Park    Rule = "park"
	Shown   Rule = "status"
)

// Violation is one breach of a rule.
type Violation struct {
	Rule   Rule
	Detail string
}

// Report is the verdict on a scenario, and how much it rests on.
type Report struct {
	Violations []Violation

	Messages, Outputs, Letters, Commits int
	Faults                              map[history.Kind]int // those that struck

	// Commands counts the operators' commands that took effect, and Moments the moments at which skips and rewinds did. A request counts in each partition.
	Commands map[history.Command]int
	Moments  map[history.Moment]int

	// The repeats that a hard fault explains, and those behind a nack in their batch.
	FaultRepeats, BatchRepeats int

	// Refused counts the calls that outages failed, and LoneParked the healthy messages that they parked as they may.
	Refused, LoneParked int

	// Strict is the share of deliveries whose repeat no hard fault would have explained.
	Strict float64

	// LongestWait is that of a message for its handler, not counting faults.
	LongestWait time.Duration
}

// checker holds a history, arranged for the rules.
type checker struct {
	*history.History
	report Report

	logs     []*partitionLog                        // each partition's from the oldest
	messages []*message                             // of all logs, each partition's as they were written
	at       map[identity]*message                  // of the last pass
	claims   map[ownedPartition][]*claim            // by their beginnings
	upsets   []history.Fault                        // all but the graceful ones, by Begin
	nacks    map[ownedPartition][]*history.Delivery // the live ones
	trials   []*trial
	effects  []*effect // in the order of their commits
}

// History applies every rule.
func History(h *history.History) Report {
	c := &checker{History: new(*h)}
	c.report = Report{
		Outputs: len(h.Outputs), Letters: len(h.Letters), Commits: len(h.Commits),
		Faults: map[history.Kind]int{}, Commands: map[history.Command]int{}, Moments: map[history.Moment]int{},
	}
	c.indexEffects()
	c.indexLogs()
	c.report.Messages = len(c.at)
	c.indexFaults()
	c.indexMessages()
	c.indexAbortedParkings()
	c.indexInstances()
	c.indexClaims()
	c.indexDirectives()
	c.indexTrials()

	c.checkLog()
	c.checkRequests()
	c.checkSkips()
	c.checkParks()
	c.checkLooks()
	c.checkCommits() // also notes what each commit covers, on which the excuses rest
	c.checkLoss()
	c.indexExcuses()
	c.checkOutputs() // also notes whose outputs a reader sees, for which no repeat has an excuse
	c.checkAtomicity()
	c.checkOrder()
	c.checkBatchesByKey()
	c.checkOwners()
	c.checkOverlaps()
	c.checkRepeats()
	c.checkAccounts()
	c.checkTrials()
	c.checkResumptions()
	c.checkStalls()
	c.checkComebacks()
	c.checkExits()
	c.checkRestarts()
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
