package store

import (
	"context"
	"errors"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/statelog"
)

// Sources looks up single records in source topics. It connects at its first use, and is safe for concurrent use.
type Sources struct{ client *statelog.Client }

// NewSources returns Sources whose requests end when ctx does. Close must follow.
func NewSources(ctx context.Context, config Config) Sources {
	own := *config.Sarama
	own.Consumer.IsolationLevel = sarama.ReadUncommitted // A look-up must see every record that a subscriber may have seen.
	config.Sarama = &own
	return Sources{statelog.NewClient(ctx, config.Config)}
}

// Close frees the connection. Nothing may be using it any more.
func (s Sources) Close() { s.client.Close() }

// Age finds out whether a live record was written before or after its key's last letter, though its
// offset is not beyond that one's. It was before, if the source's log still has the letter's record.
func (s Sources) Age(record *sarama.ConsumerMessage, tail ledger.Tail) (ledger.Age, error) {
	infos, err := s.client.Describe(record.Topic)
	leaderEpoch, exists := infos[record.Topic].Epochs[record.Partition]
	if err != nil || !exists {
		return guessAge(record, tail, err)
	}
	switch found, _, err := s.find(record, tail.Offset, tail.Content); {
	case err != nil:
		return guessAge(record, tail, err)
	case found:
		return ledger.Older, nil
	}
	switch found, epoch, err := s.find(record, record.Offset, ledger.ContentOf(record)); {
	case !found: // The record is compacted away, or the queue's cluster has another topic of that name.
		return guessAge(record, tail, err)
	case epoch < leaderEpoch && record.Offset < tail.Offset && record.Timestamp.UnixMilli() <= tail.Timestamp.UnixMilli():
		return ledger.Older, nil // The record has outlived the election that lost the letter's record.
	}
	return ledger.Newer, nil
}

// find reports whether an offset of the record's partition holds that content, and under which leader epoch it was written.
func (s Sources) find(in *sarama.ConsumerMessage, offset int64, content ledger.Content) (found bool, epoch int32, err error) {
	ends, err := s.client.EndsOf(in.Topic, in.Partition)
	if err != nil || offset >= ends[in.Partition] {
		return false, 0, err
	}
	log := &logread.Reader{Topic: in.Topic, Partition: in.Partition, Next: offset, End: offset + 1, FetchBytes: 16 << 10}
	for !log.Done() {
		records, err := s.client.Fetch(log)
		if err != nil {
			return false, 0, err
		}
		if len(records) > 0 {
			return ledger.ContentOf(&records[0]) == content, log.Log.Below(offset + 1).Last().Number, nil
		}
	}
	return false, 0, nil
}

// guessAge goes by timestamps where the queue cannot read the source topic. A record
// that is repeated was there before the letter was parked. guessAge returns err instead if that error may pass.
func guessAge(record *sarama.ConsumerMessage, tail ledger.Tail, err error) (ledger.Age, error) {
	switch {
	case err != nil && !errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		return ledger.Unknown, err
	case record.Offset == tail.Offset || record.Timestamp.After(tail.Timestamp) && record.Timestamp.After(tail.ParkedAt):
		return ledger.Newer, nil
	}
	return ledger.Older, nil
}
