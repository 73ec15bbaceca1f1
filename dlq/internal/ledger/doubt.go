package ledger

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/dlq/internal/format"
)

// A letter names the state topic that there was when it was parked. If that one is gone, so is what became
// of the letter and of all before it. Such a letter is in doubt: it may have been resolved, so it runs only on
// request, until the present state topic has an outcome for it.

// These stand for a state topic that letters do not name: one whose end this process has seen, and one that a fact tells of.
const seenGone, knownGone format.TopicID = "seen gone", "known gone"

// SawStateGo tells that the state topic was deleted after a letter was parked. A letter of the first release does not name one.
func (l *Ledger) SawStateGo(last format.ID) { l.ParkedUnder(seenGone, last) }

// UnsharedDoubts returns the facts that tell other processes, and this one after a restart, what SawStateGo was told.
func (l *Ledger) UnsharedDoubts() (facts []format.Fact) {
	for partition, end := range l.parkedUnder[seenGone] {
		if last := (format.ID{Partition: partition, Offset: end - 1}); end > l.parkedUnder[knownGone][partition] && !l.Pruned(last) {
			facts = append(facts, format.Fact{Key: l.key(last, format.Doubted)})
		}
	}
	return facts
}

// SetState tells which state topic there is, or "" for none.
func (l *Ledger) SetState(state format.TopicID) {
	if state == l.state {
		return
	}
	l.state, l.newDoubts = state, true
	clear(l.doubtBefore)
	for named, ends := range l.parkedUnder {
		for partition, end := range ends {
			if named != state {
				l.doubtBefore[partition] = max(l.doubtBefore[partition], end)
			}
		}
	}
	for id := range l.letters {
		l.index(id)
	}
}

// ParkedUnder tells that a letter was parked while there was a state topic, which may be "" for unknown.
func (l *Ledger) ParkedUnder(state format.TopicID, id format.ID) {
	if state == "" {
		return
	}
	if l.parkedUnder[state] == nil {
		l.parkedUnder[state] = map[int32]int64{}
	}
	l.parkedUnder[state][id.Partition] = max(l.parkedUnder[state][id.Partition], id.Offset+1)
	if from := l.doubtBefore[id.Partition]; state != l.state && id.Offset >= from {
		l.doubtBefore[id.Partition], l.newDoubts = id.Offset+1, true
		for offset := max(from, l.starts[id.Partition]); offset <= id.Offset && len(l.letters) > 0; offset++ {
			l.index(format.ID{Partition: id.Partition, Offset: offset})
		}
	}
}

func (l *Ledger) inDoubt(id format.ID) bool {
	return id.Offset < l.doubtBefore[id.Partition] && l.replays(id) == 0
}

// Doubts returns how many entries are in doubt and not asked for, and the last of them in each
// partition. It returns none unless more have come into doubt since its last call.
func (l *Ledger) Doubts() (n int, last []format.ID) {
	if !l.newDoubts || len(l.doubtBefore) == 0 {
		return 0, nil
	}
	l.newDoubts = false
	lasts := map[int32]format.ID{}
	for _, copies := range l.entries {
		if _, asked := l.asked[copies[0]]; !asked && l.inDoubt(copies[0]) {
			n++
			if id := copies[0]; id.Offset >= lasts[id.Partition].Offset {
				lasts[id.Partition] = id
			}
		}
	}
	return n, slices.SortedFunc(maps.Values(lasts), format.ID.Compare)
}
