package check

import (
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func (c *checker) checkOrder() {
	switch {
	case c.Scenario.BatchHandler:
		c.checkCalls()
	case c.Scenario.Model == millrace.Batch:
		c.checkBatchWindow()
	default:
		c.checkLanes()
		c.checkRewinds()
	}
	if c.Scenario.HoldKeys {
		c.checkHolds()
	}
}

// lastSettled maps each message to the one before it in its lane that was settled last, if there is one.
func (c *checker) lastSettled() map[*message]*message {
	before, last := map[*message]*message{}, map[lane]*message{}
	for _, m := range c.messages {
		l := c.laneOf(m)
		if before[m] = last[l]; last[l] == nil || m.settled > last[l].settled {
			last[l] = m
		}
	}
	return before
}

func (c *checker) requireSettled(earlier *message, d *history.Delivery) {
	if earlier != nil && earlier.settled > d.Begin {
		c.violate(Order, "%s overtook %v", describe(d), earlier.Place)
	}
}

// checkLanes wants all earlier records of a lane settled before a delivery. No fault is an excuse.
func (c *checker) checkLanes() {
	before := c.lastSettled()
	for _, m := range c.messages {
		if len(m.live) > 0 {
			c.requireSettled(before[m], m.live[0])
		}
	}
}

// checkRewinds keeps repeats in order too: a process goes back in a lane only over what a fault left uncommitted.
func (c *checker) checkRewinds() {
	last := map[ownedLane]*history.Delivery{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		if isReplay(d) {
			continue
		}
		l := ownedLane{d.Process, c.laneOf(c.at[d.Place])}
		if before := last[l]; before != nil && d.Offset < before.Offset && !c.atRisk(d.Process, before.End) {
			c.violate(Order, "%s went back from %v", describe(d), before.Place)
		}
		last[l] = d
	}
}

// checkCalls wants each call of a batch handler to hold a partition's unsettled records from the first, in order.
func (c *checker) checkCalls() {
	before, last := c.lastSettled(), map[int32]*history.Delivery{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		if isReplay(d) {
			continue
		}
		switch previous := last[d.Partition]; {
		case previous == nil || !sameCall(previous, d):
			c.requireSettled(before[c.at[d.Place]], d)
		case d.Offset <= previous.Offset:
			c.violate(Order, "%s is behind %v in its batch", describe(d), previous.Place)
		default:
			for offset := previous.Offset + 1; offset < d.Offset; offset++ {
				c.requireSettled(c.at[history.Place{Partition: d.Partition, Offset: offset}], d)
			}
		}
		last[d.Partition] = d
	}
}

// checkBatchWindow is for a Router, which runs a batch in no order: only what is a whole batch earlier must be settled.
func (c *checker) checkBatchWindow() {
	window, last := map[int32][]*message{}, map[int32]*message{}
	for _, m := range c.messages {
		if len(m.letters) > 0 { // a batch that comes again leaves it out, and so reaches further
			continue
		}
		p := m.Partition
		if window[p] = append(window[p], m); len(window[p]) > workload.Width {
			if left := window[p][0]; last[p] == nil || left.settled > last[p].settled {
				last[p] = left
			}
			window[p] = window[p][1:]
		}
		if len(m.live) > 0 {
			c.requireSettled(last[p], m.live[0])
		}
	}
}

// checkHolds wants all earlier records of a key to have succeeded or been ignored before a delivery or a replay.
func (c *checker) checkHolds() {
	over := func(m *message) history.Time { return min(m.succeeded, m.ignored) }
	last := map[lane]*message{}
	for _, m := range c.messages {
		if m.Key == "" {
			continue
		}
		earlier := last[keyLane(m)]
		for _, d := range slices.Concat(m.live, m.replays) {
			if earlier != nil && over(earlier) > d.Begin {
				c.violate(Hold, "%s overtook %v of key %s", describe(d), earlier.Place, m.Key)
			}
		}
		if earlier == nil || over(m) > over(earlier) {
			last[keyLane(m)] = m
		}
	}
}
