package statelog

import (
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/retry"
)

const (
	fetchBytes = 1 << 20
	// longPoll is how long the broker holds a fetch when there is no news.
	longPoll = 5 * time.Second
	// missingPoll is how often a topic that does not exist is looked for.
	missingPoll = 500 * time.Millisecond
)

// Position is how far a partition has been read, and in which log. The zero value is its beginning.
type Position struct {
	Next  int64
	Log   offsets.Log // has no topic id: its owner compares the ids from Describe, which is cheaper than a request after each fetch
	Sizer fetch.Sizer
}

// Reader returns a reader of the partition from the Position up to end.
func (p Position) Reader(topic string, partition int32, end int64) logread.Reader {
	return logread.Reader{Topic: topic, Partition: partition, Next: p.Next, End: end, Log: p.Log, Sizer: p.Sizer, FetchBytes: fetchBytes}
}

// Follow passes apply the records from a Position up to the partition's end, and moves the Position past those that apply has
// taken. The records share memory. The error is a *logread.Changed if the Position is of a log that is gone.
func (c *Client) Follow(topic string, partition int32, at *Position, apply func([]sarama.ConsumerMessage) error) error {
	// There are two passes, since compaction during the first may drop a record for a newer one beyond that pass's end.
	for range 2 {
		ends, err := c.EndsOf(topic, partition)
		switch end := ends[partition]; {
		case err != nil || end == at.Next:
			return err
		case end < at.Next:
			return &logread.Changed{At: end}
		}
		if err := c.Read(topic, partition, at, ends[partition], apply); err != nil {
			return err
		}
	}
	return nil
}

// Read is Follow up to a given end.
func (c *Client) Read(topic string, partition int32, at *Position, end int64, apply func([]sarama.ConsumerMessage) error) error {
	for log := at.Reader(topic, partition, end); !log.Done(); {
		records, err := c.Fetch(&log)
		if err == nil {
			err = apply(records)
		}
		if err != nil {
			return err
		}
		*at = Position{log.Next, log.Log, log.Sizer}
	}
	return nil
}

// Compare notices a truncation where there is nothing new to fetch, and returns it as a *logread.Changed. It asks only after an election.
func (c *Client) Compare(topic string, info TopicInfo, partition int32, at *Position) error {
	epoch, ok := info.Epochs[partition]
	if !ok || !at.Log.NeedsCheck(epoch) {
		return nil
	}
	return About(topic, c.Persist(func(k *conn.Client) error {
		if err := k.RefreshMetadata(topic); err != nil { // With the old leader epoch in the cache, Compare would check nothing.
			return err
		}
		learnt, err := logread.Compare(k, topic, partition, at.Log)
		if err == nil {
			learnt.Topic = at.Log.Topic
			at.Log = learnt
		}
		return err
	}))
}

// Mark is how far the first partition of a topic has been read, if the topic exists.
type Mark struct {
	Next   int64
	Exists bool
}

// Await returns when there may be records beyond mark, or after some seconds. It holds up the Client's other requests meanwhile.
func (c *Client) Await(topic string, mark Mark) error {
	if !mark.Exists {
		retry.Sleep(missingPoll, c.ctx.Done())
		return nil
	}
	wait := min(longPoll, c.config.Sarama.Net.ReadTimeout/2, c.config.Patience()/2)
	return About(topic, c.Once(func(k *conn.Client) error { return logread.Await(k, topic, 0, mark.Next, wait) }))
}
