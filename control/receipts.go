package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/control/internal/cluster"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
)

const (
	// receiptWait is how long the members get to report. One that is well needs a fraction of a second.
	receiptWait = 3 * time.Second
	receiptPoll = 25 * time.Millisecond
)

// storedOrders are those of one Change.
type storedOrders struct {
	scope Scope
	end   steer.Place // is the place after them
	// before holds the reports from before the change. After a truncation, one of those can seem to have read beyond end.
	before         map[*steer.Report]bool
	limitsInFlight bool
}

// awaitReceipts returns what is known when all members have reported, or after receiptWait. A failure to find out is each one's Problem.
func (k *call) awaitReceipts(s *survey, c storedOrders) []Receipt {
	waiting := func(m cluster.Member) bool { return !c.readBy(s.reports.Of(m.ID)) }
	var err error
	for deadline := time.Now().Add(receiptWait); slices.ContainsFunc(s.Members, waiting); {
		if time.Now().After(deadline) {
			if now, err := k.cluster.Group(s.Name); err == nil { // Those that have left need no receipt.
				s.Members = slices.DeleteFunc(s.Members, func(m cluster.Member) bool { return !slices.Contains(now.Members, m) })
			}
			break
		}
		if !retry.Sleep(receiptPoll, k.ctx.Done()) {
			break
		}
		err = s.readReports()
	}

	receipts := make([]Receipt, len(s.Members))
	for i, m := range s.Members {
		receipts[i] = c.receipt(m, s.reports.Of(m.ID))
		if err != nil && waiting(m) {
			receipts[i].Problem = fmt.Sprintf("its reports cannot be read: %v", err)
		}
	}
	return receipts
}

func (c storedOrders) readBy(report *steer.Report) bool {
	return report != nil && !c.before[report] && report.Read.TopicID == c.end.TopicID && report.Read.Offset >= c.end.Offset
}

// sendsNoReports completes a sentence about a member.
const sendsNoReports = "sends no reports: it has no Control, has another control topic, or may not write to this one"

func (c storedOrders) receipt(m cluster.Member, report *steer.Report) Receipt {
	r := Receipt{Member: memberOf(m, report)}
	switch {
	case report == nil:
		r.Problem = "it " + sendsNoReports
	case !c.readBy(report) && report.Fault != "":
		r.Problem = report.Fault
	case !c.readBy(report):
		r.Problem = fmt.Sprintf("it has not answered, and last reported %v ago; it applies the change once it can read it", time.Since(report.At).Round(time.Second))
	case c.limitsInFlight && !report.LimitsInFlight:
		r.Problem = fmt.Sprintf("its %s model has no limit on messages in flight; a rate does apply", report.Model)
	}
	if c.readBy(report) {
		for _, p := range report.Partitions {
			if c.scope.has(p.Topic, p.Partition) {
				r.InFlight += p.InFlight
			}
		}
	}
	return r
}
