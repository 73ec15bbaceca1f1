package check

import (
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// checkRequests holds what the skips and rewinds did against what was asked, and against what the operators were told.
func (c *checker) checkRequests() {
	for i, e := range c.effects {
		c.checkTarget(e)
		if got := merged(e.finished()); !slices.Equal(got, e.wanted()) {
			c.violate(Request, "%v has %v as finished, where %v leads to %v", e.commit, got, e.ask, e.wanted())
		}
		if slices.ContainsFunc(c.effects[:i], func(other *effect) bool { return other.ask == e.ask && other.Partition == e.Partition }) {
			c.violate(Request, "%v is a second effect of %v", e.commit, e.ask)
		}
		c.count(e)
	}

	judged := map[history.Answer]bool{}
	for _, a := range c.Answers {
		if same := (history.Answer{Request: a.Request, Place: a.Place, State: a.State}); !judged[same] { // Each Status tells it again.
			judged[same] = true
			c.checkAnswer(a)
		}
	}
}

// checkTarget wants a request's offset to be the one that was asked for, or that of the time that was.
func (c *checker) checkTarget(e *effect) {
	if e.ask.Offset != history.ByTime {
		if e.target != e.ask.Offset {
			c.violate(Request, "%v is for offset %d, but its request has %d", e.ask, e.ask.Offset, e.target)
		}
		return
	}
	var began history.Time // A call of the producer begins after the last one has returned.
	early, late := int64(-1), int64(-1)
	for _, call := range c.Publishes {
		if call.Returned < e.ask.Earliest {
			early = int64(call.First) + int64(call.Count)
		}
		if began > e.ask.Latest && late < 0 {
			late = int64(call.First)
		}
		began = call.Returned
	}
	published := c.publications()
	for _, r := range c.Records {
		misplaced := int64(r.ID) < early && r.Offset >= e.target || late >= 0 && int64(r.ID) >= late && r.Offset < e.target
		if r.Partition == e.Partition && published[r.ID].confirmed && misplaced {
			c.violate(Request, "%v goes to offset %d, which is on the wrong side of %v for its time", e.ask, e.target, r.Place)
			return
		}
	}
}

func (c *checker) checkAnswer(a history.Answer) {
	switch ask, e := c.askOf(a), c.effectOf(a); {
	case ask == nil:
		c.violate(Request, "an operator was told of request %s, which nobody made", a.Request)
	case a.State == history.Open:
	case a.State == history.Applied && (e == nil || e.earliest() > a.At):
		c.violate(Request, "%v was said to be done in partition %d at %v, but no commit had request %s by then", ask, a.Partition, a.At, a.Request)
	case a.State != history.Applied && e != nil:
		c.violate(Request, "%v was said to be %s at %v, but %v applies it", ask, a.State, a.At, e.commit)
	case a.State == history.Expired && c.healthyTime(ask.At, ask.At.Add(ask.Expiry)) > longestWait:
		c.violate(Stall, "%v was not taken up in partition %d within %v", ask, a.Partition, ask.Expiry)
	case a.State == history.Expired && ask.Moment == history.Expiring:
		c.report.Moments[history.Expiring]++
	}
}

// count notes an effect that has changed what runs.
func (c *checker) count(e *effect) {
	changed := len(e.passesOver()) > 0
	if e.ask.Command == history.RewindBack {
		changed = e.target < e.before.reach()
	}
	if !changed {
		return
	}
	c.report.Commands[e.ask.Command]++
	if e.ask.Moment != history.Expiring {
		c.report.Moments[e.ask.Moment]++
	}
}
