package store

import (
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/conn"
)

// open makes sure that a topic exists. It creates the queue's own topics if it may.
func (c *client) open(topic string) (topicInfo, error) {
	infos, err := c.describe(topic)
	if err != nil {
		return topicInfo{}, err
	}
	own := c.config.IsOwn(topic)
	switch info := infos[topic]; {
	case info.partitions > 0 && own:
		return info, c.checkSettings(topic)
	case info.partitions > 0:
		return info, nil
	case !own:
		return info, fmt.Errorf("topic %q does not exist", topic)
	case !c.config.CreateTopics:
		return info, fmt.Errorf("topic %q does not exist, and DoNotCreateTopics is set", topic)
	}

	if err := c.once(func(k *conn.Client) error { return c.create(k, topic) }); err != nil {
		return topicInfo{}, fmt.Errorf("cannot create topic %q: %w", topic, conn.NameBrokers(c.config.Brokers, err))
	}
	if _, err = c.ends(topic, 1); err != nil { // This waits until the topic has a leader.
		return topicInfo{}, err
	}
	if infos, err = c.describe(topic); err != nil {
		return topicInfo{}, err
	}
	// A broker that is behind may not show the topic yet.
	return topicInfo{id: infos[topic].id, partitions: max(1, infos[topic].partitions)}, c.checkSettings(topic)
}

// checkSettings looks for settings that lose records, as far as the broker tells.
func (c *client) checkSettings(topic string) error {
	policy := c.setting(topic, "cleanup.policy")
	if topic == c.config.Topic && strings.Contains(policy, "compact") {
		return fmt.Errorf("topic %q has cleanup.policy=%s, which would drop dead letters that share a key; set it to delete", topic, policy)
	}
	if !strings.Contains(policy, "delete") {
		return nil
	}
	for _, name := range []string{"retention.ms", "retention.bytes"} {
		if value := c.setting(topic, name); value != "" && !strings.HasPrefix(value, "-") {
			c.config.Logger.Error("The topic's records expire: pending entries vanish from a queue, and resolved ones return if its state does",
				fmt.Errorf("topic %q has %s=%s; set it to -1 if the cluster allows", topic, name, value), nil)
		}
	}
	return nil
}

// DeleteBefore deletes each partition's letters before an offset.
func (r *Reader) DeleteBefore(offsets map[int32]int64) error {
	topic := r.client.config.Topic
	return r.client.persist(func(k *conn.Client) error {
		admin, err := conn.BorrowAdmin(k, topic)
		if err != nil {
			return err
		}
		return about(topic, admin.DeleteRecords(topic, offsets))
	})
}
