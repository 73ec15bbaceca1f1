package txn

import (
	"context"
	"errors"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

// fencedCommit is the first version of TxnOffsetCommit that names the member.
const fencedCommit = 3

// addOffsets makes the transaction's offsets pending. The group's coordinator refuses that unless the member is in the present generation.
func (s *session) addOffsets(ctx context.Context, t *Transaction) error {
	err := s.askCoordinator(ctx, func(coordinator *sarama.Broker) error {
		response, err := coordinator.AddOffsetsToTxn(&sarama.AddOffsetsToTxnRequest{
			Version: 1, TransactionalID: s.ID, ProducerID: s.producerID, ProducerEpoch: s.epoch, GroupID: t.Group,
		})
		if err != nil {
			return err
		}
		return conn.Refusal(response.Err)
	})
	if err != nil {
		return err
	}

	topics, size, left := map[string][]*sarama.PartitionOffsetMetadata{}, 0, len(t.Offsets)
	for p, commit := range t.Offsets {
		topics[p.Topic] = append(topics[p.Topic], &sarama.PartitionOffsetMetadata{
			Partition: p.Partition, Offset: commit.Offset, LeaderEpoch: commit.LeaderEpoch, Metadata: &commit.Metadata,
		})
		size, left = size+len(commit.Metadata)+len(p.Topic), left-1
		if size < conn.MetadataPerRequest && left > 0 {
			continue
		}
		if err := s.sendOffsets(t, topics); err != nil {
			return err
		}
		topics, size = map[string][]*sarama.PartitionOffsetMetadata{}, 0
	}
	return nil
}

func (s *session) sendOffsets(t *Transaction, topics map[string][]*sarama.PartitionOffsetMetadata) error {
	coordinator, err := s.brokers.Coordinator(t.Group)
	if err != nil {
		return err
	}
	request := &sarama.TxnOffsetCommitRequest{
		Version: fencedCommit, TransactionalID: s.ID, ProducerID: s.producerID, ProducerEpoch: s.epoch, GroupID: t.Group, Topics: topics,
	}
	request.GenerationID, request.MemberID, request.GroupInstanceID = t.Who.Generation, t.Who.MemberID, t.InstanceID
	response, err := coordinator.TxnOffsetCommit(request)
	switch {
	case request.Version < fencedCommit:
		return errTooOld
	case err != nil:
		return err
	}

	refused := map[offsets.TopicPartition]error{}
	for topic, asked := range topics {
		if len(response.Topics[topic]) != len(asked) {
			return sarama.ErrIncompleteResponse
		}
		for _, answer := range response.Topics[topic] {
			switch err := conn.Refusal(answer.Err); {
			case err == nil:
			case concernsPartition(err):
				refused[offsets.TopicPartition{Topic: topic, Partition: answer.Partition}] = err
			default:
				return err
			}
		}
	}
	if len(refused) > 0 {
		return &Refusal{Offsets: refused}
	}
	return nil
}

func concernsPartition(err error) bool {
	return errors.Is(err, sarama.ErrUnknownTopicOrPartition) || errors.Is(err, sarama.ErrTopicAuthorizationFailed) || conn.MetadataTooLarge(err)
}
