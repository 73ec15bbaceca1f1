package dlq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/follow"
	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/text"
)

// writeTimeout bounds a write that ignores its caller's context.
const writeTimeout = 20 * time.Second

// ownContext returns the context for a write that must not fail because a handler's context has ended.
func (q *Queue) ownContext() (context.Context, context.CancelFunc) {
	return conn.Within(q.tasks.Context(), min(writeTimeout, q.store.Patience()))
}

// park writes a dead letter, and returns nil once the broker has confirmed it, or it is staged in the transaction of its message. If the subscriber
// is stopping, park returns cause. Any other error does not wrap cause.
func (q *Queue) park(d delivery, cause error, attempts int) error {
	if d.stopping() {
		return cause
	}
	ctx, cancel := q.ownContext()
	defer cancel()
	defer context.AfterFunc(d.lifetime(), func() {
		if d.stopping() { // The subscriber would ignore an ack, so the write is of no use.
			cancel()
		}
	})()

	letter, err := d.letter(q.config)
	if err == nil {
		err = q.refuseLoop(&letter.Record)
	}
	if err == nil {
		err = q.describe(&letter, d, cause, attempts)
	}
	if err == nil {
		err = traceParking(d, q.config.Topic, &letter, func() (*format.ID, error) { return q.write(ctx, d, letter) })
	}
	switch {
	case err == nil:
		d.noteFailure("parked", cause)
		if d.own != nil {
			d.own.Parked.Store(true)
		}
		return nil
	case d.stopping():
		return cause
	default:
		q.parkFailures.Add(1)
		return fmt.Errorf("cannot park the message in %q, so it will come again: %w", q.config.Topic, err)
	}
}

// errHeld is the cause of parking a message that has not run.
var errHeld = errors.New("its key is held")

// describe adds the facts of the failure, and what is to follow from it.
func (q *Queue) describe(letter *format.Letter, d delivery, cause error, attempts int) error {
	holds := letter.Replayable && d.feed().HoldsKeys()
	if q.config.HoldKeys && !holds {
		return errors.New("HoldKeys needs a Millrace subscriber with a ConsumerGroup, and this queue as its DeadLetters")
	}
	letter.Attempts, letter.FailedAt = attempts, time.Now()
	letter.Holds, letter.Held = holds && len(letter.Record.Key) > 0, attempts == 0
	if !letter.Held {
		letter.Error = text.Cut(cause.Error(), format.MaxError)
	}
	if letter.Replayable && verdictOn(cause) != permanent {
		letter.Schedule = q.config.RetrySchedule
	}
	if letter.Holds {
		return d.feed().Place(letter)
	}
	return nil
}

// write returns the letter's ID, unless the letter is staged and so has none yet.
func (q *Queue) write(ctx context.Context, d delivery, letter format.Letter) (*format.ID, error) {
	if _, err := q.writer.Open(ctx, q.config.Topic); err != nil {
		return nil, err
	}
	if err := q.capacity.reserve(ctx); err != nil {
		return nil, err
	}
	if d.transacts() {
		err := q.stage(ctx, d, letter)
		if err == nil {
			return nil, nil
		}
		if !d.missedTransaction(err) {
			q.capacity.finish()
			return nil, err
		}
	}
	defer q.capacity.finish()
	if d.stopping() {
		return nil, context.Canceled
	}
	id, err := q.writer.Park(ctx, letter)
	if err != nil {
		return nil, err
	}
	q.noteParked(d.feed(), id, &letter)
	return &id, nil
}

// noteParked is for a letter that the broker has confirmed.
func (q *Queue) noteParked(feed follow.Feed, id format.ID, letter *format.Letter) {
	if letter.Replayable {
		feed.Parked(id, letter)
	}
	q.parked.Add(1)
	q.logger.Info("Parked a message", watermill.LogFields{
		"held": letter.Held,
		"id":   id.String(), "topic": letter.Record.Topic, "kafka_partition": letter.Record.Partition,
		"kafka_partition_offset": letter.Record.Offset, "handler_name": letter.Handler, "err": firstLine(letter.Error),
	})
}
