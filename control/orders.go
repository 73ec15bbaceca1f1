package control

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/steer"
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

// Change is what has come of a Pause, a Resume or a Limit.
type Change struct {
	// Receipts has one element for each member of the group.
	Receipts []Receipt
	// EndedPauses and EndedLimits were in force, and the change has ended or replaced them, wholly or within its scope.
	EndedPauses []Pause
	EndedLimits []Limit
	// Unheard says that the control topic has no report of the group. Its members may have no Control, or another topic.
	Unheard bool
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
// Pause waits up to 3 s for the members, and returns a Receipt for each. A pause with For ends no pause that has none.
func (c *Client) Pause(ctx context.Context, scope Scope, options PauseOptions) (Change, error) {
	note, err := newNote(options.By, options.Reason)
	if err = errors.Join(err, check.NotNegative("For", options.For)); err != nil {
		return Change{}, err
	}
	order := steer.Order{Kind: steer.Pause, Note: note}
	if options.For > 0 {
		order.Until = note.At.Add(options.For)
	}
	return c.give(ctx, scope, order)
}

// Resume ends the operators' pauses in a scope, and exempts it from a wider one. It ends
// no pause of the program, a handler or the breaker. It stores and waits as Pause does.
func (c *Client) Resume(ctx context.Context, scope Scope, options ResumeOptions) (Change, error) {
	note, err := newNote(options.By, options.Reason)
	if err != nil {
		return Change{}, err
	}
	return c.give(ctx, scope, steer.Order{Kind: steer.Resume, Note: note})
}

// Limit slows a group, or one of its topics. Where a member's own limit is lower, that one holds. A
// limit for the group replaces the earlier ones of its topics. Limit stores and waits as Pause does.
func (c *Client) Limit(ctx context.Context, scope Scope, options LimitOptions) (Change, error) {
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
		return Change{}, err
	case len(orders) == 0:
		return Change{}, errors.New("no limit: set Rate, InFlight or both")
	case len(scope.Partitions) > 0:
		return Change{}, errors.New("invalid Partitions: a limit is for a group or a topic")
	}
	return c.give(ctx, scope, orders...)
}

// give stores orders for a scope, and waits for the members.
func (c *Client) give(ctx context.Context, scope Scope, orders ...steer.Order) (Change, error) {
	return run(ctx, c, func(k *call) (Change, error) {
		s, err := k.surveyFor(scope)
		if err != nil {
			return Change{}, err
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
					return Change{}, err
				}
				records = append(records, record)
			}
		}
		var change Change
		change.EndedPauses, change.EndedLimits = export(endedBy(c.orders(scope.Group), orders, scope))
		stored, err := c.writer.Write(k.ctx, records...)
		if err != nil {
			return Change{}, fmt.Errorf("cannot store the change, though a write that got no answer may yet arrive: %w", err)
		}
		before := map[*steer.Report]bool{}
		for _, m := range s.Members {
			before[s.reports.Of(m.ID)] = true
		}
		limitsInFlight := slices.ContainsFunc(orders, func(o steer.Order) bool { return o.Kind == steer.InFlight && o.Limit > 0 })
		change.Receipts = k.awaitReceipts(s, storedOrders{scope, stored, before, limitsInFlight})
		heard := func() bool { return s.reports.LastReading("") != nil }
		change.Unheard = !heard() && s.reports.Update(time.Time{}, heard) == nil && !heard()
		return change, nil
	})
}

// endedBy returns the orders in force that new ones for a scope end or replace, wholly or in part.
func endedBy(inForce, fresh steer.Orders, scope Scope) steer.Orders {
	return slices.DeleteFunc(inForce, func(old steer.Order) bool {
		overlaps := (old.Topic == "" || scope.Topic == "" || old.Topic == scope.Topic) &&
			(old.Partition == steer.EveryPartition || len(scope.Partitions) == 0 || slices.Contains(scope.Partitions, old.Partition))
		sameScope := overlaps && old.Topic == scope.Topic && (old.Partition == steer.EveryPartition) == (len(scope.Partitions) == 0)
		return !slices.ContainsFunc(fresh, func(o steer.Order) bool {
			switch o.Kind {
			case steer.Resume:
				return old.Kind == steer.Pause && overlaps
			case steer.Pause:
				return old.Kind == steer.Pause && sameScope && old.Until.IsZero() == o.Until.IsZero()
			case steer.Rate, steer.InFlight:
			}
			return old.Kind == o.Kind && old.Limit > 0 && overlaps
		})
	})
}
