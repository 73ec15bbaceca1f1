package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
)

// finishedGroups are those of the comparisons, which have ended by the time the demo stays up.
func (d *demo) finishedGroups() (groups []string) {
	for _, model := range models {
		groups = append(groups, d.group(model))
	}
	for _, run := range outageRuns {
		groups = append(groups, d.outageGroup(run))
	}
	return groups
}

// cleanUp deletes every group and topic that the demo may have made. It also follows a Ctrl-C.
func (d *demo) cleanUp() error {
	groups := append(d.finishedGroups(), d.shopGroup(), d.depotGroup(), d.billingGroup(), d.emailGroup())
	topics := []string{d.topic, d.ordersTopic(), d.parcelsTopic(), d.storeTopic(), d.controlTopic()}
	queues := []string{d.queueTopic(), d.parcelsQueue(), d.storeQueue()}
	for _, run := range outageRuns {
		queues = append(queues, d.outageQueue(run))
	}
	for _, queue := range queues {
		topics = append(topics, queue, queue+".state")
	}
	if err := d.remove(context.Background(), groups, topics); err != nil {
		return fmt.Errorf("cannot delete the topics %s*: %w", d.topic, err)
	}
	return nil
}

// remove deletes those of the groups and the topics that exist.
func (d *demo) remove(ctx context.Context, groups, topics []string) error {
	ctx, cancel := conn.Within(ctx, 2*silence)
	defer cancel()
	config := conn.NewLifetime(ctx, saramaConfig()).Config
	config.Metadata.Full = false
	admin, err := sarama.NewClusterAdmin(d.brokers, config)
	if err == nil {
		for _, group := range groups {
			_ = admin.DeleteConsumerGroup(group) // it may not exist, and an empty group expires
		}
		for _, topic := range topics {
			if failure := admin.DeleteTopic(topic); !errors.Is(failure, sarama.ErrUnknownTopicOrPartition) {
				err = errors.Join(err, failure)
			}
		}
		err = errors.Join(err, admin.Close())
	}
	if err != nil {
		return conn.NameBrokers(d.brokers, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
