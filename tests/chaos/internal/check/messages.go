package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// never is later than every time.
const never = history.Time(math.MaxInt64)

// message is a record of some log, and all that happened to it.
type message struct {
	history.Record
	log           *partitionLog       // to which it was written
	gone          bool                // a change of the log removed it
	live, replays []*history.Delivery // by Begin
	letters       []*history.Letter

	// These are for the scenarios with transactions.
	results      []*result
	coveredIn    history.Transaction // of the first commit that said that it is finished
	parkedInVain bool                // it was parked in a transaction that did not commit

	// These are for the steered scenarios, in which a record has one message for each pass.
	earlier   *message     // is that of the pass before, or nil
	passBegan history.Time // is zero in the first pass
	passEnded history.Time // is never in the last pass

	// When each first happened, or never.
	settled    history.Time // it was done live or parked, so its partition may go on
	acked      history.Time // a member could count it as finished
	covered    history.Time // a stored commit said that it is finished
	succeeded  history.Time // live or in a replay
	requested  history.Time // by the operator
	ignored    history.Time // by the operator
	passedOver history.Time // a commit finished it for an operator's skip or rewind
}

func newMessage(r history.Record, gone bool) *message {
	return &message{
		Record: r, gone: gone, passEnded: never,
		settled: never, acked: never, covered: never, succeeded: never, requested: never, ignored: never, passedOver: never,
	}
}

// before reports whether m was written before another message of its partition.
func (m *message) before(other *message) bool {
	return cmp.Or(cmp.Compare(m.log.age, other.log.age), cmp.Compare(m.Offset, other.Offset)) < 0
}

// identity tells apart the records that have had one place.
type identity struct {
	place history.Place
	id    workload.ID
}

// messageOf returns nil if no log held the record. A replay belongs to the pass of its dead letter.
func (c *checker) messageOf(d *history.Delivery) *message {
	m := c.at[identity{d.Place, d.ID}].passAt(d.Made)
	if !isReplay(d) {
		return m
	}
	return cmp.Or(m.latestPass(func(parked *message) bool {
		return slices.ContainsFunc(parked.letters, func(l *history.Letter) bool { return l.Stamp == d.ReplayOf })
	}), m)
}

// messageIn returns nil if no log held the record. A frozen member may park in a pass that has ended meanwhile.
func (c *checker) messageIn(letter *history.Letter) *message {
	m := c.at[identity{letter.Of.Place, letter.Of.ID}]
	if m == nil || m.earlier == nil {
		return m
	}
	if i := slices.IndexFunc(c.Deliveries, func(d history.Delivery) bool { return d.ID == m.ID && wrote(&d, letter) }); i >= 0 {
		return m.passAt(c.Deliveries[i].Made)
	}
	return m.passAt(letter.Parked)
}

// ownedPartition is a partition as one process sees it.
type ownedPartition struct {
	process   history.Process
	partition int32
}

// subscription is one handler of one process. The model's limits hold for each, however many topics it reads.
type subscription struct {
	process history.Process
	handler int
}

func (c *checker) subscriptionOf(d *history.Delivery) subscription {
	return subscription{d.Process, c.Scenario.HandlerOf(workload.TopicOf(d.Partition))}
}

func isReplay(d *history.Delivery) bool { return d.ReplayOf != history.Stamp{} }

// indexMessages gives each event to its record, and reports those that have none.
func (c *checker) indexMessages() {
	for i := range c.Letters {
		letter := &c.Letters[i]
		m := c.messageIn(letter)
		if m == nil || m.Record != letter.Of {
			c.violate(Phantom, "dead letter %s is of message %d at %v, which no log held", letter.Entry, letter.Of.ID, letter.Of.Place)
			continue
		}
		m.letters, m.settled = append(m.letters, letter), min(m.settled, letter.Parked)
		if c.Scenario.HoldKeys { // a held record, or one that is found parked already, reaches no handler
			m.acked = min(m.acked, letter.Parked)
		}
	}
	c.indexDeliveries()
	requested, ignored := firstOrders(c.Requests), firstOrders(c.Ignores)
	for _, m := range c.messages {
		m.requested, m.ignored = cmp.Or(requested[m.ID], never), cmp.Or(ignored[m.ID], never)
	}
}

func firstOrders(orders []history.Order) map[workload.ID]history.Time {
	first := map[workload.ID]history.Time{}
	for _, order := range orders {
		first[order.ID] = min(cmp.Or(first[order.ID], never), order.At)
	}
	return first
}

// indexDeliveries also sorts them by Begin. The members of a batch stay side by side, in their order.
func (c *checker) indexDeliveries() {
	c.Deliveries = slices.Clone(c.Deliveries)
	slices.SortStableFunc(c.Deliveries, func(a, b history.Delivery) int {
		return cmp.Or(cmp.Compare(a.Begin, b.Begin), cmp.Compare(a.Process, b.Process))
	})
	c.Deliveries = slices.DeleteFunc(c.Deliveries, func(d history.Delivery) bool {
		phantom := c.messageOf(&d) == nil
		if phantom {
			c.violate(Phantom, "%s had message %d, which no log held there", describe(&d), d.ID)
		}
		return phantom
	})

	c.nacks = map[ownedPartition][]*history.Delivery{}
	lastNack := map[ownedPartition]*history.Delivery{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		m, owned := c.messageOf(d), ownedPartition{d.Process, d.Partition}
		if isReplay(d) {
			if m.replays = append(m.replays, d); d.Outcome == history.Done {
				m.succeeded = min(m.succeeded, d.End)
			}
			continue
		}
		m.live = append(m.live, d)
		// A success behind a nack in a call under Batch counts for nothing: it must come again.
		void := c.Scenario.Model == millrace.Batch && c.Scenario.BatchHandler && lastNack[owned] != nil && sameCall(lastNack[owned], d)
		switch {
		case d.Outcome == history.Nacked:
			c.nacks[owned], lastNack[owned] = append(c.nacks[owned], d), d
		case d.Outcome == history.GivenBack, d.Outcome == history.Skipped:
		case d.Outcome == history.Failed:
			m.acked = min(m.acked, d.End)
		case !void:
			m.settled, m.acked, m.succeeded = min(m.settled, d.End), min(m.acked, d.End), min(m.succeeded, d.End)
		}
	}
}

func sameCall(a, b *history.Delivery) bool { return a.Process == b.Process && a.Begin == b.Begin }

// finished reports whether the delivery was acked.
func finished(d *history.Delivery) bool {
	return d.Outcome == history.Done || d.Outcome == history.Failed
}

// lane is records that run one at a time, in order.
type lane struct {
	partition int32
	key       string
	id        workload.ID
}

func partitionLane(m *message) lane { return lane{partition: m.Partition} }
func keyLane(m *message) lane       { return lane{partition: m.Partition, key: m.Key} }

// laneOf is by the scenario's model. Where it has no order, each record is a lane.
func (c *checker) laneOf(m *message) lane {
	switch model := c.Scenario.Model; {
	case model == millrace.KeyConcurrent:
		return keyLane(m)
	case model == millrace.Unordered, model == millrace.Batch && !c.Scenario.BatchHandler:
		return lane{partition: m.Partition, id: m.ID}
	}
	return partitionLane(m)
}
