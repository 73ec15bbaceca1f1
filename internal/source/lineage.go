package source

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/fetch"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/offsets"
)

// LogVersion counts the changes of a partition's log that a claim has seen.
type LogVersion int32

// Place names a record of a claim. After a change of the log, two records can have one offset.
type Place struct {
	Offset  int64
	Version LogVersion
}

// buffered is a record in a claim's window.
type buffered struct {
	record  *sarama.ConsumerMessage
	version LogVersion
}

// lineage is the side of a Claim that knows which log it reads. It is guarded by the Claim's mutex.
type lineage struct {
	log      offsets.Log
	kept     []int64     // for each change of the log, the offset below which records survived it
	changed  atomic.Bool // kept is not empty; read without the mutex
	admitted int64       // the offset after the highest record of this log that has been in the window
}

func (l *lineage) version() LogVersion { return LogVersion(len(l.kept)) }

// keptBelow returns the offset below which the records of a version are still the log's.
func (l *lineage) keptBelow(version LogVersion) int64 {
	below := int64(math.MaxInt64)
	for _, kept := range l.kept[version:] {
		below = min(below, kept)
	}
	return below
}

// VersionAt returns the version of the log that the record from At(i) was read from.
func (c *Claim) VersionAt(i int) LogVersion {
	if !c.changed.Load() {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	b, _ := c.window.At(i)
	return b.version
}

// learn takes the log as a stream has read it. A commit that does not yet name it is made again, though nothing is finished.
func (c *Claim) learn(log offsets.Log) {
	if log.Topic != c.log.Topic || c.log.End() == 0 && log.End() > 0 {
		c.revision++
	}
	c.log = log
}

// follow moves the claim into a changed log, and returns where fetching goes on. The backlog must be empty.
//
// The records that it holds are still delivered, and first: they may be all that is left of them.
// But those that the log has lost count for no commit.
func (c *Claim) follow(changed *logread.Changed) (next int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := changed.At
	if changed.Replaced {
		kept = 0
	}
	c.window.Truncate(kept)
	c.tracker.Truncate(kept)
	if changed.Replaced {
		c.window.MoveTo(changed.At)
	}
	c.log, c.kept, c.admitted = changed.Log, append(c.kept, kept), min(c.admitted, kept)
	c.changed.Store(true)
	c.marked, c.marks = changed.Keep(c.marked), c.marks+1
	c.next, c.end, c.chained = c.window.Next(), 0, false
	c.polledEnd.Store(0)
	return c.next
}

// knownLog returns the claim's log, and whether the claim is waiting for a fetch.
func (c *Claim) knownLog() (log offsets.Log, fetching bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log, c.request == nil || c.asked && c.next < c.bound
}

// checkLogs notices a changed log for the claims that fetch nothing, because they are full. A stream would, but only when it goes on.
func (s *Source) checkLogs(claims []*Claim) {
	var present offsets.Topic
	for _, c := range claims {
		log, fetching := c.knownLog()
		if fetching {
			continue
		}
		if present.ID == "" {
			present, _ = logread.Identify(s.control, s.config.Topic, c.partition) // a failure shows in the ends, and it is asked again
		}
		if !log.Topic.Differs(present) && !s.start.underNewLeader(log, c.partition) {
			continue
		}
		checked, err := logread.Compare(s.control, s.config.Topic, c.partition, log)
		_, changed := errors.AsType[*logread.Changed](err)
		c.mu.Lock()
		switch {
		case !c.log.Same(log):
		case changed:
			c.cancel(fetch.ErrOtherLog)
		case err == nil:
			c.log = checked
		}
		c.mu.Unlock()
	}
}

// settle finds out why a claim's stream has ended with OutOfRange or ErrOtherLog, and moves the claim to where it skips nothing.
func (s *Source) settle(c *Claim, doubt error) error {
	log, _ := c.knownLog()
	next, _, _ := c.awaited()
	refused := next
	if offset, ok := errors.AsType[fetch.OutOfRange](doubt); ok {
		refused = int64(offset) // it may lie beyond a gap that the stream has crossed
	}

	oldest, err := logread.Locate(s.control, s.config.Topic, c.partition, log, refused)
	if changed, ok := errors.AsType[*logread.Changed](err); ok {
		return s.followChange(c, changed)
	}
	if err != nil || oldest <= next {
		return err
	}
	if err := s.config.mayReset(refused); err != nil {
		return err
	}
	logReset(c.logger, refused, oldest)
	c.skipTo(oldest)
	return nil
}

func (s *Source) followChange(c *Claim, changed *logread.Changed) error {
	if err := s.config.mayFollow(changed); err != nil {
		return err
	}
	if s.end == nil {
		logChange(c.logger, changed, c.follow(changed))
		return nil
	}
	ends, err := logread.Ends(s.control, s.config.Topic, c.partition)
	if err != nil {
		return fmt.Errorf("find the changed log's end: %w", err)
	}
	c.setBound(math.MaxInt64) // so that the job ends neither at the old end in the new log, nor the other way round
	logChange(c.logger, changed, c.follow(changed))
	s.end.move(c.partition, ends[c.partition], c)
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
