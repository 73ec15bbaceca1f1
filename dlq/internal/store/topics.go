package store

import (
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/statelog"
)

// openTopic makes sure that a topic exists. It creates the queue's own topics if it may.
func (w *Writer) openTopic(topic string) (statelog.TopicInfo, error) {
	infos, err := w.client.Describe(topic)
	info, own := infos[topic], w.config.IsOwn(topic)
	switch {
	case err != nil || info.Partitions > 0:
	case !own:
		err = fmt.Errorf("topic %q does not exist", topic)
	case !w.config.CreateTopics:
		err = fmt.Errorf("topic %q does not exist, and DoNotCreateTopics is set", topic)
	default:
		info, err = w.client.Create(topic, 1, func(k *conn.Client) []statelog.Settings { return choices(k, topic == w.config.stateTopic()) })
	}
	if err != nil || !own {
		return info, err
	}
	return info, w.checkSettings(topic)
}

// checkSettings looks for settings that lose records, as far as the broker tells.
func (w *Writer) checkSettings(topic string) error {
	if topic == w.config.Topic {
		if policy := w.client.Setting(topic, "cleanup.policy"); strings.Contains(policy, "compact") {
			return fmt.Errorf("topic %q has cleanup.policy=%s, which would drop dead letters that share a key; set it to delete", topic, policy)
		}
	}
	if err := w.client.Expiry(topic); err != nil {
		w.config.Logger.Error("The topic's records expire: pending entries vanish from a queue, and resolved ones return if its state does", err, nil)
	}
	return nil
}

// DeleteBefore deletes each partition's letters before an offset.
func (r *Reader) DeleteBefore(offsets map[int32]int64) error {
	topic := r.config.Topic
	return r.client.Persist(func(k *conn.Client) error {
		admin, err := conn.BorrowAdmin(k, topic)
		if err != nil {
			return err
		}
		return statelog.About(topic, admin.DeleteRecords(topic, offsets))
	})
}
