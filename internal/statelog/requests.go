package statelog

import (
	"encoding/base64"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
)

// TopicInfo is zero for a topic that does not exist.
type TopicInfo struct {
	ID         string // tells the topic from an earlier one of its name, and is written as Kafka's tools show it
	Partitions int32
	Epochs     map[int32]int32 // are those of the partitions' leaders
}

// Describe returns what a broker knows of the topics at this moment.
func (c *Client) Describe(topics ...string) (infos map[string]TopicInfo, err error) {
	err = c.Persist(func(k *conn.Client) error {
		if err := conn.LearnBrokers(k, topics[0]); err != nil {
			return err
		}
		if infos, err = AskAbout(k, topics); err != nil {
			_ = k.RefreshMetadata(topics[0]) // The refresh drops a broker that is gone.
		}
		return err
	})
	return infos, err
}

// AskAbout is Describe with one try, on a connection that knows the brokers.
func AskAbout(k *conn.Client, topics []string) (map[string]TopicInfo, error) {
	metadata, err := conn.FreshMetadata(k, topics...)
	if err != nil {
		return nil, err
	}
	infos := map[string]TopicInfo{}
	for _, topic := range metadata {
		switch topic.Err {
		case sarama.ErrNoError:
			epochs := map[int32]int32{}
			for _, partition := range topic.Partitions {
				epochs[partition.ID] = partition.LeaderEpoch
			}
			infos[topic.Name] = TopicInfo{base64.RawURLEncoding.EncodeToString(topic.Uuid[:]), int32(len(topic.Partitions)), epochs}
		case sarama.ErrUnknownTopicOrPartition:
		default:
			return nil, About(topic.Name, topic.Err)
		}
	}
	return infos, nil
}

// Ends returns the end of each of the first n partitions.
func (c *Client) Ends(topic string, n int32) (map[int32]int64, error) {
	if n == 0 {
		return nil, nil
	}
	partitions := make([]int32, n)
	for i := range partitions {
		partitions[i] = int32(i)
	}
	return c.EndsOf(topic, partitions...)
}

// EndsOf returns the ends of some partitions.
func (c *Client) EndsOf(topic string, partitions ...int32) (ends map[int32]int64, err error) {
	err = c.Persist(func(k *conn.Client) error {
		if err := conn.LearnBrokers(k, topic); err != nil {
			return err
		}
		ends, err = logread.EndsAt(c.endsAt, k, topic, partitions...)
		return About(topic, err)
	})
	return ends, err
}

// Start returns a partition's oldest offset.
func (c *Client) Start(topic string, partition int32) (start int64, err error) {
	err = c.Persist(func(k *conn.Client) error {
		if start, err = k.GetOffset(topic, partition, sarama.OffsetOldest); err != nil {
			_ = k.RefreshMetadata(topic)
		}
		return About(topic, err)
	})
	return start, err
}

// Fetch returns the reader's next records, fetched on this Client's connection.
func (c *Client) Fetch(reader *logread.Reader) (records []sarama.ConsumerMessage, err error) {
	err = c.Persist(func(k *conn.Client) error {
		reader.Client = k
		records, err = reader.Fetch()
		return About(reader.Topic, err)
	})
	return records, err
}

// Setting returns one of a topic's settings, or "" if the broker does not tell.
func (c *Client) Setting(topic, name string) (value string) {
	_ = c.Once(func(k *conn.Client) (err error) {
		value, err = conn.TopicSetting(k, topic, name)
		return err
	})
	return value
}

// About adds a topic's name to an error. Nil stays nil.
func About(topic string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("topic %q: %w", topic, err)
}
