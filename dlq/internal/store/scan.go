package store

import (
	"fmt"
	"iter"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/statelog"
)

// Found is a record of the queue's topic. Its bytes pin a whole fetch.
type Found struct {
	ID     format.ID
	Stored *sarama.ConsumerMessage
	Status ledger.Status
	// The fields below are set only if the letter is unresolved.
	Letter format.Letter
	Entry  format.ID // differs from ID for a copy
}

// Scan yields the records up to ends that it has not yielded before, oldest
// first, and adds them to the ledger. Call ReadState first. An error is the last
// thing it yields. It holds one fetch per partition, and reuses the Found.
func (r *Reader) Scan(ends map[int32]int64) iter.Seq2[*Found, error] {
	return func(yield func(*Found, error) bool) {
		var cursors []*cursor
		r.With(func(l *ledger.Ledger) {
			for partition := range r.queue.Partitions {
				from := r.letters[partition]
				from.Next = max(from.Next, l.Start(partition))
				cursors = append(cursors, &cursor{log: from.Reader(r.config.Topic, partition, ends[partition])})
			}
		})
		var found Found
		for {
			record, err := r.oldest(cursors)
			if record != nil {
				err = r.enter(record, &cursors[record.Partition].log, &found)
			}
			if err != nil {
				yield(nil, err)
			}
			if err != nil || record == nil || !yield(&found, nil) {
				return
			}
		}
	}
}

type cursor struct {
	log     logread.Reader
	records []sarama.ConsumerMessage
}

// oldest takes the next record of any partition, or returns nil at the end.
func (r *Reader) oldest(cursors []*cursor) (_ *sarama.ConsumerMessage, err error) {
	var first *cursor
	for _, c := range cursors {
		for len(c.records) == 0 && !c.log.Done() {
			if c.records, err = r.client.Fetch(&c.log); err != nil {
				return nil, r.noteChange(c.log.Topic, err)
			}
		}
		if len(c.records) > 0 && (first == nil || c.records[0].Timestamp.Before(first.records[0].Timestamp)) {
			first = c
		}
	}
	if first == nil {
		return nil, nil
	}
	record := &first.records[0]
	first.records = first.records[1:]
	return record, nil
}

func (r *Reader) enter(record *sarama.ConsumerMessage, log *logread.Reader, found *Found) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := format.ID{Partition: record.Partition, Offset: record.Offset}
	*found = Found{ID: id, Stored: record}
	r.ledger.Meet(id, format.StampOf(record))
	r.ledger.ParkedUnder(format.StateOf(record), id)
	if !r.ledger.Resolved(id) {
		if found.Letter, err = decodeLetter(record); err != nil {
			return err
		}
		found.Entry = r.ledger.Add(id, &found.Letter)
	}
	found.Status, r.letters[id.Partition] = r.ledger.Status(id), statelog.Position{Next: id.Offset + 1, Log: log.Log, Sizer: log.Sizer}
	return nil
}

func decodeLetter(record *sarama.ConsumerMessage) (format.Letter, error) {
	letter, err := format.Decode(record)
	if err != nil {
		err = fmt.Errorf("topic %q, entry %d-%d: %w", record.Topic, record.Partition, record.Offset, err)
	}
	return letter, err
}
