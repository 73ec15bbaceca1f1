// Package commit reads and writes a group's commits, with their metadata. A [Store] makes the
// requests, and a [Committer] keeps the commits of a member's partitions up with their buffers.
//
// sarama's offset manager will not do: it does not say whether a commit was stored.
package commit

import (
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/offsets"
)

// Commit is what a group stores for a partition.
type Commit struct {
	offsets.Commit
	Began   Beginning
	Request string // is the id of the last skip or rewind that has changed the commit, or empty
	// mustReach is the End that the stored commit needs, or 0. Acks beyond it may be dropped for room.
	mustReach int64
}

// ErrAcksTooLong means that a commit was not stored, since its metadata would lack acks that it needs.
var ErrAcksTooLong = fmt.Errorf("the acks do not fit in the brokers' offset.metadata.max.bytes: %w", sarama.ErrOffsetMetadataTooLarge)

// Store is a group's commits, on its coordinator. It is safe for concurrent use.
type Store struct {
	coordinator *conn.Coordinator
	logger      watermill.LoggerAdapter
	retention   time.Duration // is that of each commit, counted from when it is made; zero leaves it to the broker
	keepsAcks   bool
	limit       atomic.Int32 // is the most metadata in a commit, as far as the broker has shown
}

// NewStore returns a Store whose requests go through client. user is the config as the user gave it, whose Version the client may have raised.
func NewStore(client *conn.Client, group string, user *sarama.Config, logger watermill.LoggerAdapter) *Store {
	s := &Store{coordinator: conn.NewCoordinator(client, group), logger: logger}
	s.limit.Store(metadataLimit)
	if !user.Version.IsAtLeast(sarama.V2_1_0_0) { // Later requests have no field for it.
		s.retention = user.Consumer.Offsets.Retention
	}
	return s
}

// Through returns a Store like this one whose requests go through another client.
func (s *Store) Through(client *conn.Client) *Store {
	other := &Store{coordinator: conn.NewCoordinator(client, s.coordinator.Group), logger: s.logger, retention: s.retention}
	other.limit.Store(s.limit.Load())
	return other
}

// Fetch returns the commits of those of a topic's partitions that have one. It fails
// with sarama.ErrUnstableOffsetCommit while a transaction is about to change one.
func (s *Store) Fetch(topic string, partitions []int32) (map[int32]Commit, error) {
	response, err := s.fetch(map[string][]int32{topic: partitions}, true)
	if response == nil {
		return nil, err
	}
	commits := map[int32]Commit{}
	for _, partition := range partitions {
		switch block := response.GetBlock(topic, partition); {
		case block == nil:
			return nil, sarama.ErrIncompleteResponse
		case block.Err != sarama.ErrNoError:
			return nil, block.Err
		case block.Offset >= 0:
			commits[partition] = decodeMetadata(block.Offset, block.Metadata)
		}
	}
	return commits, nil
}

// FetchAll returns every commit of the group, as it stands before any open transaction.
func (s *Store) FetchAll() (map[offsets.TopicPartition]Commit, error) {
	response, err := s.fetch(nil, false)
	if response == nil {
		return nil, err
	}
	topics := response.Blocks
	if len(response.Groups) > 0 {
		topics = response.Groups[0].Blocks
	}
	commits := map[offsets.TopicPartition]Commit{}
	for topic, blocks := range topics {
		for partition, block := range blocks {
			if block.Err == sarama.ErrNoError && block.Offset >= 0 {
				commits[offsets.TopicPartition{Topic: topic, Partition: partition}] = decodeMetadata(block.Offset, block.Metadata)
			}
		}
	}
	return commits, nil
}

// Keeps reports whether a finished offset would be in the stored commit, whose metadata may lack room for the highest acks.
func (s *Store) Keeps(c Commit, offset int64) bool {
	block := s.encode(c)
	return decodeMetadata(block.Offset, block.Metadata).Has(offset)
}

// PatternSince returns the earliest time, in Unix milliseconds, at which a commit of the partitions
// says that the group began to read a pattern. It returns 0 if none names the pattern.
func (s *Store) PatternSince(checksum uint32, partitions map[string][]int32) (since int64, err error) {
	response, err := s.fetch(partitions, false)
	if response == nil {
		return 0, err
	}
	for topic, numbers := range partitions {
		for _, partition := range numbers {
			block := response.GetBlock(topic, partition)
			if block == nil || block.Err != sarama.ErrNoError {
				continue
			}
			began := decodeMetadata(block.Offset, block.Metadata).Began
			if p := began.Pattern; p.Checksum == checksum && p.Since > 0 && (since == 0 || p.Since < since) {
				since = p.Since
			}
		}
	}
	return since, nil
}

// fetch returns neither a response nor an error for a group that does not exist.
func (s *Store) fetch(partitions map[string][]int32, stable bool) (found *sarama.OffsetFetchResponse, err error) {
	err = s.coordinator.Request(func(broker *sarama.Broker) error {
		request := sarama.NewOffsetFetchRequest(s.coordinator.Client.Config().Version, s.coordinator.Group, partitions)
		response, err := conn.FetchOffsets(broker, request, stable)
		if err != nil || response.GroupError() == sarama.ErrGroupIDNotFound {
			return err
		}
		if response.GroupError() == sarama.ErrNoError {
			found = response
		}
		return conn.Refusal(response.GroupError())
	})
	return found, err
}

// KeepAcks makes a commit fail whose metadata the broker finds too large. Otherwise it is stored with fewer acks. Nothing else may be using the Store.
func (s *Store) KeepAcks() { s.keepsAcks = true }

// Write stores commits, and returns why for each partition whose commit it could not store. One topic's fault fails no other topic.
func (s *Store) Write(who conn.Identity, commits map[offsets.TopicPartition]Commit) (failures map[offsets.TopicPartition]error) {
	failures = map[offsets.TopicPartition]error{}
	for left := maps.Clone(commits); len(left) > 0; {
		for partition, c := range left {
			if c.mustReach > 0 && endOf(s.encode(c)) < c.mustReach {
				failures[partition] = ErrAcksTooLong
				delete(left, partition)
			}
		}
		if len(left) == 0 {
			break
		}
		blocks, longest := s.nextRequest(left)
		refusals, err := s.send(who, blocks)
		if err != nil {
			for partition := range left {
				failures[partition] = err
			}
			return failures
		}

		var tooLarge error
		for partition, block := range blocks {
			refusal := refusals[partition]
			if longest > 0 && !s.keepsAcks && conn.MetadataTooLarge(refusal) {
				tooLarge = refusal
				continue
			}
			delete(left, partition)
			if refusal != nil {
				failures[partition] = fmt.Errorf("topic %s, partition %d, offset %d: %w", partition.Topic, partition.Partition, block.Offset, refusal)
			}
		}
		if tooLarge != nil {
			s.shrink(longest, tooLarge, "some acked messages may come again after a restart")
		}
	}
	return failures
}

// nextRequest encodes as many commits as one request takes, and returns the length of their longest metadata.
func (s *Store) nextRequest(commits map[offsets.TopicPartition]Commit) (blocks map[offsets.TopicPartition]sarama.OffsetAndMetadata, longest int) {
	blocks = map[offsets.TopicPartition]sarama.OffsetAndMetadata{}
	total := 0
	for partition, c := range commits {
		blocks[partition] = s.encode(c)
		metadata := blocks[partition].Metadata
		total, longest = total+len(metadata)+len(partition.Topic), max(longest, len(metadata))
		if total > conn.MetadataPerRequest {
			break
		}
	}
	return blocks, longest
}

func (s *Store) encode(c Commit) sarama.OffsetAndMetadata {
	return encodeWithin(c, int(s.limit.Load()))
}

// endOf returns the End of the commit that block stores.
func endOf(block sarama.OffsetAndMetadata) int64 {
	return decodeMetadata(block.Offset, block.Metadata).End()
}

func encodeWithin(c Commit, limit int) sarama.OffsetAndMetadata {
	metadata := encodeMetadata(c, limit)
	return sarama.OffsetAndMetadata{Offset: c.Offset, Metadata: metadata, LeaderEpoch: c.Log.Below(c.Offset).Last().Number}
}

// ExactBudget lowers the bits that a commit has for its acks to what fits in the metadata, as far as the broker has shown.
func (s *Store) ExactBudget(budget int) int {
	return max(0, budget-(metadataLimit-int(s.limit.Load()))*6)
}

// shrink lowers the limit after the broker has refused metadata of so many bytes. It logs the consequence.
func (s *Store) shrink(refused int, cause error, consequence string) {
	limit := refused * 3 / 4
	if refused <= metadataFrame { // A broker that refuses so little takes none.
		limit = 0
	}
	s.limit.Store(min(s.limit.Load(), int32(limit)))
	s.logger.Error("The broker refuses a commit's metadata; with less of it, "+consequence, cause,
		watermill.LogFields{"refused_bytes": refused, "limit": limit})
}

// send makes one request, and returns the partitions that the coordinator has refused, or else an error for them all.
func (s *Store) send(who conn.Identity, blocks map[offsets.TopicPartition]sarama.OffsetAndMetadata) (refusals map[offsets.TopicPartition]error, err error) {
	request := sarama.NewOffsetCommitRequest(s.coordinator.Client.Config(), s.coordinator.Group)
	request.ConsumerID, request.ConsumerGroupGeneration, request.GroupInstanceId = who.MemberID, who.Generation, s.coordinator.InstanceID(who)
	if s.retention > 0 {
		request.Version, request.RetentionTime = min(request.Version, 4), s.retention.Milliseconds()
	}
	for p, block := range blocks {
		request.AddBlockWithLeaderEpoch(p.Topic, p.Partition, block.Offset, block.LeaderEpoch, 0, block.Metadata)
	}

	refusals = map[offsets.TopicPartition]error{}
	err = s.coordinator.Request(func(broker *sarama.Broker) error {
		response, err := broker.CommitOffset(request)
		if err != nil {
			return err
		}
		for p := range blocks {
			switch code, ok := response.Errors[p.Topic][p.Partition]; {
			case !ok:
				return sarama.ErrIncompleteResponse
			case conn.CoordinatorAway(code):
				return code
			default:
				refusals[p] = conn.Refusal(code)
			}
		}
		return nil
	})
	return refusals, err
}
