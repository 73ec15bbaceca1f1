package check

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// result is the outputs that a reader sees of one successful delivery.
type result struct {
	of      *history.Delivery
	outputs []*history.Output
}

// checkOutputs judges what a reader with read_committed sees, and gives each message its results.
func (c *checker) checkOutputs() {
	if !c.Scenario.Transactional() {
		return
	}
	byID := map[workload.ID]*message{}
	for _, m := range c.messages {
		byID[m.ID] = m
	}
	order := outputOrder{last: map[outputLane]placedOutput{}, partitions: map[string]int32{}}
	for i := range c.Outputs {
		o := &c.Outputs[i]
		m := byID[o.ID]
		if m == nil || m.Key != o.Key {
			c.violate(Phantom, "%v is of message %d with key %q, which no log held", o, o.ID, o.Key)
			continue
		}
		m = cmp.Or(m.latestPass(func(pass *message) bool { return pass.successOf(o.Origin) != nil }), m)
		d := m.successOf(o.Origin)
		if d == nil {
			c.violate(Attempt, "%v is of an attempt at %v that did not succeed", o, m.Place)
			continue
		}
		m.addOutput(d, o)
		c.checkOutputOrder(order, placedOutput{m, d, o})
	}
	for _, m := range c.messages {
		c.checkOnce(m)
		c.checkEntry(m)
	}
}

// successOf returns the delivery whose successful attempt made an output, or nil.
func (m *message) successOf(origin history.Origin) *history.Delivery {
	for _, d := range slices.Concat(m.live, m.replays) {
		if d.Process == origin.Process && d.Attempt == origin.Attempt && d.Outcome == history.Done {
			return d
		}
	}
	return nil
}

func (m *message) addOutput(d *history.Delivery, o *history.Output) {
	if r := m.resultOf(d); r != nil {
		r.outputs = append(r.outputs, o)
		return
	}
	m.results = append(m.results, &result{d, []*history.Output{o}})
}

// resultOf returns nil if a reader sees no output of the delivery.
func (m *message) resultOf(d *history.Delivery) *result {
	if i := slices.IndexFunc(m.results, func(r *result) bool { return r.of == d }); i >= 0 {
		return m.results[i]
	}
	return nil
}

// checkOnce wants all the outputs of one delivery, each once. A message has none only if
// the operator has ignored it, or if it was waived or a changed log lost it before it was parked.
func (c *checker) checkOnce(m *message) {
	wanted := c.Scenario.Outputs(m.ID)
	switch {
	case len(m.results) > 1:
		c.violate(Once, "%v has the outputs of %s, and of %s", m.Place, describe(m.results[0].of), describe(m.results[1].of))
	case len(m.results) == 1:
		var indexes []int
		for _, o := range m.results[0].outputs {
			indexes = append(indexes, o.Index)
		}
		slices.Sort(indexes)
		if len(indexes) != wanted || indexes[0] != 0 || indexes[wanted-1] != wanted-1 || len(slices.Compact(slices.Clone(indexes))) != wanted {
			c.violate(Once, "%s made %d outputs, but a reader sees those numbered %v", describe(m.results[0].of), wanted, indexes)
		}
	case (m.gone || m.waived()) && len(m.letters) == 0, c.copied(m):
	case wanted > 0 && !m.resolvedAs(history.Ignored):
		c.violate(Lost, "%v has none of its %d outputs (message %d, %d deliveries, %d dead letters)", m.Place, wanted, m.ID, len(m.live), len(m.letters))
	}
}

// checkEntry wants a parked message to have one dead letter, and outputs only from the replay that resolved it.
func (c *checker) checkEntry(m *message) {
	if len(m.letters) == 0 {
		return
	}
	// A member that joins while an operator parks for its stopped group parks the record too. The queue must take that for a copy.
	overtaken := len(m.letters) == 2 && m.entries() == 1 && slices.ContainsFunc(m.letters, func(l *history.Letter) bool { return c.parkedFromOutside(m, l) })
	if len(m.letters) > 1 && !overtaken {
		c.violate(Entry, "%v has the dead letters %s and %s", m.Place, m.letters[0].Entry, m.letters[1].Entry)
	}
	for _, r := range m.results {
		switch {
		case !isReplay(r.of):
			c.violate(Entry, "%v has the dead letter %s, and also the outputs of %s", m.Place, m.letters[0].Entry, describe(r.of))
		case !m.resolvedAs(history.Replayed):
			c.violate(Entry, "%s has outputs, but dead letter %s is resolved as %q", describe(r.of), m.letters[0].Entry, m.letters[0].Resolution)
		}
	}
}

func (m *message) resolvedAs(how history.Resolution) bool {
	return slices.ContainsFunc(m.letters, func(l *history.Letter) bool { return l.Resolution == how })
}

// placedOutput is an output, with its input and the delivery that made it.
type placedOutput struct {
	input *message
	of    *history.Delivery
	*history.Output
}

// outputLane is outputs that must be in the order of their inputs, and those of one input in the order of their making.
type outputLane struct {
	inputs    lane
	alone     *message // set for an input whose outputs have no order among those of its key
	partition int32
}

// outputOrder is what the outputs so far have shown.
type outputOrder struct {
	last       map[outputLane]placedOutput
	partitions map[string]int32 // by key
}

// checkOutputOrder takes the outputs of each partition in their order.
func (c *checker) checkOutputOrder(order outputOrder, o placedOutput) {
	if partition, seen := order.partitions[o.Key]; seen && o.Key != "" && partition != o.Partition {
		c.violate(Sequence, "%v has the key %s, whose other outputs are in partition %d", o.Output, o.Key, partition)
		return
	}
	order.partitions[o.Key] = o.Partition

	l := outputLane{inputs: keyLane(o.input), partition: o.Partition}
	// A replay comes whenever it is asked for, unless its key was held meanwhile.
	if c.Scenario.Model == millrace.Unordered || isReplay(o.of) && (!c.Scenario.HoldKeys || o.Key == "") {
		l.alone = o.input
	}
	switch last, seen := order.last[l]; {
	case !seen:
	case o.input.before(last.input):
		c.violate(Sequence, "%v, of %v, is behind an output of %v", o.Output, o.input.Place, last.input.Place)
		return
	case o.of == last.of && o.Index < last.Index:
		c.violate(Sequence, "%v, of %v, is behind output %d", o.Output, o.input.Place, last.Index)
	}
	order.last[l] = o
}
