// Package ledger decides what has become of each letter. It is pure: no
// goroutine, clock, lock or Kafka client. It keeps no payload.
//
// Letters and facts may come in any order, and facts more than once. A reader
// that sees every fact agrees with one that comes after compaction.
package ledger

import (
	"hash/maphash"
	"maps"
	"slices"
	"unique"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/replay"
)

// Ledger is the state of one queue's topic.
type Ledger struct {
	topic format.TopicID
	seed  maphash.Seed

	starts   map[int32]int64 // what lies before is pruned, or has expired
	resolved set
	history  map[format.ID]*history // of unresolved letters
	asked    set                    // those whose history has an unanswered request

	letters map[format.ID]letter     // unresolved
	entries map[identity][]format.ID // each one's letters, oldest first; never empty
	due     map[replay.Source]set    // asked, replayable, and the first letter of an entry
}

type set = map[format.ID]struct{}

// identity is equal for the copies that a crash between parking and committing leaves.
type identity struct {
	origin  unique.Handle[origin]
	offset  int64
	content uint64 // a recreated source topic has other records at the same offsets
}

type origin struct {
	replay.Source
	handler, successor string
	queuePartition     int32 // so that the copies have an order
}

type letter struct {
	identity
	replayable bool
}

// New returns the empty Ledger of a topic.
func New(topic format.TopicID) *Ledger {
	return &Ledger{
		topic: topic, seed: maphash.MakeSeed(),
		starts: map[int32]int64{}, resolved: set{}, history: map[format.ID]*history{}, asked: set{},
		letters: map[format.ID]letter{}, entries: map[identity][]format.ID{}, due: map[replay.Source]set{},
	}
}

// Topic returns the topic's id.
func (l *Ledger) Topic() format.TopicID { return l.topic }

// Add takes an unresolved letter, in its partition's order. It returns its entry's ID, which is another for a copy.
func (l *Ledger) Add(id format.ID, parked *format.Letter) format.ID {
	record := &parked.Record
	from := origin{replay.Source{Group: parked.Group, Topic: record.Topic, Partition: record.Partition}, parked.Handler, parked.Successor, id.Partition}
	who := identity{origin: unique.Make(from), offset: -1 - id.Offset} // without a place it is nobody's copy
	if parked.Located() {
		type content struct {
			key, value uint64
			millis     int64
		}
		who.offset = record.Offset
		who.content = maphash.Comparable(l.seed,
			content{maphash.Bytes(l.seed, record.Key), maphash.Bytes(l.seed, record.Value), record.Timestamp.UnixMilli()})
	}
	l.letters[id] = letter{who, parked.Replayable}
	l.entries[who] = append(l.entries[who], id)
	l.index(id)
	return l.entries[who][0]
}

// Trim forgets what lies before a partition's start.
func (l *Ledger) Trim(partition int32, start int64) {
	if start <= l.starts[partition] {
		return
	}
	l.starts[partition] = start
	maps.DeleteFunc(l.resolved, func(id format.ID, _ struct{}) bool { return l.Pruned(id) })
	for id := range l.history {
		if l.Pruned(id) {
			l.forget(id)
		}
	}
	for id := range l.letters {
		if l.Pruned(id) {
			l.forget(id)
		}
	}
}

// forget makes the next copy, if there is one, an entry of its own.
func (l *Ledger) forget(id format.ID) {
	delete(l.history, id)
	delete(l.asked, id)
	l.index(id)
	gone, ok := l.letters[id]
	if !ok {
		return
	}
	delete(l.letters, id)
	rest := slices.DeleteFunc(l.entries[gone.identity], func(other format.ID) bool { return other == id })
	if len(rest) == 0 {
		delete(l.entries, gone.identity)
		return
	}
	l.entries[gone.identity] = rest
	l.index(rest[0])
}

// index brings due up to date for one letter.
func (l *Ledger) index(id format.ID) {
	known, ok := l.letters[id]
	if !ok || !known.replayable {
		return
	}
	source := known.origin.Value().Source
	if _, asked := l.asked[id]; !asked || l.entries[known.identity][0] != id {
		delete(l.due[source], id)
		return
	}
	if l.due[source] == nil {
		l.due[source] = set{}
	}
	l.due[source][id] = struct{}{}
}

// Start returns the offset of a partition's oldest letter.
func (l *Ledger) Start(partition int32) int64 { return l.starts[partition] }

// Pruned reports whether the topic no longer holds the letter.
func (l *Ledger) Pruned(id format.ID) bool { return id.Offset < l.starts[id.Partition] }

// Resolved reports whether nothing more is to be done with the letter. That never changes back.
func (l *Ledger) Resolved(id format.ID) bool {
	_, resolved := l.resolved[id]
	return resolved || l.Pruned(id)
}

// Len returns the number of unresolved entries.
func (l *Ledger) Len() int { return len(l.entries) }

// Asked reports whether any request is unanswered. That is known without the letters.
func (l *Ledger) Asked() bool { return len(l.asked) > 0 }

// Due returns the entries that a consumer is to replay, oldest first.
func (l *Ledger) Due(source replay.Source) []format.ID {
	return slices.SortedFunc(maps.Keys(l.due[source]), format.ID.Compare)
}
