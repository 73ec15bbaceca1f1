package check

import (
	"slices"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// A rewind to an offset begins a new pass over the records from there on. The checker takes that pass for a new
// log, which has a fresh message for each of those records. So every rule holds for each pass by itself: a
// record must run again, in order, and what it did in an earlier pass neither counts for it nor excuses a repeat.

// passesOf returns a partition's first log, and then one for each rewind that a stored commit has applied.
func (c *checker) passesOf(first *partitionLog) []*partitionLog {
	logs := []*partitionLog{first}
	for _, e := range c.effects {
		if e.Partition != first.partition {
			continue
		}
		l := logs[len(logs)-1]
		for _, offset := range e.passesOver() {
			if offset < l.end() {
				l.messages[offset].passOver(e.Stored)
			}
		}
		if e.beginsPass() {
			logs = append(logs, l.rewound(e))
		}
	}
	return logs
}

func (l *partitionLog) rewound(e *effect) *partitionLog {
	next := &partitionLog{
		partition: l.partition, topicID: l.topicID, age: l.age + 1, since: e.earliest(), firstCommit: e.index,
		parting: min(e.target, l.end()), messages: slices.Clone(l.messages),
	}
	for i, old := range next.own() {
		m := newMessage(old.Record, false)
		m.earlier, m.passBegan, old.passEnded = old, next.since, next.since
		next.own()[i] = m
	}
	return next
}

// passOver notes that a commit, which was stored at the given time, has finished the record for an operator.
func (m *message) passOver(at history.Time) {
	m.passedOver, m.settled, m.acked = min(m.passedOver, at), min(m.settled, at), min(m.acked, at)
}

// passAt takes a record's message of the last pass, and returns that of the pass which was under way at the given time.
func (m *message) passAt(at history.Time) *message {
	for m != nil && m.passBegan > at {
		m = m.earlier
	}
	return m
}

// latestPass returns the message that fits, from the pass of m or the nearest one before it; or nil.
func (m *message) latestPass(fits func(*message) bool) *message {
	for m != nil && !fits(m) {
		m = m.earlier
	}
	return m
}

// waived reports whether the record need not have run in its pass: an operator passed over it, or rewound before any commit had it.
func (m *message) waived() bool {
	return m.passedOver != never || m.passEnded != never && m.covered == never
}

// copied reports whether the record was parked, and the queue has taken that for a copy of its entry from another pass.
func (c *checker) copied(m *message) bool {
	return m.resolvedAs(history.Copy) && c.at[identity{m.Place, m.ID}].latestPass(func(other *message) bool {
		return other != m && other.entries() > 0
	}) != nil
}

// entries counts the record's dead letters that the queue has not taken for copies.
func (m *message) entries() (n int) {
	for _, l := range m.letters {
		if l.Resolution != history.Copy {
			n++
		}
	}
	return n
}
