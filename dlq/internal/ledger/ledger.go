// Package ledger decides what has become of each letter. It is pure: no
// goroutine, clock, lock or Kafka client. It keeps no payload.
//
// Letters and facts may come in any order, and facts more than once. A reader
// that sees every fact agrees with one that comes after compaction.
package ledger

import (
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/replay"
)

// Ledger is the state of one queue's topic.
type Ledger struct {
	topic format.TopicID
	state format.TopicID

	starts   map[int32]int64 // what lies before is pruned, or has expired
	resolved set
	history  map[format.ID]*history // of unresolved letters
	asked    set                    // the letters whose history has an unanswered request

	stamps map[format.ID]format.Stamp  // the stamp of each letter that was met, or else of its first stamped fact
	rivals map[format.ID][]format.Fact // the facts that are about another letter than stamps assumes

	parkedUnder map[format.TopicID]map[int32]int64 // by state topic and partition, the offset after the last such letter
	doubtBefore map[int32]int64                    // the same, for all state topics that are gone
	newDoubts   bool                               // doubtBefore has changed since Doubts

	letters map[format.ID]letter                     // unresolved
	entries map[identity][]format.ID                 // each entry's letters, oldest first; never empty
	chains  map[replay.Source]map[string][]format.ID // by key; never empty
	agendas map[replay.Source]*agenda
}

type set = map[format.ID]struct{}

// identity is equal for the copies that a crash between parking and committing leaves.
type identity struct {
	origin  unique.Handle[origin]
	offset  int64
	content Content // a recreated source topic has other records at the same offsets
}

type origin struct {
	replay.Source
	handler, successor string
	queuePartition     int32 // so that the copies have an order
}

type letter struct {
	identity
	replayable, held    bool
	key                 string // the key that the letter holds, or ""
	schedule            []time.Duration
	era                 int
	parkedAt, timestamp int64 // in Unix milliseconds
}

func (l letter) source() replay.Source { return l.origin.Value().Source }

// New returns the empty Ledger of a topic.
func New(topic format.TopicID) *Ledger {
	return &Ledger{
		topic: topic, stamps: map[format.ID]format.Stamp{}, rivals: map[format.ID][]format.Fact{},
		parkedUnder: map[format.TopicID]map[int32]int64{}, doubtBefore: map[int32]int64{},
		starts: map[int32]int64{}, resolved: set{}, history: map[format.ID]*history{}, asked: set{},
		letters: map[format.ID]letter{}, entries: map[identity][]format.ID{},
		chains: map[replay.Source]map[string][]format.ID{}, agendas: map[replay.Source]*agenda{},
	}
}

// Topic returns the topic's id.
func (l *Ledger) Topic() format.TopicID { return l.topic }

// Name gives its id to the Ledger of a topic that did not exist yet.
func (l *Ledger) Name(topic format.TopicID) { l.topic = topic }

// Add takes a letter. It returns its entry's ID, which is another for a copy.
func (l *Ledger) Add(id format.ID, parked *format.Letter) format.ID {
	if known, ok := l.letters[id]; ok {
		return l.entries[known.identity][0]
	}
	if l.Resolved(id) {
		return id
	}
	record := &parked.Record
	from := origin{replay.Source{Group: parked.Group, Topic: record.Topic, Partition: record.Partition}, parked.Handler, parked.Successor, id.Partition}
	who := identity{origin: unique.Make(from), offset: -1 - id.Offset} // A letter without a place in its source topic is no other letter's copy.
	if parked.Located() {
		who.offset, who.content = record.Offset, ContentOf(record)
	}
	known := letter{identity: who, replayable: parked.Replayable, held: parked.Held, schedule: parked.Schedule, parkedAt: parked.FailedAt.UnixMilli()}
	if parked.Holds {
		known.key, known.era, known.timestamp = string(record.Key), parked.Era, record.Timestamp.UnixMilli()
	}
	at, _ := slices.BinarySearchFunc(l.entries[who], id, format.ID.Compare)
	copies := slices.Insert(l.entries[who], at, id)
	l.letters[id], l.entries[who] = known, copies
	l.link(id, known)
	if l.index(id); at == 0 && len(copies) > 1 {
		l.index(copies[1])
	}
	return copies[0]
}

// Trim forgets what lies before a partition's start.
func (l *Ledger) Trim(partition int32, start int64) {
	if start <= l.starts[partition] {
		return
	}
	l.starts[partition] = start
	maps.DeleteFunc(l.resolved, func(id format.ID, _ struct{}) bool { return l.Pruned(id) })
	maps.DeleteFunc(l.stamps, func(id format.ID, _ format.Stamp) bool { return l.Pruned(id) })
	maps.DeleteFunc(l.rivals, func(id format.ID, _ []format.Fact) bool { return l.Pruned(id) })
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
	gone, ok := l.letters[id]
	if !ok {
		return
	}
	if a := l.agendas[gone.source()]; a != nil {
		delete(a.now, id)
	}
	l.unlink(id, gone)
	delete(l.letters, id)
	rest := slices.DeleteFunc(l.entries[gone.identity], func(other format.ID) bool { return other == id })
	if len(rest) == 0 {
		delete(l.entries, gone.identity)
		return
	}
	l.entries[gone.identity] = rest
	l.index(rest[0])
}

// Start returns the offset of a partition's oldest letter.
func (l *Ledger) Start(partition int32) int64 { return l.starts[partition] }

// Pruned reports whether the topic no longer holds the letter.
func (l *Ledger) Pruned(id format.ID) bool { return id.Offset < l.starts[id.Partition] }

// Resolved reports whether nothing more is to be done with the letter. That changes back
// only when Meet finds that the facts were about another letter.
func (l *Ledger) Resolved(id format.ID) bool {
	_, resolved := l.resolved[id]
	return resolved || l.Pruned(id)
}

// Len returns the number of unresolved entries.
func (l *Ledger) Len() int { return len(l.entries) }

// Asked reports whether any request may be unanswered. That is known without the letters.
func (l *Ledger) Asked() bool { return len(l.asked)+len(l.rivals) > 0 }
