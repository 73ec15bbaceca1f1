package millrace

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/produce"
)

var errNoBatch = errors.New("a MessageBatch must come from NewBatch")

// MessageBatch gathers messages for one topic, up to the topic's size limit. It
// counts bytes before compression. It is for one goroutine at a time.
type MessageBatch struct {
	publisher       *Publisher
	topic           string
	out             outgoing
	bytes, maxBytes int
}

// NewBatch asks the broker for the topic's max.message.bytes, and returns an
// empty batch of that capacity. If the broker will not tell, the capacity is
// sarama's Producer.MaxMessageBytes, and that is logged once.
//
// It creates no topic: for one that PublishBatch would create, the capacity is the
// brokers' default. It gives up after sarama's Metadata.Timeout, or else a minute.
func (p *Publisher) NewBatch(ctx context.Context, topic string) (*MessageBatch, error) {
	limit, err := p.producer.Limit(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("cannot start a batch for topic %q: %w", topic, err)
	}
	return &MessageBatch{publisher: p, topic: topic, maxBytes: limit}, nil
}

// TryAdd marshals the message and adds it if it fits. Its payload must not
// change until the batch is published. Otherwise the batch stays as it was, and
// the result is false with:
//
//   - nil: the batch is full; publish it and add the message to a new one
//   - ErrMessageTooLarge: the message fits no batch of this topic
//   - any other error: the message cannot be marshalled
func (b *MessageBatch) TryAdd(msg *message.Message) (bool, error) {
	if b.publisher == nil {
		return false, errNoBatch
	}
	record, err := marshal(b.publisher.marshaler, b.topic, msg)
	if err != nil {
		return false, err
	}
	if size := produce.BatchHeader + produce.RecordSize(record, 0); size > b.maxBytes {
		return false, fmt.Errorf("message %q, topic %q: %w", msg.UUID, b.topic, produce.TooLarge(size, b.maxBytes))
	}
	bytes := max(b.bytes, produce.BatchHeader) + produce.RecordSize(record, b.Len())
	if bytes > b.maxBytes {
		return false, nil
	}
	b.bytes = bytes
	b.out.msgs = append(b.out.msgs, msg)
	b.out.add(record, nil)
	return true, nil
}

// Len returns the number of messages in the batch.
func (b *MessageBatch) Len() int { return len(b.out.msgs) }

// Bytes returns the batch's size as Kafka counts it, or 0 if it is empty.
func (b *MessageBatch) Bytes() int { return b.bytes }

// MaxBytes returns the batch's capacity.
func (b *MessageBatch) MaxBytes() int { return b.maxBytes }

// PublishBatch publishes the batch's messages as PublishContext does, so not
// atomically. It leaves the batch as it is: a second call sends them all again.
func (p *Publisher) PublishBatch(ctx context.Context, b *MessageBatch) error {
	if b == nil || b.publisher == nil {
		return errNoBatch
	}
	if b.Len() == 0 {
		return p.producer.Err()
	}
	// sarama, tracers and interceptors write into what they are given.
	out := outgoing{msgs: b.out.msgs, records: make([]*sarama.ProducerMessage, b.Len())}
	for i, record := range b.out.records {
		out.records[i] = new(*record)
		out.records[i].Headers = slices.Clone(record.Headers)
	}
	return p.send(ctx, b.topic, out, nil)
}
