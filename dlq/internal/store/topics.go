package store

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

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

// open returns the number of a topic's partitions. It creates the queue's own topics if it may.
func (c *client) open(topic string) (int32, error) {
	infos, err := c.describe(topic)
	if err != nil {
		return 0, err
	}
	own := topic == c.config.Topic || topic == c.config.stateTopic()
	switch n := infos[topic].partitions; {
	case n > 0 && own:
		return n, c.checkSettings(topic)
	case n > 0:
		return n, nil
	case !own:
		return 0, fmt.Errorf("topic %q does not exist", topic)
	case !c.config.CreateTopics:
		return 0, fmt.Errorf("topic %q does not exist, and DoNotCreateTopics is set", topic)
	}

	if err := c.once(func(k *conn.Client) error { return c.create(k, topic) }); err != nil {
		return 0, fmt.Errorf("cannot create topic %q: %w", topic, conn.NameBrokers(c.config.Brokers, err))
	}
	_, err = c.ends(topic, 1) // until it has a leader
	return 1, err
}

func (c *client) create(k *conn.Client, topic string) error {
	admin, err := adminOf(k, topic)
	if err != nil {
		return err
	}
	limit := max(usualLimit, k.Config().Producer.MaxMessageBytes, brokerLimit(k, admin)) + headroom
	settings := map[string]*string{"cleanup.policy": new("delete"), "retention.ms": new("-1"), "retention.bytes": new("-1")}
	if topic == c.config.stateTopic() {
		settings = map[string]*string{"cleanup.policy": new("compact"), "segment.bytes": new(strconv.Itoa(max(16<<20, 4*limit)))}
		limit += limit / 2 // an edit is in base64
	}
	settings["max.message.bytes"] = new(strconv.Itoa(limit))

	const clusterDefault = -1
	switch err := admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: clusterDefault, ConfigEntries: settings}, false); {
	case err == nil:
		c.config.Logger.Info("Created Kafka topic", watermill.LogFields{"topic": topic})
	case !errors.Is(err, sarama.ErrTopicAlreadyExists):
		return err
	}
	return nil
}

// brokerLimit returns the cluster's default size limit, or 0 if it does not tell.
func brokerLimit(k *conn.Client, admin sarama.ClusterAdmin) int {
	const name, largest = "message.max.bytes", 128 << 20 // sarama sends no more
	broker := k.LeastLoadedBroker()
	if broker == nil {
		return 0
	}
	results, _ := admin.DescribeConfigs([]*sarama.ConfigResource{
		{Type: sarama.BrokerResource, Name: strconv.Itoa(int(broker.ID())), ConfigNames: []string{name}},
	}, sarama.DescribeConfigsOptions{})
	for _, result := range results {
		if i := slices.IndexFunc(result.Configs, func(e sarama.ConfigEntry) bool { return e.Name == name }); i >= 0 {
			limit, _ := strconv.Atoi(result.Configs[i].Value)
			return min(limit, largest)
		}
	}
	return 0
}

// checkSettings looks at a topic that someone else created, as far as the broker tells.
func (c *client) checkSettings(topic string) error {
	policy := c.setting(topic, "cleanup.policy")
	if topic == c.config.Topic && strings.Contains(policy, "compact") {
		return fmt.Errorf("topic %q has cleanup.policy=%s, which would drop dead letters that share a key; set it to delete", topic, policy)
	}
	if strings.Contains(policy, "delete") {
		if retention := c.setting(topic, "retention.ms"); retention != "" && retention != "-1" {
			c.config.Logger.Info("The topic's records expire: pending entries vanish from a queue, and resolved ones return if its state does",
				watermill.LogFields{"topic": topic, "retention.ms": retention})
		}
	}
	return nil
}

// DeleteBefore deletes each partition's letters before an offset.
func (r *Reader) DeleteBefore(offsets map[int32]int64) error {
	topic := r.client.config.Topic
	return r.client.persist(func(k *conn.Client) error {
		admin, err := adminOf(k, topic)
		if err != nil {
			return err
		}
		return about(topic, admin.DeleteRecords(topic, offsets))
	})
}
