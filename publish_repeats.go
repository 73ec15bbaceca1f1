package millrace

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
)

const (
	// firstRepeatPause doubles with each round of repeats, up to longestRepeatPause.
	firstRepeatPause, longestRepeatPause = 250 * time.Millisecond, 30 * time.Second
	// forgetFailure is how long after its pause a failure counts as new again.
	forgetFailure = time.Minute
	// mostFailures bounds how many failures are remembered.
	mostFailures = 4096
)

// repeats recognises a failure that cannot pass when it comes again. A Router publishes a handler's messages outside
// all middleware and nacks on a failure, so nothing else slows it down, and each round writes the good messages again.
type repeats struct {
	logger watermill.LoggerAdapter
	seed   maphash.Seed

	mu   sync.Mutex
	seen map[uint64]repeat // by the hash of a failureID
}

type repeat struct {
	count int
	pause time.Duration
	// leading is set while the call that last lengthened the pause is in it. Failures meanwhile are of the same round.
	leading bool
	until   time.Time // when it is forgotten
}

// failureID is what stays the same when a failure comes again. A handler gives its messages new UUIDs at each run.
type failureID struct {
	topic   string
	handler string // of a Router
	input   place  // of the consumed record, as far as it is known
	err     string
	content uint64 // a hash
}

type place struct {
	topic     string
	partition int32
	offset    int64
}

func newRepeats(logger watermill.LoggerAdapter) *repeats {
	return &repeats{logger: logger, seed: maphash.MakeSeed(), seen: map[uint64]repeat{}}
}

// note returns how long the call should pause, which is not at all the first time. It logs a repeat. paused must follow the pause.
func (r *repeats) note(ctx context.Context, topic string, d Delivery) (pause time.Duration, paused func()) {
	msg := d.Message
	if msg == nil {
		msg = &message.Message{}
	}
	input, consumed := MessageRecordFromCtx(msg.Context())
	if !consumed {
		input, _ = MessageRecordFromCtx(ctx)
	}
	id := r.identify(topic, msg, input, d.Err)
	hash := maphash.Comparable(r.seed, id)
	seen, leads := r.count(hash)
	paused = func() {
		if leads {
			r.endRound(hash)
		}
	}
	if seen.count == 1 {
		return 0, paused
	}

	fields := watermill.LogFields{
		"topic": topic, "message_uuid": msg.UUID, "payload_bytes": len(msg.Payload),
		"failures": seen.count, "pause": seen.pause, "way_out": wayOut(d.Err),
	}
	if id.handler != "" {
		fields["handler_name"] = id.handler
	}
	if id.input.topic != "" {
		fields["input_topic"] = id.input.topic
	}
	if input != nil {
		fields["input_partition"], fields["input_offset"] = input.Partition, input.Offset
	} else if id.input.topic != "" {
		fields["input"] = `the message_uuid in the Router's "Cannot publish messages"`
	}
	r.logger.Error("A message that can never be published has come again; each try repeats the messages before it", d.Err, fields)
	return seen.pause, paused
}

func (r *repeats) endRound(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seen, known := r.seen[id]; known {
		seen.leading = false
		r.seen[id] = seen
	}
}

// identify takes the record that led to msg, which may be nil.
func (r *repeats) identify(topic string, msg *message.Message, input *sarama.ConsumerMessage, err error) failureID {
	ctx := msg.Context()
	id := failureID{topic: topic, handler: message.HandlerNameFromCtx(ctx), input: place{topic: message.SubscribeTopicFromCtx(ctx)}}
	if input != nil {
		id.input = place{input.Topic, input.Partition, input.Offset}
	}
	switch {
	case message.SubscribeTopicFromCtx(ctx) != "" && message.PublishTopicFromCtx(ctx) == topic:
		// A handler has returned msg. It is sure to run again, and may return other bytes.
	case input != nil:
		id.err = err.Error()
	case len(msg.Payload) > 0:
		id.err, id.content = err.Error(), maphash.Bytes(r.seed, msg.Payload)
	default:
		id.err, id.content = err.Error(), maphash.String(r.seed, msg.UUID)
	}
	return id
}

// count also reports whether this failure begins a round.
func (r *repeats) count(id uint64) (_ repeat, leads bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	seen, known := r.seen[id]
	switch {
	case !known || now.After(seen.until):
		seen = repeat{}
	case !seen.leading:
		seen.pause, seen.leading, leads = min(max(2*seen.pause, firstRepeatPause), longestRepeatPause), true, true
	}
	seen.count++
	seen.until = now.Add(seen.pause + forgetFailure)

	if !known && len(r.seen) >= mostFailures {
		maps.DeleteFunc(r.seen, func(_ uint64, other repeat) bool { return other.count == 1 || now.After(other.until) })
		if len(r.seen) >= mostFailures {
			clear(r.seen)
		}
	}
	r.seen[id] = seen
	return seen, leads
}

func wayOut(err error) string {
	fix := "change the message, or the Marshaler"
	if _, byBroker := errors.AsType[sarama.KError](err); byBroker {
		fix = "change the message, or the topic's settings or ACLs"
	}
	switch {
	case errors.Is(err, ErrMessageTooLarge):
		fix = "raise the topic's max.message.bytes, or make the message smaller"
	case errors.Is(err, sarama.ErrInvalidTopic):
		fix = "correct the topic's name"
	}
	return fix + "; or call Publish in the handler and return its error, so that dead-letter middleware can park the input"
}
