package source

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/offsets"
)

// coordinator reads and writes a group's commits for one topic. sarama's
// offset manager will not do: it does not say whether a commit was stored.
type coordinator struct {
	client       sarama.Client
	group, topic string
	logger       watermill.LoggerAdapter
	retention    time.Duration // of each commit, counted from when it is made; zero leaves that to the broker

	mu       sync.Mutex
	stale    bool  // the last request failed, so look the broker up again
	original int32 // the lowest partitionsField seen, or unknownCount
	limit    int   // of a commit's metadata, as far as the broker has shown
}

const unknownCount = math.MaxInt32

// newCoordinator returns nil without a group.
func newCoordinator(client sarama.Client, config Config, start *start) *coordinator {
	if config.Group == "" {
		return nil
	}
	c := &coordinator{client: client, group: config.Group, topic: config.Topic, logger: config.Logger, original: start.partitions, limit: metadataLimit}
	if !config.Sarama.Version.IsAtLeast(sarama.V2_1_0_0) { // later requests have no field for it
		c.retention = config.Sarama.Consumer.Offsets.Retention
	}
	return c
}

// cameLater reports whether the partition was added after the group began, as far as the commits fetched so far tell.
func (c *coordinator) cameLater(partition int32) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return partition >= c.original
}

func (c *coordinator) metadata(of offsets.Commit) string {
	c.mu.Lock()
	original, limit := c.original, c.limit
	c.mu.Unlock()
	return encodeMetadata(original, of, limit)
}

func (c *coordinator) learn(offset int64, metadata string) offsets.Commit {
	partitions, commit := decodeMetadata(offset, metadata)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.original = min(c.original, partitions)
	return commit
}

// identity is who commits. The broker refuses an old generation, which keeps a
// late commit from overwriting the next owner's.
type identity struct {
	memberID   string
	generation int32
}

// outsider is accepted only while the group has no members.
var outsider = identity{generation: sarama.GroupGenerationUndefined}

// fetch returns the commits of those partitions that have one. It fails with ErrUnstableOffsetCommit while a transaction is about to change one.
func (c *coordinator) fetch(partitions []int32) (map[int32]offsets.Commit, error) {
	commits := map[int32]offsets.Commit{}
	err := c.request(func(broker *sarama.Broker) error {
		request := sarama.NewOffsetFetchRequest(c.client.Config().Version, c.group, map[string][]int32{c.topic: partitions})
		request.RequireStable = request.Version >= 7
		response, err := broker.FetchOffset(request)
		if _, refused := errors.AsType[sarama.PacketEncodingError](err); refused && request.Version < 7 { // sarama has stepped down for an old broker
			request.RequireStable = false
			response, err = broker.FetchOffset(request)
		}
		if err != nil {
			return err
		}
		switch code := response.GroupError(); code {
		case sarama.ErrNoError:
		case sarama.ErrGroupIDNotFound:
			return nil
		default:
			return code
		}
		for _, partition := range partitions {
			switch block := response.GetBlock(c.topic, partition); {
			case block == nil:
				return sarama.ErrIncompleteResponse
			case block.Err != sarama.ErrNoError:
				return block.Err
			case block.Offset >= 0:
				commits[partition] = c.learn(block.Offset, block.Metadata)
			}
		}
		return nil
	})
	return commits, err
}

// requestMetadata bounds the metadata in one request, which the broker stores as one record batch.
const requestMetadata = 256 << 10

// commit returns the partitions whose offsets were stored, and why the others were not.
func (c *coordinator) commit(who identity, commits map[int32]offsets.Commit) (stored []int32, err error) {
	for left := maps.Clone(commits); len(left) > 0; {
		blocks, total, longest := map[int32]sarama.OffsetAndMetadata{}, 0, 0
		for partition, of := range left {
			metadata := c.metadata(of)
			blocks[partition] = sarama.OffsetAndMetadata{Offset: of.Offset, Metadata: metadata, LeaderEpoch: of.Log.Below(of.Offset).Last().Number}
			if total, longest = total+len(metadata), max(longest, len(metadata)); total > requestMetadata {
				break
			}
		}
		done, err := c.send(who, blocks)
		stored = append(stored, done...)
		for _, partition := range done {
			delete(left, partition)
		}
		if longest > 0 && (errors.Is(err, sarama.ErrOffsetMetadataTooLarge) || errors.Is(err, sarama.ErrInvalidCommitOffsetSize)) {
			c.shrink(longest, err)
		} else if err != nil {
			return stored, err
		}
	}
	return stored, nil
}

func (c *coordinator) shrink(refused int, cause error) {
	limit := refused * 3 / 4
	if refused <= metadataFrame { // a broker that refuses so little takes none
		limit = 0
	}
	c.mu.Lock()
	c.limit = min(c.limit, limit)
	c.mu.Unlock()
	c.logger.Error("The broker refuses a commit's metadata; with less of it, some acked messages may come again after a restart", cause,
		watermill.LogFields{"refused_bytes": refused, "limit": limit})
}

func (c *coordinator) send(who identity, blocks map[int32]sarama.OffsetAndMetadata) (stored []int32, err error) {
	config := c.client.Config()
	request := sarama.NewOffsetCommitRequest(config, c.group)
	request.ConsumerID, request.ConsumerGroupGeneration = who.memberID, who.generation
	if id := config.Consumer.Group.InstanceId; id != "" && who != outsider {
		request.GroupInstanceId = &id
	}
	if c.retention > 0 {
		request.Version, request.RetentionTime = min(request.Version, 4), c.retention.Milliseconds()
	}
	for partition, block := range blocks {
		request.AddBlockWithLeaderEpoch(c.topic, partition, block.Offset, block.LeaderEpoch, 0, block.Metadata)
	}

	err = c.request(func(broker *sarama.Broker) error {
		response, err := broker.CommitOffset(request)
		if err != nil {
			return err
		}
		for partition, block := range blocks {
			switch code, ok := response.Errors[c.topic][partition]; {
			case !ok:
				err = sarama.ErrIncompleteResponse
			case code != sarama.ErrNoError:
				err = fmt.Errorf("partition %d, offset %d: %w", partition, block.Offset, code)
			default:
				stored = append(stored, partition)
			}
		}
		return err
	})
	return stored, err
}

// leave takes a member out of the group.
func (c *coordinator) leave(memberID string) error {
	return c.request(func(broker *sarama.Broker) error {
		response, err := broker.LeaveGroup(&sarama.LeaveGroupRequest{GroupId: c.group, MemberId: memberID})
		if err != nil || response.Err == sarama.ErrNoError || response.Err == sarama.ErrUnknownMemberId {
			return err
		}
		return response.Err
	})
}

// heartbeat returns the coordinator's answer about the member, or an error if no coordinator has given one.
func (c *coordinator) heartbeat(who identity) (answer sarama.KError, err error) {
	config := c.client.Config()
	request := &sarama.HeartbeatRequest{GroupId: c.group, MemberId: who.memberID, GenerationId: who.generation}
	if id := config.Consumer.Group.InstanceId; id != "" && who != outsider {
		request.Version, request.GroupInstanceId = 3, &id
	}
	err = c.request(func(broker *sarama.Broker) error {
		response, err := broker.Heartbeat(request)
		if err != nil {
			return err
		}
		if answer = response.Err; answer == sarama.ErrNoError || rebalancing(answer) || expelled(answer) {
			return nil
		}
		return answer
	})
	return answer, err
}

func (c *coordinator) request(send func(*sarama.Broker) error) error {
	broker, err := c.broker()
	if err != nil {
		return err
	}
	if err = send(broker); err == nil || rebalancing(err) || errors.Is(err, sarama.ErrUnstableOffsetCommit) {
		return err
	}
	if _, answered := errors.AsType[sarama.KError](err); !answered {
		_ = broker.Close() // sarama keeps a connection that has timed out, and fails every request on it
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stale = true
	return err
}

func (c *coordinator) broker() (*sarama.Broker, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stale {
		if err := c.client.RefreshCoordinator(c.group); err != nil {
			return nil, err
		}
		c.stale = false
	}
	return c.client.Coordinator(c.group)
}

// rebalancing reports whether a commit met a change of generation. A
// cooperative member keeps its claims through one, and commits afterwards.
func rebalancing(err error) bool {
	return errors.Is(err, sarama.ErrRebalanceInProgress) || errors.Is(err, sarama.ErrIllegalGeneration)
}

// expelled reports whether the group has gone on without this member.
func expelled(err error) bool {
	return errors.Is(err, sarama.ErrUnknownMemberId) || errors.Is(err, sarama.ErrFencedInstancedId)
}
