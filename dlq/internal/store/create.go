package store

import (
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/conn"
)

const (
	// usualLimit is Kafka's default for max.message.bytes.
	usualLimit = 1<<20 + 12
	// headroom is for a letter's headers.
	headroom = 64 << 10
)

// settings are a topic's, by name.
type settings map[string]string

// choices returns the settings to try, best first. Hosted clusters refuse some, and do not say which
// in any one way. None of the choices lets a record expire, unless the cluster's own retention.bytes does.
func choices(state bool, limit int) []settings {
	size := func(n int) settings { return settings{"max.message.bytes": strconv.Itoa(n)} }
	// Kafka's default for retention.bytes is no limit, but that for retention.ms is a week.
	forEver := []settings{
		{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
		{"cleanup.policy": "delete", "retention.ms": "-1"},
	}
	if !state {
		return combine(forEver, []settings{size(limit), {}})
	}
	compacted := []settings{
		{"cleanup.policy": "compact", "segment.bytes": strconv.Itoa(max(16<<20, 4*limit))}, // Kafka compacts only a closed segment.
		{"cleanup.policy": "compact"},
	}
	return combine(append(compacted, forEver...), []settings{size(limit + limit/2), size(limit), {}}) // An edit is stored in base64, and so is larger than its letter.
}

func combine(keeping, sizes []settings) (all []settings) {
	for _, keep := range keeping {
		for _, size := range sizes {
			both := maps.Clone(keep)
			maps.Copy(both, size)
			all = append(all, both)
		}
	}
	return all
}

// create makes one of the queue's topics with the best settings that the cluster takes.
func (c *client) create(k *conn.Client, topic string) error {
	admin, err := conn.BorrowAdmin(k, topic)
	if err != nil {
		return err
	}
	limit := max(usualLimit, k.Config().Producer.MaxMessageBytes, brokerLimit(k)) + headroom
	var first error
	for _, choice := range choices(topic == c.config.stateTopic(), limit) {
		const clusterDefault = -1
		detail := &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: clusterDefault, ConfigEntries: map[string]*string{}}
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

// brokerLimit returns the cluster's default size limit, or 0 if it does not tell.
func brokerLimit(k *conn.Client) int {
	const largest = 128 << 20 // sarama sends no more.
	setting, _ := conn.BrokerSetting(k, "message.max.bytes")
	limit, _ := strconv.Atoi(setting)
	return min(limit, largest)
}
