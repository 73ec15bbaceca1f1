package control

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/cluster"
	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
)

const (
	// receiptWait is how long the members get to report. One that is well needs a fraction of a second.
	receiptWait = 3 * time.Second
	receiptPoll = 25 * time.Millisecond
)

// PauseOptions describe a pause.
type PauseOptions struct {
	// By and Reason are shown with the pause, and may have 200 and 500 bytes. An empty By means the process's user and host.
	By, Reason string
	// For ends the pause after this long, by the members' clocks. Zero means that it lasts until Resume.
	For time.Duration
}

// ResumeOptions describe the end of a pause.
type ResumeOptions struct {
	// By and Reason are as in PauseOptions.
	By, Reason string
}

// LimitOptions describe limits. Nil leaves a limit as it is, and zero lifts it.
type LimitOptions struct {
	// By and Reason are as in PauseOptions.
	By, Reason string
	// Rate is the most messages a second, and InFlight the most in flight, for each subscription of each
	// member. So three members at a Rate of 50 run 150 a second. InFlight needs KeyConcurrent or Unordered.
	Rate     *float64
	InFlight *int
}

// Receipt says whether one member has applied a change.
type Receipt struct {
	Member
	// Problem says why it has not, and is empty if it has.
	Problem string
	// InFlight counts the messages of the scope that the member still had in flight when it applied the change.
	InFlight int
}

// Pause starts no more messages in a scope, until Resume. Messages in flight go on, and members stay in their group.
//
// The pause is stored unless there is an error, and holds through restarts, also for a group that is stopped.
// Pause waits up to 3 s for the members, and returns a Receipt for each. Replacing a pause of the same scope replaces its For too.
func (c *Client) Pause(ctx context.Context, scope Scope, options PauseOptions) ([]Receipt, error) {
	note, err := newNote(options.By, options.Reason)
	if err = errors.Join(err, check.NotNegative("For", options.For)); err != nil {
		return nil, err
	}
	order := steer.Order{Kind: steer.Pause, Note: note}
	if options.For > 0 {
		order.Until = note.At.Add(options.For)
	}
	return c.give(ctx, scope, order)
}

// Resume ends the operators' pauses in a scope, and exempts it from a wider one. It ends
// no pause of the program, a handler or the breaker. It stores and waits as Pause does.
func (c *Client) Resume(ctx context.Context, scope Scope, options ResumeOptions) ([]Receipt, error) {
	note, err := newNote(options.By, options.Reason)
	if err != nil {
		return nil, err
	}
	return c.give(ctx, scope, steer.Order{Kind: steer.Resume, Note: note})
}

// Limit slows a group, or one of its topics. Where a member's own limit is lower, that one holds. A
// limit for the group replaces the earlier ones of its topics. Limit stores and waits as Pause does.
func (c *Client) Limit(ctx context.Context, scope Scope, options LimitOptions) ([]Receipt, error) {
	note, err := newNote(options.By, options.Reason)
	var orders []steer.Order
	if rate := options.Rate; rate != nil {
		orders = append(orders, steer.Order{Kind: steer.Rate, Note: note, Limit: *rate})
		if !(*rate >= 0) || math.IsInf(*rate, 0) {
			err = fmt.Errorf("invalid Rate: %v is not a number of messages a second; zero lifts the limit", *rate)
		}
	}
	if n := options.InFlight; n != nil {
		orders = append(orders, steer.Order{Kind: steer.InFlight, Note: note, Limit: float64(*n)})
		if *n < 0 || *n > math.MaxInt32 {
			err = fmt.Errorf("invalid InFlight: %d is not between 0 and %d", *n, math.MaxInt32)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case len(orders) == 0:
		return nil, errors.New("no limit: set Rate, InFlight or both")
	case len(scope.Partitions) > 0:
		return nil, errors.New("invalid Partitions: a limit is for a group or a topic")
	}
	return c.give(ctx, scope, orders...)
}

// give stores orders for a scope, and waits for the members.
func (c *Client) give(ctx context.Context, scope Scope, orders ...steer.Order) ([]Receipt, error) {
	return run(ctx, c, func(k *call) ([]Receipt, error) {
		s, err := k.surveyFor(scope)
		if err != nil {
			return nil, err
		}
		partitions := scope.Partitions
		if len(partitions) == 0 {
			partitions = []int32{steer.EveryPartition}
		}
		var records []*sarama.ProducerMessage
		for _, o := range orders {
			for _, partition := range partitions {
				o.Topic, o.Partition = scope.Topic, partition
				record, err := format.Encode(format.OrderKey(scope.Group, o), &o)
				if err != nil {
					return nil, err
				}
				records = append(records, record)
			}
		}
		stored, err := c.writer.Write(k.ctx, records...)
		if err != nil {
			return nil, fmt.Errorf("cannot store the change, though a write that got no answer may yet arrive: %w", err)
		}
		before := map[*steer.Report]bool{}
		for _, m := range s.Members {
			before[s.reports.Of(m.ID)] = true
		}
		limitsInFlight := slices.ContainsFunc(orders, func(o steer.Order) bool { return o.Kind == steer.InFlight && o.Limit > 0 })
		return k.awaitReceipts(s, change{scope, stored, before, limitsInFlight}), nil
	})
}

// change is orders that are stored.
type change struct {
	scope Scope
	end   steer.Place // is the place after them
	// before holds the reports from before the change. After a truncation, one of those can seem to have read beyond end.
	before         map[*steer.Report]bool
	limitsInFlight bool
}

// awaitReceipts returns what is known when all members have reported, or after receiptWait. A failure to find out is each one's Problem.
func (k *call) awaitReceipts(s *survey, c change) []Receipt {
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

func (c change) readBy(report *steer.Report) bool {
	return report != nil && !c.before[report] && report.Read.TopicID == c.end.TopicID && report.Read.Offset >= c.end.Offset
}

// sendsNoReports completes a sentence about a member.
const sendsNoReports = "sends no reports: it has no Control, has another control topic, or may not write to this one"

func (c change) receipt(m cluster.Member, report *steer.Report) Receipt {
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
