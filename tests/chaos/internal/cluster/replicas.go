package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Confine leaves a partition with one replica, on the node. What that node loses is then lost.
func (c *Cluster) Confine(ctx context.Context, topic string, partition int32, node int) error {
	return c.reassign(ctx, topic, partition, []int32{int32(node)})
}

// ElectUnclean lets a replica that is not in sync lead the partition, if it has no leader. It returns that leader's epoch.
func (c *Cluster) ElectUnclean(ctx context.Context, topic string, partition int32) (epoch int32, err error) {
	const unclean = 1
	request := kmsg.NewPtrElectLeadersRequest()
	request.ElectionType, request.Topics = unclean, []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}
	elected := func(p kmsg.MetadataResponseTopicPartition) bool {
		epoch = p.LeaderEpoch
		return p.Partition == partition && p.Leader > 0
	}
	err = Retry(ctx, func() error {
		response, err := request.RequestWith(ctx, c.client)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return err
		}
		if code := response.Topics[0].Partitions[0].ErrorCode; code != 0 && code != kerr.ElectionNotNeeded.Code {
			return kerr.ErrorForCode(code)
		}
		return c.onEveryNode(ctx, topic, func(t kmsg.MetadataResponseTopic) bool { return slices.ContainsFunc(t.Partitions, elected) })
	})
	return epoch, err
}

// Spread gives a confined partition a replica on every node again.
func (c *Cluster) Spread(ctx context.Context, topic string, partition int32, node int) error {
	replicas := make([]int32, Nodes)
	for i := range replicas {
		replicas[i] = int32((node-1+i)%Nodes + 1)
	}
	return c.reassign(ctx, topic, partition, replicas)
}

// reassign returns once the replicas are in sync.
func (c *Cluster) reassign(ctx context.Context, topic string, partition int32, replicas []int32) error {
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	done := func(p kmsg.MetadataResponseTopicPartition) bool {
		return p.Partition == partition && slices.Equal(p.Replicas, replicas) && len(p.ISR) == len(replicas) && p.Leader > 0
	}
	if err := Retry(ctx, func() error {
		response, err := request.RequestWith(ctx, c.client)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	}); err != nil {
		return fmt.Errorf("cannot move %s/%d to nodes %v: %w", topic, partition, replicas, err)
	}
	return Retry(ctx, func() error {
		return c.onEveryNode(ctx, topic, func(t kmsg.MetadataResponseTopic) bool { return slices.ContainsFunc(t.Partitions, done) })
	})
}

// onEveryNode returns an error unless each node's own view of the topic is as wanted.
func (c *Cluster) onEveryNode(ctx context.Context, topic string, wanted func(kmsg.MetadataResponseTopic) bool) error {
	for node := 1; node <= Nodes; node++ {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
		response, err := request.RequestWith(ctx, c.client.Broker(node))
		if err != nil {
			return err
		}
		if !wanted(response.Topics[0]) {
			return fmt.Errorf("node %d has not seen the change of %s", node, topic)
		}
	}
	return nil
}

// AwaitDropped returns once another node no longer counts this one among the brokers.
func (c *Cluster) AwaitDropped(ctx context.Context, node int) error {
	return Retry(ctx, func() error {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{}
		response, err := request.RequestWith(ctx, c.client.Broker(node%Nodes+1))
		if err == nil && slices.ContainsFunc(response.Brokers, func(b kmsg.MetadataResponseBroker) bool { return int(b.NodeID) == node }) {
			err = fmt.Errorf("node %d is still among the brokers", node)
		}
		return err
	})
}

// AwaitSync returns once every replica of every topic is in sync.
func (c *Cluster) AwaitSync(ctx context.Context) error {
	return Retry(ctx, func() error { return c.inSync(ctx) })
}

func (c *Cluster) inSync(ctx context.Context) error {
	topics, err := c.describe(ctx, nil)
	for _, t := range topics {
		for _, p := range t.Partitions {
			if len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("only nodes %v are in sync for %s/%d", p.ISR, *t.Topic, p.Partition)
			}
		}
	}
	return err
}

// describe takes nil for all topics.
func (c *Cluster) describe(ctx context.Context, topics []kmsg.MetadataRequestTopic) ([]kmsg.MetadataResponseTopic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = topics
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, err
	}
	return response.Topics, nil
}

// ElectPreferred gives each partition back to its preferred leader. After a node's restart Kafka does that by
// itself within 5 minutes, which moves coordinators at a time when the history has no fault.
func (c *Cluster) ElectPreferred(ctx context.Context) error {
	return Retry(ctx, func() error {
		response, err := kmsg.NewPtrElectLeadersRequest().RequestWith(ctx, c.client) // With no topics, it is for all.
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
}
