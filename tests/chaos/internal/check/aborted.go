package check

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// indexAbortedParkings finds the parkings whose dead letter no transaction committed. Their member could rightly go on
// as if the record were parked. The record must come again, and the rule Repeat wants an excuse for that.
func (c *checker) indexAbortedParkings() {
	for _, m := range c.messages {
		for _, d := range m.live {
			if c.abortedParking(m, d) {
				// In a batch by key, the record is parked at some time after its last call has begun.
				m.settled, m.parkedInVain = min(m.settled, cmp.Or(d.LastCall, d.End)), true
			}
		}
	}
}

// abortedParking reports whether a live delivery was parked in a transaction that did not commit.
func (c *checker) abortedParking(m *message, d *history.Delivery) bool {
	return c.Scenario.Transactional() && d.Outcome == history.Failed && !m.hasLetterOf(d)
}

func (m *message) hasLetterOf(d *history.Delivery) bool {
	return slices.ContainsFunc(m.letters, func(l *history.Letter) bool { return wrote(d, l) })
}

// parked reports whether a member has ever taken the record for parked.
func (m *message) parked() bool { return len(m.letters) > 0 || m.parkedInVain }

// leftOut reports whether a batch may have lacked the record, because it was parked or an operator had skipped it.
func (m *message) leftOut() bool { return m.parked() || m.passedOver != never }

// passedAbortedHolds reports whether each unsettled record before a delivery in its lane may have been held in a transaction that did
// not commit. Such a hold leaves no trace. A hard fault must then have cut the claim short, before it committed the delivery.
func (c *checker) passedAbortedHolds(m *message, d *history.Delivery) bool {
	cl := c.claimOf(d)
	if !c.Scenario.Transactional() || !c.Scenario.HoldKeys || cl == nil || !cl.struck || m.covered < cl.followed {
		return false
	}
	holding := map[string]bool{}
	for _, earlier := range m.log.messages[:m.Offset] {
		switch {
		case earlier.settled > d.Begin:
			if c.laneOf(earlier) == c.laneOf(m) && (earlier.Key == m.Key || !holding[earlier.Key]) {
				return false
			}
		case earlier.Key != "" && earlier.parked():
			holding[earlier.Key] = holding[earlier.Key] || len(earlier.letters) == 0 || earlier.letters[0].Resolved > cl.began
		}
	}
	return true
}

// replayedWithoutTopic reports whether first is a replay whose claim ended over the deletion of its topic.
// A transaction needs an offset in that topic to be fenced, so the replay could not commit.
func (c *checker) replayedWithoutTopic(first act, was *claim) bool {
	topic := workload.TopicOf(first.Partition)
	return c.Scenario.Transactional() && isReplay(first.Delivery) && slices.ContainsFunc(c.Changes, func(change history.LogChange) bool {
		recreated := change.Parting == 0 && change.TopicID != c.TopicIDs[topic]
		return recreated && change.Partition == first.Partition && was.began <= change.At && change.At <= was.released
	})
}
