package statelog

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
)

// Settings are a topic's, by name.
type Settings map[string]string

// Combine returns each of the first Settings joined with each of the second, in that order.
func Combine(first, second []Settings) (all []Settings) {
	for _, one := range first {
		for _, other := range second {
			both := maps.Clone(one)
			maps.Copy(both, other)
			all = append(all, both)
		}
	}
	return all
}

// ForEver returns the choices for a topic that is not compacted, and whose records must not expire.
// Kafka's default for retention.bytes is no limit, but that for retention.ms is a week.
func ForEver() []Settings {
	return []Settings{
		{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
		{"cleanup.policy": "delete", "retention.ms": "-1"},
	}
}

// Create makes a topic with the first of the choices that the cluster takes, and returns once it has leaders.
// Hosted clusters refuse some settings, and do not say which in any one way. A topic that exists is no error.
func (c *Client) Create(topic string, partitions int32, choices func(*conn.Client) []Settings) (TopicInfo, error) {
	if err := c.Once(func(k *conn.Client) error { return c.create(k, topic, partitions, choices) }); err != nil {
		return TopicInfo{}, fmt.Errorf("cannot create topic %q: %w", topic, conn.NameBrokers(c.config.Brokers, err))
	}
	if _, err := c.Ends(topic, 1); err != nil { // This waits until the topic has a leader.
		return TopicInfo{}, err
	}
	infos, err := c.Describe(topic)
	info := infos[topic]
	info.Partitions = max(1, info.Partitions) // A broker that is behind may not show the topic yet.
	return info, err
}

func (c *Client) create(k *conn.Client, topic string, partitions int32, choices func(*conn.Client) []Settings) error {
	admin, err := conn.BorrowAdmin(k, topic)
	if err != nil {
		return err
	}
	var first error
	for _, choice := range choices(k) {
		const clusterDefault = -1
		detail := &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: clusterDefault, ConfigEntries: map[string]*string{}}
		for name, value := range choice {
			detail.ConfigEntries[name] = &value
		}
		switch err = admin.CreateTopic(topic, detail, false); {
		case err == nil && first == nil:
			c.config.Logger.Info("Created Kafka topic", watermill.LogFields{"topic": topic})
			return nil
		case err == nil:
			c.config.Logger.Info("Created Kafka topic, with other settings than the cluster has refused",
				watermill.LogFields{"topic": topic, "settings": choice, "refusal": first.Error()})
			return nil
		case errors.Is(err, sarama.ErrTopicAlreadyExists):
			return nil
		case !errors.Is(err, sarama.ErrPolicyViolation) && !errors.Is(err, sarama.ErrInvalidConfig) && !errors.Is(err, sarama.ErrInvalidRequest):
			return err
		case first == nil:
			first = err
		}
	}
	return fmt.Errorf("%w; without retention.ms=-1 its records would expire, so if the cluster does not allow that, "+
		"create the topic yourself with the longest retention that it does", err)
}

// Expiry returns an error that names a setting by which the topic's records expire, as far as the broker tells.
func (c *Client) Expiry(topic string) error {
	if !strings.Contains(c.Setting(topic, "cleanup.policy"), "delete") {
		return nil
	}
	for _, name := range []string{"retention.ms", "retention.bytes"} {
		if value := c.Setting(topic, name); value != "" && !strings.HasPrefix(value, "-") {
			return fmt.Errorf("topic %q has %s=%s; set it to -1 if the cluster allows", topic, name, value)
		}
	}
	return nil
}
