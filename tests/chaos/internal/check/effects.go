package check

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// effect is a request, as the first commit of a partition that names it has applied it.
type effect struct {
	commit
	before commit // is the partition's commit before this one
	ask    *history.Ask
	target int64 // is the request's offset in the partition
}

// move is a request's part in one partition.
type move struct {
	request   string
	partition int32
}

// indexEffects finds the commits at which a partition's request changes. Only a request that
// an operator made for that partition has an effect, and only once. Any other excuses nothing.
func (c *checker) indexEffects() {
	answers := map[move]history.Answer{}
	for _, a := range c.Answers {
		answers[move{a.Request, a.Partition}] = a
	}
	last := map[int32]commit{}
	for i, stored := range c.Commits {
		parsed, err := parseMetadata(stored.Offset, stored.Metadata)
		if err != nil { // The rule Commit reports that.
			continue
		}
		k, before := commit{stored, parsed, i}, last[stored.Partition]
		last[k.Partition] = k
		answer, known := answers[move{k.request, k.Partition}]
		switch ask := c.askOf(answer); {
		case k.request == before.request:
		case k.request == "":
			c.violate(Request, "%v no longer names request %s", k, before.request)
		case !known || ask == nil || !ask.Scope.Covers(k.Partition):
			c.violate(Request, "%v names request %s, which nobody made for that partition", k, k.request)
		case c.effectOf(answer) != nil:
			c.violate(Request, "%v applies request %s a second time", k, k.request)
		default:
			c.effects = append(c.effects, &effect{commit: k, before: before, ask: ask, target: answer.Offset})
		}
	}
}

// askOf returns nil for an answer to nothing that was asked.
func (c *checker) askOf(a history.Answer) *history.Ask {
	if i := slices.IndexFunc(c.Asks, func(ask history.Ask) bool { return ask.Serial == a.Serial }); i >= 0 {
		return &c.Asks[i]
	}
	return nil
}

// effectOf returns nil if no commit of the answer's partition has applied its request.
func (c *checker) effectOf(a history.Answer) *effect {
	if i := slices.IndexFunc(c.effects, func(e *effect) bool { return e.request == a.Request && e.Partition == a.Partition }); i >= 0 {
		return c.effects[i]
	}
	return nil
}

// earliest returns the start of the millisecond in which the commit was stored.
func (k commit) earliest() history.Time { return k.Stored.Add(-time.Millisecond) }

// beginsPass reports whether everything from the target on is to run, also what was finished.
func (e *effect) beginsPass() bool {
	return e.ask.Command == history.RewindBack || e.ask.Command == history.RewindForward
}

// wanted returns all that the commit must have as finished.
func (e *effect) wanted() []span {
	switch {
	case e.ask.Command.OfOneRecord():
		return merged(append(e.before.finished(), span{e.target, e.target + 1}))
	case e.beginsPass():
		return merged([]span{{0, e.target}})
	}
	return merged(append(e.before.finished(), span{0, e.target}))
}

// passesOver returns the offsets that the commit has newly finished, as far as the request has asked for that.
func (e *effect) passesOver() (offsets []int64) {
	for _, s := range e.wanted() {
		for offset := max(s.from, e.before.Offset); offset < s.to; offset++ {
			if e.has(offset) && !e.before.has(offset) {
				offsets = append(offsets, offset)
			}
		}
	}
	return offsets
}

// has reports whether the commit has an offset as finished.
func (k commit) has(offset int64) bool { return firstOutside(k.finished(), offset) != offset }

// merged returns the same offsets as ascending spans, of which none is empty or touches the next.
func merged(spans []span) (all []span) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, s := range spans {
		switch last := len(all) - 1; {
		case s.from >= s.to:
		case last >= 0 && s.from <= all[last].to:
			all[last].to = max(all[last].to, s.to)
		default:
			all = append(all, s)
		}
	}
	return all
}
