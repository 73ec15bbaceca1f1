package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/produce"
)

var errNoKey = fmt.Errorf("the topic is compacted, and the message has no key: %w", sarama.ErrInvalidRecord)

// Prepare chooses the partition of a handler's output, and returns it as a Record. It fails if the
// output cannot be written as its topic is now. It waits, within ctx, only for a topic that it does not know yet.
func (c *Client) Prepare(ctx context.Context, input Input, output *sarama.ProducerMessage) (*Record, error) {
	t := c.topic(output.Topic)
	return c.prepare(ctx, t, t.partitioner, input, output)
}

// Check is Prepare for an output that will be prepared later. It has a partitioner of its own, since one may take turns.
func (c *Client) Check(ctx context.Context, input Input, output *sarama.ProducerMessage) (*Record, error) {
	t := c.topic(output.Topic)
	return c.prepare(ctx, t, t.trialPartitioner, input, output)
}

func (c *Client) prepare(ctx context.Context, t *topic, partitioner sarama.Partitioner, input Input, output *sarama.ProducerMessage) (*Record, error) {
	facts, err := t.facts(ctx, c.Sarama.Metadata.AllowAutoTopicCreation)
	if err != nil {
		return nil, err
	}
	output.Partition, err = t.partition(partitioner, output, facts.Partitions)
	if err != nil {
		return nil, err
	}
	return c.check(facts, input, output)
}

// PrepareOwn is Prepare for a record of Millrace's own, whose partition is chosen. It creates no topic.
func (c *Client) PrepareOwn(ctx context.Context, input Input, record *sarama.ProducerMessage) (*Record, error) {
	facts, err := c.Facts(ctx, record.Topic)
	if err != nil {
		return nil, err
	}
	return c.check(facts, input, record)
}

// Facts returns what is known of a topic. It creates none.
func (c *Client) Facts(ctx context.Context, topic string) (*Facts, error) {
	return c.topic(topic).facts(ctx, false)
}

func (c *Client) check(facts *Facts, input Input, from *sarama.ProducerMessage) (*Record, error) {
	if size := produce.BatchHeader + produce.RecordSize(from, 0); size > facts.Limit {
		return nil, produce.TooLarge(size, facts.Limit)
	}
	r, err := NewRecord(from)
	if err != nil {
		return nil, err
	}
	if facts.compacted && r.content.Key == nil {
		return nil, errNoKey
	}
	r.input, r.checked, r.batchBytes = input, true, min(facts.Limit, c.Sarama.Producer.MaxMessageBytes)
	if err := c.refusals.of(r.Topic, input); err != nil {
		return nil, err
	}
	return r, nil
}

// Share makes outputs of a whole batch those of these inputs. It fails if a broker has refused such outputs of any of them.
func (c *Client) Share(outputs []*Record, inputs []Input) error {
	for i, r := range outputs {
		r.sharers = inputs
		if i > 0 && r.Topic == outputs[i-1].Topic {
			continue
		}
		if err := c.refusals.of(r.Topic, inputs...); err != nil {
			return fmt.Errorf("cannot publish an output of the batch to topic %q: %w", r.Topic, err)
		}
	}
	return nil
}

// noteRefusals makes Prepare fail for records that a broker has refused, when their messages run again.
func (c *Client) noteRefusals(refused map[*Record]error) {
	own := map[*Record]error{} // holds those that say nothing of their topics' other records
	for r, err := range refused {
		known := &c.topic(r.Topic).known
		switch {
		case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
			known.Store(nil)
		case errors.Is(err, sarama.ErrTopicAuthorizationFailed) || !r.checked: // The topic would refuse the next record too.
			known.Store(&Facts{TopicInfo: conn.TopicInfo{Err: err}, until: time.Now().Add(deniedFor)})
		default:
			known.Store(nil) // The topic's settings may have changed, and would then tell of the next such record.
			own[r] = err
		}
	}
	if len(own) > 0 {
		c.refusals.add(own)
	}
}
