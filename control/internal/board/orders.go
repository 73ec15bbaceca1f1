package board

import (
	"slices"
	"time"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/internal/steer"
)

// order is an order on a Board.
type order struct {
	steer.Order
	lost bool // says that it was read from a log that is gone, and has not been met in the present one
}

func (g *Group) applyOrder(key format.Key, value []byte) error {
	at := slices.IndexFunc(g.orders, func(o order) bool { return format.OrderKey(key.Group, o.Order) == key })
	if value == nil {
		if at >= 0 {
			g.orders = slices.Delete(g.orders, at, at+1)
		}
		return nil
	}
	fresh, err := format.DecodeOrder(key, value)
	if err != nil {
		return err
	}
	if at >= 0 {
		// The same record comes again after a retry, or when a truncated log is read afresh. So do the older ones of its key.
		switch held := &g.orders[at]; {
		case fresh.At.Equal(held.At):
			held.lost = false
			return nil
		case held.lost && fresh.At.Before(held.At):
			return nil
		}
		g.orders = slices.Delete(g.orders, at, at+1)
	}
	g.orders = append(g.orders, order{Order: *fresh})
	return nil
}

// NewestOrder returns the offset of the group's last order, or -1.
func (g *Group) NewestOrder() int64 { return g.newest }

// InForce returns the orders that a running member obeys at a time. It leaves out those that make no difference.
func (g *Group) InForce(now time.Time) steer.Orders { return g.effective(now, true) }

// Stored is InForce for a member that starts now, and so knows nothing of a lost log.
func (g *Group) Stored(now time.Time) steer.Orders { return g.effective(now, false) }

func (g *Group) effective(now time.Time, withLost bool) (effective steer.Orders) {
	for _, o := range g.orders {
		if o.lost && !withLost || !o.Until.IsZero() && !now.Before(o.Until) {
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
			effective = append(effective, o.Order)
		}
	}
	return effective
}

// ends reports whether an order of one kind ends an earlier one that it covers. A pause ends none, since it may run out.
func ends(later, earlier steer.Kind) bool {
	return later == steer.Resume && earlier == steer.Pause || later == earlier && later != steer.Pause
}
