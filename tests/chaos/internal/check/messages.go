package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// never is later than every time.
const never = history.Time(math.MaxInt64)

// message is a record of the log, and all that happened to it.
type message struct {
	history.Record
	live, replays []*history.Delivery // by Begin
	letters       []*history.Letter

	// When each first happened, or never.
	settled   history.Time // it was done live or parked, so its partition may go on
	succeeded history.Time // live or in a replay
	requested history.Time // by the operator
	ignored   history.Time // by the operator
}

// ownedPartition is a partition as one process sees it.
type ownedPartition struct {
	process   history.Process
	partition int32
}

func isReplay(d *history.Delivery) bool { return d.ReplayOf != history.Stamp{} }

// indexMessages gives each event to its record, and reports those that have none.
func (c *checker) indexMessages() {
	c.at, c.nacks = map[history.Place]*message{}, map[ownedPartition][]*history.Delivery{}
	for _, r := range c.Records {
		m := &message{Record: r, settled: never, succeeded: never, requested: never, ignored: never}
		c.messages, c.at[r.Place] = append(c.messages, m), m
	}
	c.indexDeliveries()
	for i := range c.Letters {
		letter := &c.Letters[i]
		if m := c.at[letter.Of.Place]; m == nil || m.Record != letter.Of {
			c.violate(Phantom, "dead letter %s is of message %d at %v, which the log does not hold", letter.Entry, letter.Of.ID, letter.Of.Place)
		} else {
			m.letters, m.settled = append(m.letters, letter), min(m.settled, letter.Parked)
		}
	}
	for _, order := range c.Requests {
		if m := c.at[order.Place]; m != nil {
			m.requested = min(m.requested, order.At)
		}
	}
	for _, order := range c.Ignores {
		if m := c.at[order.Place]; m != nil {
			m.ignored = min(m.ignored, order.At)
		}
	}
}

// indexDeliveries also sorts them by Begin. The members of a batch stay side by side, in their order.
func (c *checker) indexDeliveries() {
	c.Deliveries = slices.Clone(c.Deliveries)
	slices.SortStableFunc(c.Deliveries, func(a, b history.Delivery) int {
		return cmp.Or(cmp.Compare(a.Begin, b.Begin), cmp.Compare(a.Process, b.Process))
	})
	c.Deliveries = slices.DeleteFunc(c.Deliveries, func(d history.Delivery) bool {
		m := c.at[d.Place]
		phantom := m == nil || m.ID != d.ID
		if phantom {
			c.violate(Phantom, "%s had message %d, which the log does not hold there", describe(&d), d.ID)
		}
		return phantom
	})

	lastNack := map[ownedPartition]*history.Delivery{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		m, owned := c.at[d.Place], ownedPartition{d.Process, d.Partition}
		if isReplay(d) {
			if m.replays = append(m.replays, d); d.Outcome == history.Done {
				m.succeeded = min(m.succeeded, d.End)
			}
			continue
		}
		m.live = append(m.live, d)
		// A success behind a nack in a batch handler's call counts for nothing: it must come again.
		void := c.Scenario.BatchHandler && lastNack[owned] != nil && sameCall(lastNack[owned], d)
		switch {
		case d.Outcome == history.Nacked:
			c.nacks[owned], lastNack[owned] = append(c.nacks[owned], d), d
		case d.Outcome == history.Done && !void:
			m.settled, m.succeeded = min(m.settled, d.End), min(m.succeeded, d.End)
		}
	}
}

func sameCall(a, b *history.Delivery) bool { return a.Process == b.Process && a.Begin == b.Begin }

// lane is records that run one at a time, in order.
type lane struct {
	partition int32
	key       string
	offset    int64
}

func partitionLane(m *message) lane { return lane{partition: m.Partition} }
func keyLane(m *message) lane       { return lane{partition: m.Partition, key: m.Key} }

// laneOf is by the scenario's model. Where it has no order, each record is a lane.
func (c *checker) laneOf(m *message) lane {
	switch model := c.Scenario.Model; {
	case model == millrace.KeyConcurrent:
		return keyLane(m)
	case model == millrace.Unordered, model == millrace.Batch && !c.Scenario.BatchHandler:
		return lane{partition: m.Partition, offset: m.Offset}
	}
	return partitionLane(m)
}
