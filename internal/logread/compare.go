package logread

import (
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/offsets"
)

// ErrBrokerBehind means that the log holds an offset that a broker has refused.
var ErrBrokerBehind = errors.New("the log has it, so that broker was behind")

// Changed is the error for a partition whose log is no longer the one that was read. It is a sarama.ErrOffsetOutOfRange.
type Changed struct {
	// Replaced means that the two logs have nothing in common, as when the topic was
	// recreated. Otherwise the log was truncated, and they agree below At.
	Replaced bool
	// At is where the logs part, or else the new log's oldest offset.
	At int64
	// Log is what is known of the present log.
	Log offsets.Log
}

func (c *Changed) Error() string {
	if c.Replaced {
		return fmt.Sprintf("the topic was recreated, or its log replaced; it now begins at offset %d", c.At)
	}
	return fmt.Sprintf("the log has lost its records from offset %d on, as in an unclean leader election", c.At)
}

func (*Changed) Unwrap() error { return sarama.ErrOffsetOutOfRange }

// Keep returns what still holds of a commit of the old log.
func (c *Changed) Keep(old offsets.Commit) offsets.Commit {
	kept := offsets.Commit{Offset: c.At}
	if !c.Replaced {
		kept = old.Below(c.At)
	}
	kept.Log = c.Log
	return kept
}

// Identify returns which topic has a name now, according to a partition's leader; without one, to any broker.
func Identify(client Client, topic string, partition int32) (offsets.Topic, error) {
	broker, err := client.Leader(topic, partition)
	if errors.Is(err, sarama.ErrLeaderNotAvailable) {
		broker = client.LeastLoadedBroker()
	}
	if broker == nil {
		return offsets.Topic{}, err
	}
	found, err := client.Identify(broker, topic, 0)
	if err != nil {
		_ = client.RefreshMetadata(topic) // for the next try
	}
	return found, err
}

// Compare returns log, with what it has learnt, if the partition still has that log; and a *Changed if it has another.
func Compare(client Client, topic string, partition int32, log offsets.Log) (offsets.Log, error) {
	l, err := findLeader(client, topic, partition)
	if err == nil {
		log, err = l.compare(log)
	}
	if err != nil && Retriable(err) {
		_ = client.RefreshMetadata(topic) // the leader may have moved
	}
	return log, err
}

// Locate finds out why a broker has refused an offset of log. It returns the oldest offset if the log now begins
// after that one; a *Changed if the partition has another log; or else ErrBrokerBehind.
func Locate(client Client, topic string, partition int32, log offsets.Log, offset int64) (oldest int64, err error) {
	if err := client.RefreshMetadata(topic); err != nil { // under an old leader epoch, a truncation would look like another log
		return 0, err
	}
	if log, err = Compare(client, topic, partition, log); err != nil {
		return 0, err
	}
	oldest, newest, err := Bounds(client, topic, partition)
	switch {
	case err != nil:
		return 0, err
	case offset < oldest:
		return oldest, nil
	case offset > newest: // nothing tells where the logs part, and only the oldest record skips none
		return 0, &Changed{Replaced: true, At: oldest, Log: offsets.Log{Topic: log.Topic}}
	}
	return 0, fmt.Errorf("offset %d was refused; %w", offset, ErrBrokerBehind)
}

// Bounds returns a partition's oldest offset, and its end with open transactions.
func Bounds(client Client, topic string, partition int32) (oldest, newest int64, err error) {
	if newest, err = client.GetOffset(topic, partition, sarama.OffsetNewest); err != nil {
		return 0, 0, fmt.Errorf("find the newest offset: %w", err)
	}
	if oldest, err = client.GetOffset(topic, partition, sarama.OffsetOldest); err != nil {
		return 0, 0, fmt.Errorf("find the oldest offset: %w", err)
	}
	return oldest, newest, nil
}

func (l leader) compare(log offsets.Log) (offsets.Log, error) {
	log, err := l.compareTopic(log, 0)
	if err != nil || !log.NeedsCheck(l.epoch) {
		return log, err
	}
	at, err := l.parting(log)
	switch {
	case errors.Is(err, sarama.ErrOffsetOutOfRange): // retention has moved meanwhile
		return log, errNotYet
	case err != nil:
		return log, err
	case at == log.End():
		return log.CheckedUnder(l.epoch), nil
	case l.epoch >= 0 && l.epoch < log.Last().Number && log.Topic.ID != "": // it is cut off, and does not know of its successor
		return log, fmt.Errorf("broker %d leads in epoch %d, but the log was read up to epoch %d: %w", l.broker.ID(), l.epoch, log.Last().Number, sarama.ErrFencedLeaderEpoch)
	case l.epoch < log.Last().Number: // a topic's leader epochs never fall
		return log, l.replaced(log.Topic)
	}
	return log, &Changed{At: at, Log: log.Below(at).CheckedUnder(l.epoch)}
}

func (l leader) compareTopic(log offsets.Log, maxAge time.Duration) (offsets.Log, error) {
	present, err := l.client.Identify(l.broker, l.topic, maxAge)
	switch {
	case err != nil:
		return log, err
	case present.Differs(log.Topic):
		return log, l.replaced(present)
	case present.ID != "":
		log.Topic = present
	}
	return log, nil
}

func (l leader) replaced(by offsets.Topic) error {
	oldest, err := l.client.GetOffset(l.topic, l.partition, sarama.OffsetOldest)
	if err != nil {
		return fmt.Errorf("find the oldest offset: %w", err)
	}
	return &Changed{Replaced: true, At: oldest, Log: offsets.Log{Topic: by}}
}

// parting returns the offset from which the leader's log differs from log, or log.End().
//
// This is the check of KIP-320. sarama has no OffsetForLeaderEpoch request, but each batch
// carries the epoch that it was written under. So it takes one fetch if the logs agree, and a binary search if not.
func (l leader) parting(log offsets.Log) (int64, error) {
	end := log.End()
	last, err := l.batchAt(end-1, 0)
	switch {
	case err != nil && !errors.Is(err, sarama.ErrOffsetOutOfRange):
		return 0, err
	case err == nil && last.To >= end && last.From < end && log.Agrees(end-1, last.Number):
		return end, nil
	}

	oldest, newest, err := Bounds(l.client, l.topic, l.partition)
	switch {
	case err != nil:
		return 0, err
	case end <= oldest:
		return end, nil
	case newest < end && !l.lacks(end): // a new leader has it, and does not serve it yet
		return 0, errNotYet
	}

	// Every batch below low agrees. None lies from high up to at, and none from at on agrees.
	at := min(end, newest)
	for low, high := oldest, at; low < high; {
		middle := low + (high-low)/2
		batch, err := l.batchBelow(middle, high)
		switch {
		case err != nil:
			return 0, err
		case batch.From >= high:
			high = middle
		case log.Agrees(max(batch.From, middle), batch.Number):
			low = batch.To
		default:
			at, high = max(batch.From, low), min(batch.From, middle)
		}
	}
	return at, nil
}

// batchBelow is batchAt for a batch with records, in a log that goes on up to limit. If there is none, the result begins at limit or later.
func (l leader) batchBelow(offset, limit int64) (offsets.Epoch, error) {
	for offset < limit {
		batch, err := l.batchAt(offset, 0)
		switch {
		case err == nil && batch.To <= offset:
			return offsets.Epoch{From: limit}, l.proveHole(offset, limit)
		case err != nil || batch.From < batch.To:
			return batch, err
		}
		offset = batch.To
	}
	return offsets.Epoch{From: limit}, nil
}
