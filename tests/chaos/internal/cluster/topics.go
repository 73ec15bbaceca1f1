package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// Create makes a topic that is on every node, and takes writes while two are in sync.
// It returns the topic's id, as Kafka's tools show it.
func (c *Cluster) Create(ctx context.Context, topic string, partitions int32) (id string, err error) {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: topic, NumPartitions: partitions, ReplicationFactor: Nodes,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("2")}},
	}}
	response, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if err != nil {
		return "", fmt.Errorf("cannot create %s: %w", topic, err)
	}
	created := response.Topics[0].TopicID
	return base64.RawURLEncoding.EncodeToString(created[:]), Retry(ctx, func() error {
		if err := c.onEveryNode(ctx, topic, func(t kmsg.MetadataResponseTopic) bool { return t.TopicID == created }); err != nil {
			return err
		}
		_, err := c.Offsets(ctx, topic)
		return err
	})
}

// Delete returns once no node knows the topic.
func (c *Cluster) Delete(ctx context.Context, topic string) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames, request.Topics = []string{topic}, []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("cannot delete %s: %w", topic, err)
	}
	return Retry(ctx, func() error {
		return c.onEveryNode(ctx, topic, func(t kmsg.MetadataResponseTopic) bool { return t.ErrorCode == kerr.UnknownTopicOrPartition.Code })
	})
}

// configure changes one setting of a topic.
func (c *Cluster) configure(ctx context.Context, topic, name, value string) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}},
	}}
	response, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(response.Resources[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("cannot set %s of %s: %w", name, topic, err)
	}
	return nil
}

// Grow raises a topic's number of partitions.
func (c *Cluster) Grow(ctx context.Context, topic string, partitions int32) error {
	return Retry(ctx, func() error {
		request := kmsg.NewPtrCreatePartitionsRequest()
		request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: partitions}}
		response, err := request.RequestWith(ctx, c.client)
		if err == nil {
			err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
		}
		if errors.Is(err, kerr.InvalidPartitions) { // an earlier try went through
			return nil
		}
		return err
	})
}

// Ends returns the end of each partition of the group's topics, and the group's commit.
func (c *Cluster) Ends(ctx context.Context, group workload.Group) (ends []history.End, err error) {
	committed, err := c.committed(ctx, group)
	if err != nil {
		return nil, err
	}
	for topic, name := range group.Topics {
		offsets, err := c.Offsets(ctx, name)
		if err != nil {
			return nil, err
		}
		for partition, offset := range offsets {
			end := history.End{Partition: workload.Number(topic, int32(partition)), Offset: offset, Committed: -1}
			if commit, ok := committed[end.Partition]; ok {
				end.Committed = commit
			}
			delete(committed, end.Partition)
			ends = append(ends, end)
		}
	}
	if len(committed) > 0 {
		return nil, fmt.Errorf("the metadata lacks partitions for which %s has commits: %v", group.Name, committed)
	}
	return ends, nil
}

// committed returns the group's offsets, by the partitions' numbers.
func (c *Cluster) committed(ctx context.Context, group workload.Group) (map[int32]int64, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group.Name
	response, err := request.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for _, t := range response.Topics {
		topic, err := group.Index(t.Topic)
		if err != nil {
			return nil, err
		}
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, err
			}
			offsets[workload.Number(topic, p.Partition)] = p.Offset
		}
	}
	return offsets, nil
}

// Offsets returns the high watermarks, by partition.
func (c *Cluster) Offsets(ctx context.Context, topic string) ([]int64, error) {
	return c.latest(ctx, topic, readUncommitted)
}

// The isolation levels of Kafka's protocol.
const readUncommitted, readCommitted = 0, 1

// NoOpenTransaction returns nil if no transaction hides records of the topic from those who read committed.
func (c *Cluster) NoOpenTransaction(ctx context.Context, topic string) error {
	written, err := c.latest(ctx, topic, readUncommitted)
	if err != nil {
		return err
	}
	visible, err := c.latest(ctx, topic, readCommitted)
	if err == nil && !slices.Equal(visible, written) {
		return fmt.Errorf("%s is stable up to %v of %v", topic, visible, written)
	}
	return err
}

func (c *Cluster) latest(ctx context.Context, topic string, isolation int8) ([]int64, error) {
	described, err := c.describe(ctx, []kmsg.MetadataRequestTopic{{Topic: &topic}})
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(described[0].ErrorCode); err != nil {
		return nil, fmt.Errorf("%s: %w", topic, err)
	}
	wanted := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, p := range described[0].Partitions {
		latest := kmsg.NewListOffsetsRequestTopicPartition()
		latest.Partition, latest.Timestamp = p.Partition, -1
		wanted.Partitions = append(wanted.Partitions, latest)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics, request.IsolationLevel = append(request.Topics, wanted), isolation
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, err
	}
	ends := make([]int64, len(wanted.Partitions))
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("%s/%d: %w", topic, p.Partition, err)
			}
			ends[p.Partition] = p.Offset
		}
	}
	return ends, nil
}
