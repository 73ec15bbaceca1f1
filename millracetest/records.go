package millracetest

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/logread"
)

// Publish writes the messages with DefaultMarshaler, and any key from millrace.SetKey.
// A new group starts at the newest record: subscribe first, or set its StartAt.
func (b *Broker) Publish(topic string, msgs ...*message.Message) {
	b.t.Helper()
	config := millrace.DefaultSaramaSyncPublisherConfig()
	config.Metadata.Retry.Backoff /= 20
	publisher, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: b.addrs, OverwriteSaramaConfig: config}, nil)
	b.must("publish", err)
	b.must("publish", errors.Join(publisher.Publish(topic, msgs...), publisher.Close()))
}

// Messages returns all that the topic holds, each partition's in order.
func (b *Broker) Messages(topic string) (msgs []*message.Message) {
	b.t.Helper()
	subscriber, err := millrace.NewSubscriber(millrace.SubscriberConfig{Brokers: b.addrs}, nil)
	b.must("read", err)
	defer func() { _ = subscriber.Close() }() // always nil
	snapshot, err := subscriber.Snapshot(context.Background(), topic, millrace.SnapshotOptions{})
	b.must("read", err)
	for msg, err := range snapshot.Messages() {
		b.must("read", err)
		msgs = append(msgs, msg)
	}
	return msgs
}

// Commits returns the group's committed offset in each of the topic's partitions, or -1.
func (b *Broker) Commits(group, topic string) (commits []int64) {
	b.t.Helper()
	b.until("fetch the commits of group "+group, func() (err error) {
		commits, err = b.commits(group, topic)
		return err
	})
	return commits
}

func (b *Broker) commits(group, topic string) ([]int64, error) {
	if err := b.client.RefreshMetadata(topic); err != nil {
		return nil, err
	}
	partitions, err := b.client.Partitions(topic)
	if err != nil {
		return nil, err
	}
	response, err := b.admin.ListConsumerGroupOffsets(group, map[string][]int32{topic: partitions})
	if err != nil && !errors.Is(err, sarama.ErrGroupIDNotFound) {
		return nil, err
	}
	commits := make([]int64, len(partitions))
	for _, partition := range partitions {
		if commits[partition] = -1; response != nil && response.GetBlock(topic, partition) != nil {
			commits[partition] = response.GetBlock(topic, partition).Offset
		}
	}
	return commits, nil
}

// WaitCaughtUp returns once the group has committed all that the topic holds now: each
// message from its start on is then acked or parked. A Subscriber commits every second by default.
func (b *Broker) WaitCaughtUp(group, topic string) {
	b.t.Helper()
	b.must("find topic "+topic, b.client.RefreshMetadata(topic))
	partitions, err := b.client.Partitions(topic)
	b.must("find topic "+topic, err)
	ends, err := logread.Ends(b.client, topic, partitions...)
	b.must("find the end of topic "+topic, err)

	b.until(fmt.Sprintf("see group %s catch up with topic %s", group, topic), func() error {
		commits, err := b.commits(group, topic)
		if err != nil {
			return err
		}
		for partition, end := range ends {
			// The last offset may be a transaction's marker, which not every client commits.
			rest := logread.Reader{Client: b.client, Topic: topic, Partition: partition, Next: max(commits[partition], 0), End: end, FetchBytes: 1 << 10}
			if done, err := rest.Exhausted(); !done {
				return errors.Join(fmt.Errorf("partition %d is committed at %d, and ends at %d", partition, commits[partition], end), err)
			}
		}
		return nil
	})
}

// Parked returns the unresolved entries of the dead-letter queue with that topic, oldest first.
// A queue that has never parked has no topic, so a misspelt name gives none either.
func (b *Broker) Parked(topic string) []dlq.Entry {
	b.t.Helper()
	queue, err := dlq.New(dlq.Config{Brokers: b.addrs, Topic: topic}, nil)
	b.must("read the dead letters", err)
	entries, err := queue.Preview(context.Background(), dlq.Query{})
	b.must("read the dead letters", errors.Join(err, queue.Close()))
	return entries
}
