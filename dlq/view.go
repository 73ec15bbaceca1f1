package dlq

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/dlq/internal/store"
)

// view is the queue as one operation sees it: the letters up to the ends at its start.
type view struct {
	*store.Reader
	ctx     context.Context // also ends when the Queue is closed
	queue   *Queue
	ends    map[int32]int64
	journal journal
}

// operate runs an operation on a connection of its own. what is the verb of its error, as "prune" in "cannot prune queue".
func (q *Queue) operate(ctx context.Context, what string, operation func(*view) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot %s queue %q: %w", what, q.config.Topic, err)
		}
	}()
	ctx, cancel := q.tasks.Bind(ctx)
	defer cancel()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	reader := store.NewReader(ctx, q.store)
	defer reader.Close()
	return operation(&view{Reader: reader, ctx: ctx, queue: q})
}

// open notes where the queue's partitions end, and reads the state topic.
func (v *view) open() (err error) {
	if err := v.Locate(); err != nil {
		return err
	}
	if v.StateID() == "" {
		v.queue.writer.MissState()
	}
	if v.ends, err = v.Ends(); err != nil {
		return err
	}
	return v.ReadState()
}

// search says how to go through the entries.
type search struct {
	query Query
	// whole reads to the end, which an operation that resolves needs in order to know the copies.
	whole bool
	// passOver, which may be nil, leaves out matches before Skip and Limit count them.
	passOver func(*store.Found) bool
	// onHeld, which may be nil, gets the head of each held entry that the scan comes to, whether that entry matches or not.
	onHeld func(head format.ID)
}

// find opens the view, and calls visit for each entry that the search selects, while that wants more.
func (v *view) find(s search, visit func(*store.Found) (more bool)) error {
	filter, err := newFilter(v.ctx, s.query, v.queue.config.Codec)
	if err != nil {
		return err
	}
	defer filter.logDoubts(v.queue.logger)
	selector, err := newSelector(s.query)
	if err != nil {
		return err
	}
	if err := v.open(); err != nil {
		return err
	}
	v.With(func(l *ledger.Ledger) {
		if selector.after != nil && l.Pruned(*selector.after) {
			selector.after = nil
		}
	})
	toTheEnd := true
	for found, err := range v.Scan(v.ends) {
		wanted := false
		if err == nil {
			wanted, err = selector.wants(found)
		}
		if err != nil {
			return err
		}
		if s.onHeld != nil && found.Status.Held && found.Entry == found.ID {
			s.onHeld(found.Status.HeldBy)
		}
		if wanted && filter.matches(found) && (s.passOver == nil || !s.passOver(found)) && selector.take() && !visit(found) {
			return nil
		}
		if !s.whole && selector.done() {
			toTheEnd = false
			break
		}
	}
	if err := v.Confirm(); err != nil {
		return err
	}
	v.LogDoubts(toTheEnd)
	return selector.unknown()
}

// change stores what build adds, and returns the facts that were confirmed, but for those about copies.
func (v *view) change(ctx context.Context, build func(*ledger.Ledger, *ledger.Change)) (confirmed []format.Fact, err error) {
	var change ledger.Change
	v.With(func(l *ledger.Ledger) { build(l, &change) })
	confirmed, err = v.queue.writer.Change(ctx, change)
	v.Apply(confirmed)
	return confirmed[min(len(change.First), len(confirmed)):], err
}

// resolve returns how many of the entries it has resolved.
func (v *view) resolve(ctx context.Context, how string, ids ...format.ID) (int, error) {
	confirmed, err := v.change(ctx, func(l *ledger.Ledger, c *ledger.Change) {
		for _, id := range ids {
			l.Resolve(c, id, 0, how)
		}
	})
	return len(confirmed), err
}
