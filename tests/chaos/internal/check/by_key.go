package check

import (
	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// checkBatchesByKey looks inside each batch by key: at what it holds, and at what the middleware has made of it.
func (c *checker) checkBatchesByKey() {
	if !c.Scenario.BatchesByKey() {
		return
	}
	for rest := c.Deliveries; len(rest) > 0; {
		size := 1
		for size < len(rest) && sameCall(&rest[0], &rest[size]) {
			size++
		}
		c.checkShape(rest[:size])
		c.checkSearch(rest[:size])
		rest = rest[size:]
	}
}

// checkShape wants few enough messages, all of one partition: the replays first, and then the records in order.
func (c *checker) checkShape(batch []history.Delivery) {
	if len(batch) > workload.KeyBatchSize {
		c.violate(Limit, "%s is in a batch of %d, where %d may be", describe(&batch[0]), len(batch), workload.KeyBatchSize)
	}
	for i := 1; i < len(batch); i++ {
		switch previous, d := &batch[i-1], &batch[i]; {
		case previous.Partition != d.Partition:
			c.violate(Order, "%s is in a batch with %v, of another partition", describe(d), previous.Place)
		case isReplay(previous):
		case isReplay(d), !c.messageOf(previous).before(c.messageOf(d)):
			c.violate(Order, "%s is behind %v in its batch", describe(d), previous.Place)
		}
	}
}

// checkSearch is for the calls in which the middleware retries and halves a batch. They repeat no success, and keep each key's order.
func (c *checker) checkSearch(batch []history.Delivery) {
	previous := map[lane]*history.Delivery{}
	for i := range batch {
		d := &batch[i]
		if d.Reruns > 0 {
			c.violate(Repeat, "%s was in %d more calls after its success", describe(d), d.Reruns)
		}
		key := keyLane(c.messageOf(d))
		if c.Scenario.Model == millrace.KeyConcurrent && previous[key] != nil {
			c.checkTurn(previous[key], d)
		}
		previous[key] = d
	}
}

// checkTurn takes two messages of a batch that follow each other in their key.
func (c *checker) checkTurn(earlier, d *history.Delivery) {
	m, without := c.messageOf(earlier), d.LastCall > earlier.LastCall
	switch {
	case earlier.Outcome == history.Done && earlier.LastCall <= d.LastCall:
	case !without && !finished(d): // It will come again.
	case !without, earlier.Outcome != history.Failed, !isReplay(earlier) && m.settled > d.LastCall:
		c.violate(Order, "%s overtook %v within its batch", describe(d), earlier.Place)
	case c.Scenario.HoldKeys && m.Key != "":
		c.violate(Hold, "%s overtook %v of key %s within its batch", describe(d), earlier.Place, m.Key)
	}
}
