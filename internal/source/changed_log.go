package source

import (
	"errors"
	"fmt"
	"math"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// checkLogs notices a changed log for the claims that fetch nothing, because they are full. A stream would, but only when it goes on.
func (t *topic) checkLogs(claims []*Claim) {
	control := t.source.hub.control
	var present offsets.Topic
	for _, c := range claims {
		log, fetching := c.buffer.Log()
		if fetching {
			continue
		}
		if present.ID == "" {
			present, _ = logread.Identify(control, t.name, c.Partition()) // A failure shows in the ends, and the next poll asks again.
		}
		if !log.Topic.Differs(present) && !t.start.underNewLeader(log, c.Partition()) {
			continue
		}
		checked, err := logread.Compare(control, t.name, c.Partition(), log)
		if _, changed := errors.AsType[*logread.Changed](err); changed {
			c.buffer.DoubtLog(log)
		} else if err == nil {
			c.buffer.ConfirmLog(log, checked)
		}
	}
}

// settle finds out why a claim's stream has ended with OutOfRange or ErrOtherLog, and moves the claim to where it skips nothing.
func (t *topic) settle(c *Claim, doubt error) error {
	log, _ := c.buffer.Log()
	next, _, _ := c.buffer.Awaited()
	refused := next
	if offset, ok := errors.AsType[fetch.OutOfRange](doubt); ok {
		refused = int64(offset) // The offset may lie beyond a gap that the stream has crossed.
	}

	oldest, err := logread.Locate(t.source.hub.control, t.name, c.Partition(), log, refused)
	if changed, ok := errors.AsType[*logread.Changed](err); ok {
		return t.followChange(c, changed)
	}
	if err != nil || oldest <= next {
		return err
	}
	if err := t.source.config.mayReset(refused); err != nil {
		return err
	}
	logReset(c.logger, refused, oldest)
	c.buffer.SkipTo(oldest)
	return nil
}

// followChange moves a claim into its partition's changed log, and a job's end to that log's end.
func (t *topic) followChange(c *Claim, changed *logread.Changed) error {
	if err := t.source.config.mayFollow(changed); err != nil {
		return err
	}
	if t.end == nil {
		logChange(c.logger, changed, c.buffer.Follow(changed))
		return nil
	}
	ends, err := logread.Ends(t.source.hub.control, t.name, c.Partition())
	if err != nil {
		return fmt.Errorf("find the changed log's end: %w", err)
	}
	c.buffer.MoveBound(math.MaxInt64) // The job must end neither at the old end in the new log, nor the other way round.
	logChange(c.logger, changed, c.buffer.Follow(changed))
	t.end.move(c.Partition(), ends[c.Partition()], c)
	return nil
}

// mayReset returns nil if reading may go on elsewhere when the log no longer holds offset.
func (c Config) mayReset(offset int64) error {
	if c.Group != "" && !c.Sarama.Consumer.Group.ResetInvalidOffsets {
		return fmt.Errorf("offset %d, with Consumer.Group.ResetInvalidOffsets off: %w", offset, sarama.ErrOffsetOutOfRange)
	}
	return nil
}

// mayFollow is mayReset for a log that has changed.
func (c Config) mayFollow(changed *logread.Changed) error {
	if err := c.mayReset(changed.At); err != nil {
		return fmt.Errorf("%s; %w", changed.Error(), err)
	}
	return nil
}

func logReset(logger watermill.LoggerAdapter, offset, oldest int64) {
	logger.Error("The log no longer holds the next offset; resuming at the oldest record",
		sarama.ErrOffsetOutOfRange, watermill.LogFields{"offset": offset, "oldest_offset": oldest})
}

func logChange(logger watermill.LoggerAdapter, changed *logread.Changed, next int64) {
	text := "The log was truncated; resuming no later than where the old and the new log part"
	if changed.Replaced {
		text = "The log is not the one that was being read; resuming at the oldest record"
	}
	logger.Error(text, changed, watermill.LogFields{"offset": next})
}
