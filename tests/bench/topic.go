package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace"
)

// topic holds a workload's records. It is written by franz-go, whose batches are like the Java client's.
type topic struct {
	workload
	name   string
	admin  sarama.ClusterAdmin
	writer *kgo.Client
	output *topic // where a relay publishes; otherwise nil
}

func createTopic(ctx context.Context, brokers []string, w workload) (_ *topic, err error) {
	t := &topic{workload: w, name: "bench-" + watermill.NewShortUUID()}
	if t.admin, err = sarama.NewClusterAdmin(brokers, nil); err != nil {
		return nil, err
	}
	if err := t.admin.CreateTopic(t.name, &sarama.TopicDetail{NumPartitions: int32(w.partitions), ReplicationFactor: -1}, false); err != nil {
		return nil, errors.Join(err, t.admin.Close())
	}
	t.writer, err = kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic(t.name), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(50_000), kgo.MaxBufferedBytes(64<<20),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.RecordDeliveryTimeout(passTimeout))
	if err == nil {
		err = t.awaitLeaders(ctx, brokers)
	}
	if err != nil {
		return nil, errors.Join(err, t.delete())
	}
	return t, nil
}

func (t *topic) awaitLeaders(ctx context.Context, brokers []string) error {
	client, err := sarama.NewClient(brokers, nil)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(passTimeout)
	for partition := int32(0); int(partition) < t.partitions; {
		if _, err = client.GetOffset(t.name, partition, sarama.OffsetNewest); err == nil {
			partition++
		} else if ctx.Err() != nil || time.Now().After(deadline) {
			break
		} else {
			time.Sleep(50 * time.Millisecond)
		}
	}
	return errors.Join(err, client.Close())
}

func (t *topic) delete() error {
	if t.writer != nil {
		t.writer.Close()
	}
	return errors.Join(t.admin.DeleteTopic(t.name), t.admin.Close())
}

// write adds the workload's records, at its pace. Each has a key and a UUID header.
func (t *topic) write(ctx context.Context) error {
	var failure atomic.Pointer[error]
	noteFailure := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
	}
	skew := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 10, uint64(t.keys-1))
	began := time.Now()
	for i := 0; i < t.records && failure.Load() == nil; i++ {
		if t.pace > 0 {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(t.pace))))
		}
		key, value := i%t.keys, make([]byte, t.size)
		if t.skewed {
			key = int(skew.Uint64())
		}
		stamp(value, i)
		t.writer.Produce(ctx, &kgo.Record{
			Partition: int32(key % t.partitions), Key: strconv.AppendInt(nil, int64(key), 10), Value: value,
			Headers: []kgo.RecordHeader{{Key: millrace.UUIDHeaderKey, Value: []byte(watermill.NewUUID())}},
		}, noteFailure)
	}
	if err := t.writer.Flush(ctx); err != nil {
		return err
	}
	if err := failure.Load(); err != nil {
		return fmt.Errorf("write the records: %w", *err)
	}
	return nil
}
