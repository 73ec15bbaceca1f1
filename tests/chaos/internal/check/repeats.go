package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// act is a process taking up a record, or a dead letter.
type act struct {
	*history.Delivery                 // for a parking, only the place, the process and the times
	letter            *history.Letter // set for a parking
}

// final reports whether nothing should follow.
func (a act) final() bool { return a.letter != nil || a.Outcome == history.Done }

func (a act) String() string {
	if a.letter != nil {
		return fmt.Sprintf("the parking of %v in %v (%v)", a.Place, a.Process, a.Begin)
	}
	return describe(a.Delivery)
}

// checkRepeats wants an excuse for all that follows a record's success or parking, or a dead letter's successful replay.
func (c *checker) checkRepeats() {
	for _, m := range c.messages {
		var acts []act
		for _, d := range m.live {
			acts = append(acts, act{Delivery: d})
		}
		for _, letter := range m.letters {
			acts = append(acts, act{parkingOf(m, letter), letter})
		}
		slices.SortStableFunc(acts, func(a, b act) int { return cmp.Compare(a.Begin, b.Begin) })
		c.explainRepeats(acts)

		byLetter := map[history.Stamp][]act{}
		for _, d := range m.replays {
			byLetter[d.ReplayOf] = append(byLetter[d.ReplayOf], act{Delivery: d})
		}
		for _, replays := range byLetter {
			c.explainRepeats(replays)
		}
	}
}

// parkingOf takes the end of the delivery that wrote the letter, if one did: the ack came no sooner.
func parkingOf(m *message, letter *history.Letter) *history.Delivery {
	parking := &history.Delivery{Place: m.Place, Process: letter.Stamp.Process, Begin: letter.Parked, End: letter.Parked}
	if i := slices.IndexFunc(m.live, func(d *history.Delivery) bool { return wrote(d, letter) }); i >= 0 {
		parking.End = m.live[i].End
	}
	return parking
}

func wrote(d *history.Delivery, letter *history.Letter) bool {
	return d.Process == letter.Stamp.Process && d.Begin <= letter.Parked && letter.Parked <= d.End
}

// explainRepeats judges each act by the last final one before it, so one fault excuses one repeat.
func (c *checker) explainRepeats(acts []act) {
	var last act
	for _, again := range acts {
		switch {
		case last.Delivery == nil:
		case c.behindNack(last, again):
			c.report.BatchRepeats++
		case c.atRisk(last.Process, last.End),
			last.letter != nil && last.letter.Held && c.atRisk(last.Process, last.End.Add(heldWrite)),
			c.zombie(again.Process, again.Begin, again.Begin) && again.Process != last.Process:
			c.report.FaultRepeats++
		default:
			c.violate(Repeat, "%v repeated %v", again, last)
		}
		if again.final() {
			last = again
		}
	}
}

// behindNack reports whether an earlier record of the partition was nacked in the batch of first.
func (c *checker) behindNack(first, again act) bool {
	if c.Scenario.Model != millrace.Batch || isReplay(first.Delivery) {
		return false
	}
	return slices.ContainsFunc(c.nacks[ownedPartition{first.Process, first.Partition}], func(nack *history.Delivery) bool {
		if nack.Offset >= first.Offset || nack.End > again.Begin {
			return false
		}
		if c.Scenario.BatchHandler {
			return nack.End == first.End
		}
		// A Router does not show where batches end. But one is over by the time its nacked record comes again.
		return !slices.ContainsFunc(c.at[nack.Place].live, func(d *history.Delivery) bool {
			return d.Process == nack.Process && nack.Begin < d.Begin && d.Begin < first.Begin
		})
	})
}
