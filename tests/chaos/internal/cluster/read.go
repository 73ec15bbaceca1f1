package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// longestPoll is how long a read may get nothing. It is far beyond the timeout of a transaction, which holds up a committed read.
const longestPoll = time.Minute

// entry is a record, and what became of the transaction that it was written in.
type entry struct {
	*kgo.Record
	in history.Transaction // zero unless a commit marker follows
}

// ledger gathers records, and pairs each with the next marker of its producer and partition.
type ledger struct {
	entries []entry
	open    map[producerLog][]int // indexes of the entries that wait for a marker
}

type producerLog struct {
	producer  int64
	partition int32
}

// add takes records and markers, each partition's in order.
func (l *ledger) add(r *kgo.Record) error {
	of := producerLog{r.ProducerID, r.Partition}
	if !r.Attrs.IsControl() {
		if r.Attrs.IsTransactional() {
			l.open[of] = append(l.open[of], len(l.entries))
		}
		l.entries = append(l.entries, entry{Record: r})
		return nil
	}
	var marker kmsg.ControlRecordKey
	if err := marker.ReadFrom(r.Key); err != nil {
		return err
	}
	if marker.Type == kmsg.ControlRecordKeyTypeCommit {
		for _, i := range l.open[of] {
			l.entries[i].in = history.Transaction{Producer: r.ProducerID, Ended: timeOf(r)}
		}
	}
	delete(l.open, of)
	return nil
}

func newLedger() *ledger { return &ledger{open: map[producerLog][]int{}} }

// visit goes through the entries in the order in which they were added.
func (l *ledger) visit(visit func(entry) error) error {
	for _, e := range l.entries {
		if err := visit(e); err != nil {
			return placed(e.Record, err)
		}
	}
	return nil
}

// readCommitted visits all that a reader with read_committed sees of a topic, up to its present ends.
func (c *Cluster) readCommitted(ctx context.Context, topic string, visit func(entry) error) error {
	l := newLedger()
	if err := c.read(ctx, topic, kgo.ReadCommitted(), l.add); err != nil {
		return err
	}
	return l.visit(visit)
}

// read visits a topic's records and markers, up to its present ends. A topic that does not exist has none.
func (c *Cluster) read(ctx context.Context, topic string, isolation kgo.IsolationLevel, visit func(*kgo.Record) error) error {
	var ends []int64
	if err := Retry(ctx, func() (err error) {
		if ends, err = c.Offsets(ctx, topic); errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		return err
	}); err != nil {
		return err
	}
	unread := map[int32]int64{}
	for partition, end := range ends {
		if end > 0 {
			unread[int32(partition)] = end
		}
	}
	client, err := c.connect(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer client.Close()
	for len(unread) > 0 {
		poll, cancel := context.WithTimeout(ctx, longestPoll)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("cannot read %s up to the ends %v: %w", topic, unread, err)
		}
		for _, r := range fetches.Records() {
			if err := visit(r); err != nil {
				return placed(r, err)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return nil
}

func placed(r *kgo.Record, err error) error {
	return fmt.Errorf("%s/%d at offset %d: %w", r.Topic, r.Partition, r.Offset, err)
}
