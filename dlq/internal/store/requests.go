package store

import (
	"fmt"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
)

// topicInfo is zero for a topic that does not exist.
type topicInfo struct {
	id         format.TopicID
	partitions int32
	epochs     map[int32]int32 // of the partitions' leaders
}

// describe returns what a broker knows of the topics at this moment.
func (c *client) describe(topics ...string) (infos map[string]topicInfo, err error) {
	err = c.persist(func(k *conn.Client) error {
		if err := conn.LearnBrokers(k, topics[0]); err != nil {
			return err
		}
		if infos, err = askAbout(k, topics); err != nil {
			_ = k.RefreshMetadata(topics[0]) // The refresh drops a broker that is gone.
		}
		return err
	})
	return infos, err
}

func askAbout(k *conn.Client, topics []string) (map[string]topicInfo, error) {
	metadata, err := conn.FreshMetadata(k, topics...)
	if err != nil {
		return nil, err
	}
	infos := map[string]topicInfo{}
	for _, topic := range metadata {
		switch topic.Err {
		case sarama.ErrNoError:
			epochs := map[int32]int32{}
			for _, partition := range topic.Partitions {
				epochs[partition.ID] = partition.LeaderEpoch
			}
			infos[topic.Name] = topicInfo{format.NewTopicID(topic.Uuid), int32(len(topic.Partitions)), epochs}
		case sarama.ErrUnknownTopicOrPartition:
		default:
			return nil, about(topic.Name, topic.Err)
		}
	}
	return infos, nil
}

// ends returns the end of each of the first n partitions.
func (c *client) ends(topic string, n int32) (map[int32]int64, error) {
	if n == 0 {
		return nil, nil
	}
	partitions := make([]int32, n)
	for i := range partitions {
		partitions[i] = int32(i)
	}
	return c.endsOf(topic, partitions...)
}

func (c *client) endsOf(topic string, partitions ...int32) (ends map[int32]int64, err error) {
	err = c.persist(func(k *conn.Client) error {
		if err := conn.LearnBrokers(k, topic); err != nil {
			return err
		}
		ends, err = logread.EndsAt(c.endsAt, k, topic, partitions...)
		return about(topic, err)
	})
	return ends, err
}

func (c *client) start(topic string, partition int32) (start int64, err error) {
	err = c.persist(func(k *conn.Client) error {
		if start, err = k.GetOffset(topic, partition, sarama.OffsetOldest); err != nil {
			_ = k.RefreshMetadata(topic)
		}
		return about(topic, err)
	})
	return start, err
}

// fetch returns the reader's next records, fetched on this client's connection.
func (c *client) fetch(reader *logread.Reader) (records []sarama.ConsumerMessage, err error) {
	err = c.persist(func(k *conn.Client) error {
		reader.Client = k
		records, err = reader.Fetch()
		return about(reader.Topic, err)
	})
	return records, err
}

// setting returns one of a topic's settings, or "" if the broker does not tell.
func (c *client) setting(topic, name string) (value string) {
	_ = c.once(func(k *conn.Client) (err error) {
		value, err = conn.TopicSetting(k, topic, name)
		return err
	})
	return value
}

func about(topic string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("topic %q: %w", topic, err)
}
