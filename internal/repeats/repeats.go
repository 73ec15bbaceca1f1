// Package repeats slows down a publish failure that cannot pass, when it comes again. A Router publishes a handler's messages
// outside all middleware and nacks on a failure. So nothing else slows the loop down, and each round writes the good messages again.
package repeats

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/produce"
)

const (
	// firstRepeatPause doubles with each round of repeats, up to longestRepeatPause.
	firstRepeatPause, longestRepeatPause = 250 * time.Millisecond, 30 * time.Second
	// forgetFailure is how long after its pause a failure counts as new again.
	forgetFailure = time.Minute
	// mostFailures bounds how many failures are remembered.
	mostFailures = 4096
)

// Tracker remembers one Publisher's failures. It is safe for concurrent use.
type Tracker struct {
	logger watermill.LoggerAdapter
	seed   maphash.Seed

	mu   sync.Mutex
	seen map[uint64]repeat // by the hash of a failureID
}

// repeat is what is remembered of one failure.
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
	handler string // the name of the Router's handler, if any
	input   place  // of the consumed record, as far as it is known
	err     string
	content uint64 // a hash of the payload, or else of the UUID
}

type place struct {
	topic     string
	partition int32
	offset    int64
}

// NewTracker returns a Tracker that logs each repeat to logger.
func NewTracker(logger watermill.LoggerAdapter) *Tracker {
	return &Tracker{logger: logger, seed: maphash.MakeSeed(), seen: map[uint64]repeat{}}
}

// Note records that msg, which may be nil, could not be published. It returns how long the call should
// pause, which is zero the first time, and logs a repeat. The caller must call paused after the pause.
func (r *Tracker) Note(ctx context.Context, topic string, msg *message.Message, cause error) (pause time.Duration, paused func()) {
	if msg == nil {
		msg = &message.Message{}
	}
	input := cmp.Or(consumedRecord(msg.Context()), consumedRecord(ctx))
	id := r.identify(topic, msg, input, cause)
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
		"failures": seen.count, "pause": seen.pause, "way_out": wayOut(cause),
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
	r.logger.Error("A message that can never be published has come again; each try repeats the messages before it", cause, fields)
	return seen.pause, paused
}

// consumedRecord returns the record of the consumed message that ctx derives from, or nil.
func consumedRecord(ctx context.Context) *sarama.ConsumerMessage {
	if delivery := deliver.ContextOf(ctx); delivery != nil {
		return delivery.Record
	}
	return nil
}

// endRound lets the failure's next repeat lengthen the pause.
func (r *Tracker) endRound(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seen, known := r.seen[id]; known {
		seen.leading = false
		r.seen[id] = seen
	}
}

// identify returns the identity of a failure. input is the consumed record that led to msg, or nil.
func (r *Tracker) identify(topic string, msg *message.Message, input *sarama.ConsumerMessage, err error) failureID {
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

// count notes one more failure with this id, and reports whether it begins a round.
func (r *Tracker) count(id uint64) (_ repeat, leads bool) {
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

// wayOut returns the advice that is logged with a repeat.
func wayOut(err error) string {
	fix := "change the message, or the Marshaler"
	if _, byBroker := errors.AsType[sarama.KError](err); byBroker {
		fix = "change the message, or the topic's settings or ACLs"
	}
	switch {
	case errors.Is(err, produce.ErrTooLarge):
		fix = "raise the topic's max.message.bytes, or make the message smaller"
	case errors.Is(err, sarama.ErrInvalidTopic):
		fix = "correct the topic's name"
	}
	return fix + "; or call Publish in the handler and return its error, so that dead-letter middleware can park the input"
}
