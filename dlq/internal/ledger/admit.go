package ledger

import (
	"cmp"
	"hash/maphash"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/replay"
)

// Content tells a source record from another that has had its offset. It holds only within one process.
type Content uint64

var seed = maphash.MakeSeed()

// ContentOf leaves out all headers but the message's UUID, because a tracer changes some at each fetch.
func ContentOf(record *sarama.ConsumerMessage) Content {
	type content struct {
		key, value, uuid uint64
		millis           int64
	}
	return Content(maphash.Comparable(seed, content{
		maphash.Bytes(seed, record.Key), maphash.Bytes(seed, record.Value), maphash.Bytes(seed, UUIDOf(record)), record.Timestamp.UnixMilli(),
	}))
}

// UUIDOf returns the UUID that Watermill has given a record's message, or nil.
func UUIDOf(record *sarama.ConsumerMessage) []byte {
	for _, header := range record.Headers {
		if header != nil && string(header.Key) == kafka.UUIDHeaderKey {
			return header.Value
		}
	}
	return nil
}

// Tail is the last letter of a chain.
type Tail struct {
	Era                 int
	Offset              int64 // in the source topic
	Content             Content
	Timestamp, ParkedAt time.Time // of the source record, and of the letter
	Handler             string
}

// TailOf describes a letter that the ledger has not yet read.
func TailOf(parked *format.Letter) Tail {
	return Tail{parked.Era, parked.Record.Offset, ContentOf(&parked.Record), parked.Record.Timestamp, parked.FailedAt, parked.Handler}
}

func (l letter) tail() Tail {
	return Tail{l.era, l.offset, l.content, time.UnixMilli(l.timestamp), time.UnixMilli(l.parkedAt), l.origin.Value().handler}
}

// Age says where a live record belongs whose offset is not beyond that of its key's Tail.
type Age int

// The ages.
const (
	Unknown Age = iota
	Older       // a crash or a rewind repeats it
	Newer       // the source topic was truncated or recreated, and its offsets are in use again
)

// Placement is what becomes of a live record, and where its letter would go.
type Placement struct {
	Admission replay.Admission
	Handler   string // the handler in which the head of the record's key failed
	Era       int
	// Compare is set, with the Admission Wait, if the record's Age must be found out first.
	Compare *Tail
}

// Admit places a live record. unread is its key's last letter if the ledger may not have that yet, or else nil.
func (l *Ledger) Admit(source replay.Source, record *sarama.ConsumerMessage, unread *Tail, age Age) Placement {
	chain := l.chains[source][string(record.Key)]
	if len(chain) == 0 && unread == nil {
		return Placement{Admission: replay.Run}
	}
	var head, tail Tail
	if len(chain) == 0 {
		head, tail = *unread, *unread
	} else {
		head, tail = l.letters[chain[0]].tail(), l.letters[chain[len(chain)-1]].tail()
	}
	if unread != nil && cmp.Or(cmp.Compare(unread.Era, tail.Era), cmp.Compare(unread.Offset, tail.Offset)) > 0 {
		tail = *unread
	}

	p := Placement{Admission: replay.Hold, Handler: head.Handler, Era: tail.Era}
	if age == Newer && record.Offset <= tail.Offset {
		p.Era++
	}
	switch {
	case len(chain) > 0 && l.released(chain[0]): // A record that a crash repeats waits too, and then comes after the release, in order.
		p.Admission = replay.Wait
	case record.Offset > tail.Offset:
	case l.isParked(chain, record):
		p.Admission = replay.Pass
	case unread != nil:
		p.Admission = replay.Wait
	case age == Unknown:
		p.Admission, p.Compare = replay.Wait, new(tail)
	case age == Older && head.Era == tail.Era && record.Offset < head.Offset:
		p.Admission = replay.Run
	}
	return p
}

// isParked reports whether one of a chain's letters, of any era, is this very record.
func (l *Ledger) isParked(chain []format.ID, record *sarama.ConsumerMessage) bool {
	for content := ContentOf(record); len(chain) > 0; {
		era := l.letters[chain[0]].era
		at, _ := l.placeIn(chain, era, record.Offset, format.ID{})
		for ; at < len(chain) && l.letters[chain[at]].offset == record.Offset; at++ {
			if l.letters[chain[at]].content == content {
				return true
			}
		}
		next, _ := l.placeIn(chain, era+1, format.Unknown, format.ID{})
		chain = chain[next:]
	}
	return false
}

// Has reports whether the unresolved letter with an ID is of that source record.
func (l *Ledger) Has(id format.ID, content Content) bool { return l.letters[id].content == content }
