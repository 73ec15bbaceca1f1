// Package store reads and writes a queue's two topics.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/produce"
	"github.com/millrace/millrace/internal/retry"
)

const (
	// StateSuffix makes the state topic's name of the queue's.
	StateSuffix = ".state"
	// retryFor is how long a request that may yet succeed is repeated.
	retryFor = 10 * time.Second
)

// Config describes a queue.
type Config struct {
	Brokers      []string
	Topic        string
	Sarama       *sarama.Config // from Tune
	CreateTopics bool
	Logger       watermill.LoggerAdapter
}

func (c Config) stateTopic() string { return c.Topic + StateSuffix }

// Tune returns a copy of the user's settings, changed wherever a queue depends on them.
func Tune(user *sarama.Config) *sarama.Config {
	config, defaults := *user, sarama.NewConfig()
	if !config.Version.IsAtLeast(sarama.V2_8_0_0) { // the first to show topic ids; sarama steps down for an older broker
		config.Version = sarama.V2_8_0_0
		config.ApiVersionsRequest = !config.Net.SASL.Enable || config.Net.SASL.Version != sarama.SASLHandshakeV0
	}
	config.MetricRegistry = produce.NoMetrics()
	config.Metadata = defaults.Metadata
	config.Metadata.Full, config.Metadata.AllowAutoTopicCreation = false, false
	config.Consumer = defaults.Consumer
	config.Consumer.IsolationLevel = sarama.ReadCommitted

	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes, config.Producer.Return.Errors = true, true
	config.Producer.Retry.Max = max(config.Producer.Retry.Max, 10)
	config.Producer.Flush, config.Producer.Transaction, config.Producer.Interceptors = defaults.Producer.Flush, defaults.Producer.Transaction, nil
	return &config
}

// client is a connection that retries by itself, so that a missing topic is an answer and not a wait.
type client struct {
	*conn.Client
	config Config
}

func newClient(config Config) (client, error) {
	own := *config.Sarama
	own.Metadata.Retry.Max = 0
	c, err := conn.New(config.Brokers, &own)
	return client{c, config}, err
}

// persist repeats request while it may yet succeed. A cluster that has never answered gets one try.
func (c client) persist(ctx context.Context, request func() error) error {
	backoff, began := retry.NewBackoff(0, time.Second), time.Now()
	for tries := 1; ; tries++ {
		err := request()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			return nil
		case !logread.Retriable(err) || time.Since(began) > retryFor || tries == 1 && len(c.Brokers()) == 0 && errors.Is(err, sarama.ErrOutOfBrokers):
			return conn.Explain(c.config.Brokers, c.config.Sarama, err)
		}
		backoff.Wait(ctx.Done())
	}
}

// topicInfo is zero for a topic that does not exist.
type topicInfo struct {
	id         format.TopicID
	partitions int32
}

// describe asks a broker, since sarama's cache has no ids and outlives a topic.
func (c client) describe(ctx context.Context, topics ...string) (infos map[string]topicInfo, err error) {
	err = c.persist(ctx, func() error {
		if infos, err = c.askAbout(topics); err != nil {
			_ = c.RefreshMetadata(topics[0]) // drops a broker that is gone
		}
		return err
	})
	return infos, err
}

func (c client) askAbout(topics []string) (map[string]topicInfo, error) {
	if len(c.Brokers()) == 0 {
		if err := c.RefreshMetadata(topics[0]); len(c.Brokers()) == 0 && err != nil {
			return nil, err
		}
	}
	broker := c.LeastLoadedBroker()
	if broker == nil {
		return nil, sarama.ErrBrokerNotAvailable
	}
	response, err := broker.GetMetadata(sarama.NewMetadataRequest(c.Config().Version, topics))
	if err != nil {
		_ = broker.Close() // sarama keeps a connection that has timed out
		return nil, err
	}
	infos := map[string]topicInfo{}
	for _, topic := range response.Topics {
		switch topic.Err {
		case sarama.ErrNoError:
			infos[topic.Name] = topicInfo{format.NewTopicID(topic.Uuid), int32(len(topic.Partitions))}
		case sarama.ErrUnknownTopicOrPartition:
		default:
			return nil, fmt.Errorf("topic %q: %w", topic.Name, topic.Err)
		}
	}
	return infos, nil
}

// ends returns the end of each of the first n partitions.
func (c client) ends(ctx context.Context, topic string, n int32) (ends map[int32]int64, err error) {
	if n == 0 {
		return nil, nil
	}
	partitions := make([]int32, n)
	for i := range partitions {
		partitions[i] = int32(i)
	}
	err = c.persist(ctx, func() error {
		ends, err = logread.Ends(c, topic, partitions...)
		return about(topic, err)
	})
	return ends, err
}

func (c client) start(ctx context.Context, topic string, partition int32) (start int64, err error) {
	err = c.persist(ctx, func() error {
		if start, err = c.GetOffset(topic, partition, sarama.OffsetOldest); err != nil {
			_ = c.RefreshMetadata(topic)
		}
		return about(topic, err)
	})
	return start, err
}

func (c client) fetch(ctx context.Context, reader *logread.Reader) (records []sarama.ConsumerMessage, err error) {
	err = c.persist(ctx, func() error {
		records, err = reader.Fetch()
		return about(reader.Topic, err)
	})
	return records, err
}

func about(topic string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("topic %q: %w", topic, err)
}
