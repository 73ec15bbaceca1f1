package dlq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq/internal/follow"
	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/group"
)

// delivery is what a failed message tells of its subscriber.
type delivery struct {
	ctx       context.Context
	msg       *message.Message // nil for a record that cannot be unmarshalled, and in a batch
	own       *deliver.Context // nil unless the subscriber is Millrace's
	handler   string
	inherited bool // ctx tells of another message, whose handler published this one
}

func deliveryOf(msg *message.Message) delivery {
	d := delivery{ctx: msg.Context(), msg: msg, own: deliver.ContextOf(msg.Context()), handler: message.HandlerNameFromCtx(msg.Context())}
	// Middleware may pass on a copy of the message, but an in-memory Pub/Sub may pass on the context alone.
	if d.own != nil && d.own.Message != msg && !handlerReads(d.ctx, d.own.Record) {
		d.own, d.inherited = nil, true
	}
	return d
}

// handlerReads reports whether the Router handler that ctx tells of may have got record, which may be nil, from its
// own subscription. The handler's topic may be a list or a pattern. Without a Router, nothing speaks against the record.
func handlerReads(ctx context.Context, record *sarama.ConsumerMessage) bool {
	topics := message.SubscribeTopicFromCtx(ctx)
	if record == nil || topics == "" {
		return record != nil
	}
	selection, err := group.ParseSelection(topics)
	return err == nil && selection.Selects(record.Topic)
}

// memberOf is deliveryOf for a message of a batch, whose own ack or nack settles nothing.
func memberOf(batch context.Context, msg *message.Message) delivery {
	d := deliveryOf(msg)
	d.handler = message.HandlerNameFromCtx(batch)
	if d.own != nil {
		d.msg = nil
	}
	return d
}

// feed returns the feed of the claim that the message came from. Its zero value stands for none.
func (d delivery) feed() follow.Feed {
	if d.own == nil {
		return follow.Feed{}
	}
	return follow.FeedOf(d.own.Origin.Feed)
}

// stopping reports whether the message will come again anyway, so that its
// failure may be caused by the stop. stopping never looks at the handler's error.
func (d delivery) stopping() bool {
	switch {
	case d.answered(deliver.IsAcked): // The subscriber will not deliver the message again, so only the queue can keep it.
		return false
	case d.answered(deliver.IsNacked):
		return true
	case d.own != nil:
		return d.own.Origin.Stopping() || d.own.Err() != nil
	default: // A deadline comes from middleware, so it is a failure like any other.
		return !d.inherited && errors.Is(d.ctx.Err(), context.Canceled)
	}
}

func (d delivery) answered(has func(*message.Message) bool) bool {
	return d.msg != nil && has(d.msg)
}

// draining returns a channel that is closed once the subscriber delivers nothing new, or nil if that cannot be known.
func (d delivery) draining() <-chan struct{} {
	if d.own == nil {
		return nil
	}
	return d.own.Origin.Draining
}

// pause waits for the duration, until stop is closed, or until the message's context ends.
func (d delivery) pause(duration time.Duration, stop <-chan struct{}) {
	select {
	case <-time.After(duration):
	case <-stop:
	case <-d.ctx.Done():
	}
}

// letter returns the dead letter, without the facts of the failure.
func (d delivery) letter(config Config) (format.Letter, error) {
	letter := format.Letter{Handler: d.handler}
	if d.own != nil {
		letter.Record, letter.Group, letter.Replayable = *d.own.Record, d.own.Origin.Group, d.own.Origin.ReplayTopic == config.Topic
		if d.own.Replay != nil {
			letter.Successor = d.own.Replay.Entry
		}
		return letter, nil
	}

	record := &letter.Record
	record.Topic, record.Partition, record.Offset = message.SubscribeTopicFromCtx(d.ctx), format.Unknown, format.Unknown
	if err := marshal(config.Marshaler, d.msg, record); err != nil {
		return letter, fmt.Errorf("cannot marshal it: %w", err)
	}
	if offset, ok := millrace.MessagePartitionOffsetFromCtx(d.ctx); ok && !d.inherited { // The message is from watermill-kafka.
		record.Offset = offset
		record.Partition, _ = millrace.MessagePartitionFromCtx(d.ctx)
		record.Timestamp, _ = millrace.MessageTimestampFromCtx(d.ctx)
		record.Key, _ = millrace.MessageKeyFromCtx(d.ctx)
	}
	return letter, nil
}

// marshal fills in a record's key, value and headers.
func marshal(marshaler millrace.Marshaler, msg *message.Message, into *sarama.ConsumerMessage) (err error) {
	defer deliver.RecoverAs(&err)
	record, err := marshaler.Marshal(into.Topic, msg)
	if err != nil {
		return err
	}
	if record.Key != nil {
		if into.Key, err = record.Key.Encode(); err != nil {
			return err
		}
	}
	if record.Value != nil {
		into.Value, err = record.Value.Encode()
	}
	for i := range record.Headers {
		into.Headers = append(into.Headers, &record.Headers[i])
	}
	return err
}

// lifetime returns a context that ends when the subscriber gives the message up, or has its ack or nack.
func (d delivery) lifetime() context.Context {
	if d.own != nil {
		return d.own
	}
	return d.ctx
}
