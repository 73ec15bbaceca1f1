package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/steer"
	"github.com/millrace/millrace/internal/tasks"
)

const (
	// longestSilence is how long one request waits, so that a pause gets through soon after a silence of the network.
	longestSilence = 10 * time.Second
	// largestRecord is before compression. The report of a member with thousands of failing partitions is that large, and packs well.
	largestRecord = 32 << 20
)

// Tune returns a copy of the user's settings, changed wherever the control topic depends on them.
func Tune(user *sarama.Config) *sarama.Config {
	config := statelog.Tune(user)
	config.Net.ReadTimeout = min(config.Net.ReadTimeout, longestSilence)
	// A record that is stored twice does no harm, so a write needs no producer id, and is retried as any other request is.
	config.Producer.Idempotent, config.Producer.Retry.Max = false, 0
	config.Producer.Compression, config.Producer.CompressionLevel = sarama.CompressionGZIP, sarama.CompressionLevelDefault
	config.Producer.Partitioner, config.Producer.MaxMessageBytes = sarama.NewManualPartitioner, largestRecord
	return config
}

// reportsPartition returns where the reports are in a topic.
func reportsPartition(info statelog.TopicInfo) int32 { return min(1, info.Partitions-1) }

// Writer writes to the control topic, and creates it if it may. It connects at its first use, and is safe for concurrent use.
type Writer struct {
	config Config
	tasks  *tasks.Group
	client *statelog.Client

	opening tasks.Lock // is held while the topic is looked up, and guards checked
	checked string     // is the id of the topic whose settings have been looked at
}

// NewWriter returns a Writer that works until the task group ends. Close must follow that.
func NewWriter(group *tasks.Group, config Config) *Writer {
	return &Writer{config: config, tasks: group, client: statelog.NewClient(group.Context(), config.Config), opening: tasks.NewLock()}
}

// Close frees the Writer, once its task group has ended and been waited for.
func (w *Writer) Close() { w.client.Close() }

// Write stores orders, requests or answers, and returns the place after them.
func (w *Writer) Write(ctx context.Context, records ...*sarama.ProducerMessage) (steer.Place, error) {
	return w.write(ctx, func(statelog.TopicInfo) int32 { return ordersPartition }, records)
}

// WriteReports stores reports, or their tombstones.
func (w *Writer) WriteReports(ctx context.Context, records ...*sarama.ProducerMessage) error {
	_, err := w.write(ctx, reportsPartition, records)
	return err
}

func (w *Writer) write(ctx context.Context, partitionIn func(statelog.TopicInfo) int32, records []*sarama.ProducerMessage) (steer.Place, error) {
	return tasks.Await(ctx, w.tasks, func() (after steer.Place, err error) {
		info, err := w.open(ctx)
		if err != nil {
			return after, err
		}
		after.TopicID = info.ID
		var final error
		err = w.client.Persist(func(k *conn.Client) (err error) {
			if retry.Stopped(ctx.Done()) { // Whoever has given up must not find the write made later.
				final = context.Cause(ctx)
				return nil
			}
			after.Offset, err = w.send(k, partitionIn(info), records)
			if errors.Is(err, sarama.ErrMessageSizeTooLarge) {
				final = err
				return nil
			}
			return err
		})
		return after, errors.Join(final, err)
	})
}

// send makes one try, with a producer that lasts no longer, since writes are seconds apart.
func (w *Writer) send(k *conn.Client, partition int32, records []*sarama.ProducerMessage) (next int64, err error) {
	topic := w.config.Topic
	if _, err := k.Leader(topic, partition); err != nil {
		return 0, statelog.About(topic, err)
	}
	producer, err := sarama.NewSyncProducerFromClient(k)
	if err != nil {
		return 0, err
	}
	fresh := make([]*sarama.ProducerMessage, len(records))
	for i, record := range records {
		fresh[i] = &sarama.ProducerMessage{Topic: topic, Partition: partition, Key: record.Key, Value: record.Value}
	}
	err = errors.Join(producer.SendMessages(fresh), producer.Close())
	if failures, ok := errors.AsType[sarama.ProducerErrors](err); ok && len(failures) > 0 {
		err = failures[0].Err
	}
	if err != nil {
		_ = k.RefreshMetadata(topic) // The leader may have moved.
	}
	return fresh[len(fresh)-1].Offset + 1, statelog.About(topic, err)
}

// open asks for the topic before each write, since it may have been deleted.
func (w *Writer) open(ctx context.Context) (statelog.TopicInfo, error) {
	if err := w.opening.Lock(ctx); err != nil {
		return statelog.TopicInfo{}, err
	}
	defer w.opening.Unlock()
	topic := w.config.Topic
	infos, err := w.client.Describe(topic)
	info := infos[topic]
	switch {
	case err != nil || info.Partitions > 0:
	case !w.config.CreateTopic:
		err = fmt.Errorf("the control topic %q does not exist, and DoNotCreateTopics is set", topic)
	default:
		info, err = w.client.Create(topic, 2, choices)
	}
	if err == nil && info.ID != w.checked {
		w.checked = info.ID
		w.checkSettings()
	}
	return info, err
}

// choices returns the settings to try, best first. Kafka compacts only a closed segment. Where compaction is refused, Sweep keeps the topic small.
func choices(*conn.Client) []statelog.Settings {
	segments := []statelog.Settings{
		{"segment.ms": "600000", "segment.bytes": "16777216"}, {"segment.ms": "600000"}, {"segment.ms": "14400000"}, {},
	}
	return append(statelog.Combine([]statelog.Settings{{"cleanup.policy": "compact"}}, segments), statelog.ForEver()...)
}

// checkSettings looks for settings that lose orders, as far as the broker tells.
func (w *Writer) checkSettings() {
	if err := w.client.Expiry(w.config.Topic); err != nil {
		w.config.Logger.Error("The control topic's records expire, so a member that starts later can lack a pause or a limit; set cleanup.policy to compact", err, nil)
	}
}
