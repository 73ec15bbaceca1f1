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
	"time"
	"unique"

	"github.com/IBM/sarama"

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

	letters map[format.ID]letter                     // unresolved
	entries map[identity][]format.ID                 // each one's letters, oldest first; never empty
	chains  map[replay.Source]map[string][]format.ID // by key; never empty
	agendas map[replay.Source]*agenda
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
	replayable, held bool
	key              string // that it holds, or ""
	schedule         []time.Duration
	parkedAt         int64 // in Unix milliseconds
}

func (l letter) source() replay.Source { return l.origin.Value().Source }

// New returns the empty Ledger of a topic.
func New(topic format.TopicID) *Ledger {
	return &Ledger{
		topic: topic, seed: maphash.MakeSeed(),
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
	who := identity{origin: unique.Make(from), offset: -1 - id.Offset} // without a place it is nobody's copy
	if parked.Located() {
		who.offset, who.content = record.Offset, l.contentOf(record)
	}
	known := letter{identity: who, replayable: parked.Replayable, held: parked.Held, schedule: parked.Schedule, parkedAt: parked.FailedAt.UnixMilli()}
	if parked.Holds {
		known.key = string(record.Key)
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

// contentOf leaves the headers out, which a tracer changes at each fetch.
func (l *Ledger) contentOf(record *sarama.ConsumerMessage) uint64 {
	type content struct {
		key, value uint64
		millis     int64
	}
	return maphash.Comparable(l.seed, content{maphash.Bytes(l.seed, record.Key), maphash.Bytes(l.seed, record.Value), record.Timestamp.UnixMilli()})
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

// Resolved reports whether nothing more is to be done with the letter. That never changes back.
func (l *Ledger) Resolved(id format.ID) bool {
	_, resolved := l.resolved[id]
	return resolved || l.Pruned(id)
}

// Len returns the number of unresolved entries.
func (l *Ledger) Len() int { return len(l.entries) }

// Asked reports whether any request is unanswered. That is known without the letters.
func (l *Ledger) Asked() bool { return len(l.asked) > 0 }
