package board

import (
	"slices"
	"time"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/steer"
)

// orders are in the order of their records, and have no key twice. So they are what compaction would leave.
type orders []steer.Order

// put replaces the order that has a key. Nil only deletes it.
func (all *orders) put(key format.Key, fresh *steer.Order) {
	*all = slices.DeleteFunc(*all, func(o steer.Order) bool { return format.OrderKey(key.Group, o) == key })
	if fresh != nil {
		*all = append(*all, *fresh)
	}
}

func (g *Group) applyOrder(key format.Key, value []byte, offset int64) (err error) {
	var fresh *steer.Order
	if value != nil {
		if fresh, err = format.DecodeOrder(key, value); err != nil {
			return err
		}
	}
	g.stored.put(key, fresh)

	// An order that comes a second time must not undo a later one that is lost. Without leader epochs
	// the logs may part sooner than was found, so an order that is later than all others is new wherever it is.
	latest := fresh != nil && fresh.At.After(g.latestAt)
	if latest {
		g.latestAt = fresh.At
	}
	if latest || offset >= g.board.readBelow {
		g.obeyed.put(key, fresh)
	}
	return nil
}

// NewestOrder returns the offset of the group's last order, or -1.
func (g *Group) NewestOrder() int64 { return g.newest }

// InForce returns the orders that a running member obeys at a time. It leaves out those that make no difference.
func (g *Group) InForce(now time.Time) steer.Orders { return g.obeyed.effective(now) }

// Stored is InForce for a member that starts now, and so knows nothing of a lost log.
func (g *Group) Stored(now time.Time) steer.Orders { return g.stored.effective(now) }

func (all orders) effective(now time.Time) (effective steer.Orders) {
	for _, o := range all {
		if !o.Until.IsZero() && !now.Before(o.Until) {
			continue
		}
		effective = slices.DeleteFunc(effective, func(earlier steer.Order) bool {
			return ends(o.Kind, earlier.Kind) && o.Covers(earlier.Topic, earlier.Partition)
		})
		lifts := o.Kind == steer.Resume || o.Kind != steer.Pause && o.Limit == 0
		isException := slices.ContainsFunc(effective, func(earlier steer.Order) bool {
			return ends(o.Kind, earlier.Kind) && earlier.Covers(o.Topic, o.Partition)
		})
		if !lifts || isException {
			effective = append(effective, o)
		}
	}
	return effective
}

// ends reports whether an order of one kind ends an earlier one that it covers. A pause ends none, since it may run out.
func ends(later, earlier steer.Kind) bool {
	return later == steer.Resume && earlier == steer.Pause || later == earlier && later != steer.Pause
}
