package millrace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/source"
)

// commitGrace is how long a Commit may go on after a Close.
const commitGrace = 5 * time.Second

var errSnapshotClosed = errors.New("snapshot closed")

// SnapshotOptions tunes a Snapshot.
type SnapshotOptions struct {
	// Limit is the most messages to yield. Zero means all.
	Limit int

	// Timeout is the longest wait for the opening, for a Commit, and for one fetch with its
	// retries. Running out is an error, never the end. Zero means 30 s.
	Timeout time.Duration
}

// Snapshot is a read of what a topic held at one moment. It commits nothing until Commit.
type Snapshot struct {
	topic      string
	origin     deliver.Origin
	source     *source.Snapshot
	subscriber *Subscriber
	sub        *subscription
	decoder    deliver.Decoder

	left    int // messages until Limit; negative if there is none
	reading atomic.Bool
	open    context.Context // ends at Close
	close   context.CancelCauseFunc
}

// Snapshot opens a read of the topic from the group's commit, or else from
// StartAt, to its present end. It does not join the group, and fails if the
// group has members, since its commit would be refused. The topic must exist.
// It repeats what KeyConcurrent or Unordered acked beyond the committed offset.
//
// Reading fails once ctx ends or the Subscriber is closed. The caller must Close the Snapshot.
func (s *Subscriber) Snapshot(ctx context.Context, topic string, o SnapshotOptions) (*Snapshot, error) {
	snapshot, err := s.openSnapshot(ctx, topic, o)
	if err != nil {
		return nil, fmt.Errorf("cannot take a snapshot of topic %q: %w", topic, err)
	}
	return snapshot, nil
}

func (s *Subscriber) openSnapshot(ctx context.Context, topic string, o SnapshotOptions) (*Snapshot, error) {
	if err := cmp.Or(
		check.Topic(topic),
		check.NotNegative("SnapshotOptions.Limit", o.Limit),
		check.NotNegative("SnapshotOptions.Timeout", o.Timeout),
	); err != nil {
		return nil, err
	}
	sub, err := s.register(ctx, "", false)
	if err != nil {
		return nil, err
	}
	src, err := source.OpenSnapshot(sub.ctx, s.sourceConfig(true), topic, cmp.Or(o.Timeout, 30*time.Second))
	context.AfterFunc(sub.ctx, func() {
		defer s.running.Done()
		if src != nil {
			src.Release()
		}
		s.unregister(sub)
	})
	if err != nil {
		sub.cancel(nil)
		return nil, err
	}
	open, closeIt := context.WithCancelCause(context.Background())
	return &Snapshot{
		subscriber: s, open: open, close: closeIt,
		topic: topic, origin: deliver.Origin{Group: s.config.ConsumerGroup, Draining: sub.ctx.Done()},
		source: src, sub: sub, decoder: deliver.NewDecoder(ctx, s.config.decoderConfig()), left: cmp.Or(o.Limit, -1),
	}, nil
}

// Messages yields the messages, each partition's in order, and merged by
// timestamp. Acks and nacks change nothing. An error is the last thing it yields, and means
// that the end was not reached. A later call goes on where the last one stopped.
func (s *Snapshot) Messages() iter.Seq2[*message.Message, error] {
	return func(yield func(*message.Message, error) bool) {
		alreadyReading := s.reading.Swap(true)
		if alreadyReading {
			yield(nil, errors.New("the snapshot is already being read"))
			return
		}
		defer s.reading.Store(false)
		for s.left != 0 {
			msg, err := s.next()
			if err != nil {
				yield(nil, fmt.Errorf("cannot read the snapshot of topic %q: %w", s.topic, err))
				return
			}
			if msg == nil {
				return
			}
			s.left--
			if !yield(msg, nil) {
				return
			}
		}
	}
}

// next returns the next message that is not skipped, or nil at the end.
func (s *Snapshot) next() (*message.Message, error) {
	for {
		record, err := s.source.Peek()
		if record == nil {
			return nil, err
		}
		a, err := s.decoder.Decode(s.sub.ctx, &s.origin, record, nil)
		if err != nil {
			return nil, err
		}
		s.source.Advance()
		if !a.Skipped() {
			return a.Message, nil
		}
	}
}

// Commit stores, for the group, that all which Messages has yielded is done,
// including a message whose loop body is running or broke off. It returns nil
// once the broker has confirmed that. It may be called many times.
// It waits for at most the Timeout, and for 5 s after the Snapshot or the Subscriber is closed.
func (s *Snapshot) Commit(ctx context.Context) error {
	var err error
	switch {
	case s.open.Err() != nil:
		err = errSnapshotClosed
	case s.origin.Group == "":
		err = errors.New("SubscriberConfig.ConsumerGroup is empty")
	default:
		err = s.commit(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot commit the snapshot of topic %q for group %q: %w", s.topic, s.origin.Group, err)
	}
	return nil
}

// commit goes on for commitGrace after a Close, so that a stop does not fail a commit that is about to succeed.
func (s *Snapshot) commit(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	untilClose, done := s.subscriber.during(s.open)
	defer done()
	defer context.AfterFunc(untilClose, func() {
		if retry.Sleep(commitGrace, ctx.Done()) {
			cancel(context.Cause(untilClose))
		}
	})()
	return s.source.Commit(ctx)
}

// Close frees the Snapshot, and never commits. It is idempotent, is safe beside the other calls, and returns nil.
func (s *Snapshot) Close() error {
	s.close(errSnapshotClosed)
	s.sub.cancel(errSnapshotClosed)
	<-s.sub.stopped
	return nil
}
