package check

import (
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

func (c *checker) checkOrder() {
	switch {
	case c.Scenario.BatchesByKey():
		c.checkCalls()
		c.checkRewinds()
	case c.Scenario.BatchHandler:
		c.checkCalls()
	case c.Scenario.Model == millrace.Batch:
		for _, log := range c.logs {
			c.checkBatchWindow(log)
		}
	default:
		c.checkLanes()
		c.checkRewinds()
	}
	if c.Scenario.HoldKeys {
		for _, log := range c.logs {
			c.checkHolds(log)
		}
		c.checkHoldsAcrossLogs()
	}
}

// lastSettled maps each message to the one before it in its lane and log that was settled last, if there is one.
func (c *checker) lastSettled() map[*message]*message {
	before := map[*message]*message{}
	for _, log := range c.logs {
		last := map[lane]*message{}
		for _, m := range log.messages {
			l := c.laneOf(m)
			if before[m] = last[l]; last[l] == nil || m.settled > last[l].settled {
				last[l] = m
			}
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
		if earlier := before[m]; len(m.live) > 0 && earlier != nil && earlier.settled > m.live[0].Begin && !c.passedAbortedHolds(m, m.live[0]) {
			c.violate(Order, "%s overtook %v", describe(m.live[0]), earlier.Place)
		}
	}
}

// checkRewinds keeps repeats in order too: a claim never goes back in a lane, nor from a new log to an old one.
func (c *checker) checkRewinds() {
	type claimedLane struct {
		claim *claim
		lane  lane
	}
	last, previous := map[claimedLane]*message{}, map[claimedLane]*history.Delivery{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		if isReplay(d) {
			continue
		}
		m := c.messageOf(d)
		l := claimedLane{c.claimOf(d), c.laneOf(m)}
		if last[l] != nil && m.before(last[l]) {
			c.violate(Order, "%s went back from %v", describe(d), last[l].Place)
		}
		// What a call leaves unfinished comes again, so the lane has not got that far.
		if finished(d) || previous[l] == nil || !c.together(previous[l], d) {
			last[l] = m
		}
		previous[l] = d
	}
}

// together reports whether two deliveries are in one call of a batch handler.
func (c *checker) together(a, b *history.Delivery) bool {
	return c.Scenario.BatchHandler && sameCall(a, b)
}

// checkCalls wants each call of a batch handler to hold a lane's unsettled records from the first, in order.
func (c *checker) checkCalls() {
	before, last := c.lastSettled(), map[lane]*history.Delivery{}
	for i := range c.Deliveries {
		d := &c.Deliveries[i]
		if isReplay(d) {
			continue
		}
		m := c.messageOf(d)
		switch previous := last[c.laneOf(m)]; {
		case previous == nil || !sameCall(previous, d):
			c.requireSettled(before[m], d)
		case !c.messageOf(previous).before(m):
			c.violate(Order, "%s is behind %v in its batch", describe(d), previous.Place)
		default:
			for _, between := range slices.Backward(m.log.messages[:m.Offset]) {
				if !c.messageOf(previous).before(between) {
					break
				}
				if c.laneOf(between) == c.laneOf(m) {
					c.requireSettled(between, d)
				}
			}
		}
		last[c.laneOf(m)] = d
	}
}

// checkBatchWindow is for a Router, which runs a batch in no order: only what is a whole batch earlier must be settled.
func (c *checker) checkBatchWindow(log *partitionLog) {
	var window []*message
	var last *message
	for _, m := range log.messages {
		if m.leftOut() { // a batch that comes again leaves it out, and so reaches further
			continue
		}
		if window = append(window, m); len(window) > workload.Width {
			if last == nil || window[0].settled > last.settled {
				last = window[0]
			}
			window = window[1:]
		}
		if m.log == log && len(m.live) > 0 {
			c.requireSettled(last, m.live[0])
		}
	}
}

// checkHolds wants all earlier records of a key to have succeeded, been ignored or been skipped before a delivery or a replay.
// Those in its own call of a batch handler are left to checkTurn.
func (c *checker) checkHolds(log *partitionLog) {
	type earlier struct {
		*message
		over, allOver history.Time // when it had succeeded or was ignored, and when all up to it had
	}
	byKey := map[string][]earlier{}
	for _, m := range log.messages {
		if m.Key == "" {
			continue
		}
		before := byKey[m.Key]
		for _, d := range slices.Concat(m.live, m.replays) {
			withD := func(other *history.Delivery) bool { return c.together(other, d) }
			for i := len(before) - 1; m.log == log && i >= 0 && before[i].allOver > d.Begin; i-- {
				if e := before[i]; e.over > d.Begin && !slices.ContainsFunc(slices.Concat(e.live, e.replays), withD) {
					c.violate(Hold, "%s overtook %v of key %s", describe(d), e.Place, m.Key)
					break
				}
			}
		}
		over := min(m.succeeded, m.ignored)
		if len(m.letters) == 0 {
			over = min(over, m.passedOver)
		}
		allOver := over
		if len(before) > 0 {
			allOver = max(over, before[len(before)-1].allOver)
		}
		byKey[m.Key] = append(before, earlier{m, over, allOver})
	}
}

// checkHoldsAcrossLogs is for the records that a log has lost. One that was parked still holds its key's records in the later logs.
func (c *checker) checkHoldsAcrossLogs() {
	parked := map[lane][]*message{}
	for _, m := range c.messages {
		if m.gone && m.Key != "" && len(m.letters) > 0 {
			parked[keyLane(m)] = append(parked[keyLane(m)], m)
		}
	}
	for _, m := range c.messages {
		for _, earlier := range parked[keyLane(m)] {
			for _, d := range slices.Concat(m.live, m.replays) {
				if earlier.log.age < m.log.age && earlier.letters[0].Parked < d.Begin && d.Begin < min(earlier.succeeded, earlier.ignored) {
					c.violate(Hold, "%s overtook %v of key %s, from an earlier log", describe(d), earlier.Place, m.Key)
				}
			}
		}
	}
}
