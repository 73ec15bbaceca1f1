package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// act is a process taking up a record, or a dead letter.
type act struct {
	*history.Delivery                 // for a parking that no recorded delivery made, one with no outcome
	letter            *history.Letter // set for a parking
	aborted           bool            // it is a parking whose dead letter no transaction committed
}

// final reports whether nothing should follow.
func (a act) final() bool { return a.letter != nil || a.aborted || a.Outcome == history.Done }

func (a act) String() string {
	if a.letter != nil {
		return fmt.Sprintf("the parking of %v in %v (%v)", a.Place, a.Process, a.letter.Parked)
	}
	return describe(a.Delivery)
}

// checkRepeats wants an excuse for all that follows a record's success or parking, or a dead letter's successful replay.
func (c *checker) checkRepeats() {
	for _, m := range c.messages {
		var acts []act
		for _, d := range m.live {
			acts = append(acts, act{Delivery: d, aborted: c.abortedParking(m, d)})
		}
		for _, letter := range m.letters {
			if letter.Stamp != history.ByOperator { // The rules Skip and Park judge those.
				acts = append(acts, parkingOf(m, letter))
			}
		}
		c.explainRepeats(acts)

		byLetter := map[history.Stamp][]act{}
		for _, d := range m.replays {
			byLetter[d.ReplayOf] = append(byLetter[d.ReplayOf], act{Delivery: d})
		}
		byLetter[history.ByOperator] = m.replaysOfLastEntry(byLetter[history.ByOperator])
		for _, replays := range byLetter {
			c.explainRepeats(replays)
		}
	}
}

// replaysOfLastEntry takes the replays of an operator's dead letters, which all have one stamp. It leaves out one success for each entry but the last.
func (m *message) replaysOfLastEntry(replays []act) []act {
	for range max(len(m.operatorEntries())-1, 0) {
		replays = replays[slices.IndexFunc(replays, act.final)+1:]
	}
	return replays
}

func parkingOf(m *message, letter *history.Letter) act {
	if i := slices.IndexFunc(m.live, func(d *history.Delivery) bool { return wrote(d, letter) }); i >= 0 {
		return act{Delivery: m.live[i], letter: letter}
	}
	at := letter.Parked
	return act{Delivery: &history.Delivery{Place: m.Place, ID: m.ID, Process: letter.Stamp.Process, Made: at, Begin: at, End: at}, letter: letter}
}

func wrote(d *history.Delivery, letter *history.Letter) bool {
	return d.Process == letter.Stamp.Process && d.Begin <= letter.Parked && letter.Parked <= d.End
}

// explainRepeats judges each act by the last final one before it, so one fault excuses one repeat.
// Acts are in the order of their making: what a frozen process finishes late still came first.
func (c *checker) explainRepeats(acts []act) {
	slices.SortStableFunc(acts, func(a, b act) int { return cmp.Compare(a.Made, b.Made) })
	var last act
	for _, again := range acts {
		if last.Delivery != nil {
			c.explainRepeat(last, again)
		}
		if again.final() {
			last = again
		}
	}
}

func (c *checker) explainRepeat(first, again act) {
	was, is := c.claimOf(first.Delivery), c.claimOf(again.Delivery)
	switch stored := c.storedAt(first.Delivery); {
	case was == nil || is == nil: // the rule Owner reports that
	case stored <= is.began:
		c.violate(Repeat, "%v repeated %v, which was stored as finished at %v, before its claim began", again, first, stored)
	case c.committed(first, again):
		c.violate(Repeat, "%v repeated %v, whose transaction committed", again, first)
	case c.behindNack(first, again), c.behindGivenBack(first, again):
		c.report.BatchRepeats++
	case was != is && (was.struck || c.replayedWithoutTopic(first, was)), c.unconfirmed(first, again):
		c.report.FaultRepeats++
	case was == is:
		c.violate(Repeat, "%v repeated %v, within one claim", again, first)
	default:
		c.violate(Repeat, "%v repeated %v, whose claim no hard fault had cut short", again, first)
	}
}

// committed reports whether first is in a transaction that committed, however late. A reader then sees its
// dead letter or its outputs. If it has neither, its offset or its entry's resolution was sent before the repeat was made.
func (c *checker) committed(first, again act) bool {
	if !c.Scenario.Transactional() {
		return false
	}
	return first.letter != nil || c.messageOf(first.Delivery).resultOf(first.Delivery) != nil || c.storedAt(first.Delivery) <= again.Made
}

// storedAt returns when Kafka first held that the work of the delivery is finished, or never.
func (c *checker) storedAt(d *history.Delivery) history.Time {
	m := c.messageOf(d)
	if !isReplay(d) {
		return m.covered
	}
	i := slices.IndexFunc(m.letters, func(l *history.Letter) bool { return l.Stamp == d.ReplayOf })
	if i < 0 || m.letters[i].Resolved == 0 {
		return never
	}
	// What is written while a node is down may be unreadable until that node is out of the in-sync set, or back.
	resolved := m.letters[i].Resolved
	for _, f := range c.upsets {
		if f.Kind == history.Broker && !c.Scenario.Transactional() && f.Begin <= resolved && resolved <= f.End {
			return f.End
		}
	}
	return resolved
}

// unconfirmed reports whether first is a parking whose confirmation a hard fault may have kept from its member.
func (c *checker) unconfirmed(first, again act) bool {
	if first.letter == nil || first.Outcome == history.Failed {
		return false
	}
	until := first.End
	if first.letter.Held { // no handler sees when its write ends
		until = min(again.Made, c.claimOf(first.Delivery).released)
	}
	return c.hit(first.Process, first.letter.Parked, until)
}

// behindNack reports whether an earlier record of the partition was nacked in the batch of first.
func (c *checker) behindNack(first, again act) bool {
	if c.Scenario.Model != millrace.Batch || isReplay(first.Delivery) {
		return false
	}
	return slices.ContainsFunc(c.nacks[ownedPartition{first.Process, first.Partition}], func(nack *history.Delivery) bool {
		if !c.messageOf(nack).before(c.messageOf(first.Delivery)) || nack.End > again.Begin {
			return false
		}
		if m := c.messageOf(nack); min(m.passedOver, m.passEnded) < first.Begin { // An operator's request has ended the nack's batch.
			return false
		}
		if c.Scenario.BatchHandler {
			return nack.End == first.End
		}
		// A Router does not show where batches end. But one is over by the time its nacked record comes again.
		return !slices.ContainsFunc(c.messageOf(nack).live, func(d *history.Delivery) bool {
			return d.Process == nack.Process && nack.Begin < d.Begin && d.Begin < first.Begin
		})
	})
}

// behindGivenBack reports whether an earlier record of the batch of first was given back, and was then nacked or left
// unfinished by its claim. A retry in place would have ended in a nack too. Being given back excuses nothing by itself.
func (c *checker) behindGivenBack(first, again act) bool {
	if c.Scenario.Model != millrace.Batch || isReplay(first.Delivery) {
		return false
	}
	m, cl := c.messageOf(first.Delivery), c.claimOf(first.Delivery)
	batch := 0
	for _, earlier := range slices.Backward(m.log.messages[:m.Offset]) {
		givenBack := func(d *history.Delivery) bool { return d.Outcome == history.GivenBack && c.claimOf(d) == cl }
		nacked := func(d *history.Delivery) bool {
			return d.Outcome == history.Nacked && c.claimOf(d) == cl && first.End <= d.Begin && d.End <= again.Begin
		}
		left := c.claimOf(again.Delivery) != cl && earlier.settled > cl.released
		if slices.ContainsFunc(earlier.live, givenBack) && (left || slices.ContainsFunc(earlier.live, nacked)) {
			return true
		}
		if !earlier.leftOut() { // a batch that comes again leaves out what is parked
			batch++
		}
		if batch == workload.Width-1 {
			break
		}
	}
	return false
}
