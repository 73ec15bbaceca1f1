package tests

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/millrace/millrace"
)

// requireSameAsSarama reads a partition's first n records through a subscriber and through sarama's own consumer.
func (tp *topic) requireSameAsSarama(config millrace.SubscriberConfig, n int) {
	tp.t.Helper()
	consumer, err := sarama.NewConsumer(tp.brokers, config.OverwriteSaramaConfig)
	require.NoError(tp.t, err)
	defer func() { require.NoError(tp.t, consumer.Close()) }()
	pc, err := consumer.ConsumePartition(tp.name, 0, sarama.OffsetOldest)
	require.NoError(tp.t, err)
	defer func() { require.NoError(tp.t, pc.Close()) }()

	m := tp.subscribe(config)
	defer m.stop()
	for range n {
		want, msg := await(tp.t, "sarama has a record", pc.Messages()), m.next()
		got, _ := millrace.MessageRecordFromCtx(msg.Context())
		if want.BlockTimestamp = (time.Time{}); want.Headers == nil { // the old formats' alone
			want.Headers = []*sarama.RecordHeader{}
		}
		require.Equal(tp.t, want, got)
		msg.Ack()
	}
}

func TestRecordsAreThoseOfSaramasConsumer(t *testing.T) {
	t.Parallel()
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 0, 20), rapid.Map(rapid.IntRange(0, 40_000), func(n int) []byte {
		return bytes.Repeat([]byte{byte(n)}, n)
	}))
	header := rapid.Custom(func(t *rapid.T) sarama.RecordHeader {
		return sarama.RecordHeader{Key: rapid.SliceOfN(rapid.Byte(), 1, 9).Draw(t, "key"), Value: field.Draw(t, "value")}
	})
	for _, codec := range []sarama.CompressionCodec{sarama.CompressionNone, sarama.CompressionZSTD} {
		tp := newTopic(t, 1)
		var records []*sarama.ProducerMessage
		for seed := range 200 {
			record := &sarama.ProducerMessage{
				Topic: tp.name, Timestamp: time.Now().Add(-time.Duration(seed%7) * time.Minute), Headers: rapid.SliceOfN(header, 0, 3).Example(seed),
			}
			if key := field.Example(2 * seed); key != nil {
				record.Key = sarama.ByteEncoder(key)
			}
			if value := field.Example(2*seed + 1); value != nil {
				record.Value = sarama.ByteEncoder(value)
			}
			records = append(records, record)
		}
		settings := producerConfig()
		settings.Producer.Compression = codec
		producer, err := sarama.NewSyncProducer(tp.brokers, settings)
		require.NoError(t, err)
		require.NoError(t, producer.SendMessages(records))
		require.NoError(t, producer.Close())
		tp.publish(200) // runs that end by their count

		tp.requireSameAsSarama(tp.config(plain), 400)
	}
}

// answerFetches has kfake give each partition of a fetch the answer that edit makes of an empty one, unless edit returns false.
func (tp *topic) answerFetches(edit func(kmsg.FetchRequestTopicPartition, *kmsg.FetchResponseTopicPartition) bool) {
	tp.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.KeepControl()
		response, topic := request.ResponseKind().(*kmsg.FetchResponse), kmsg.FetchResponseTopic{Topic: tp.name}
		for _, asked := range request.(*kmsg.FetchRequest).Topics[0].Partitions {
			answer := kmsg.NewFetchResponseTopicPartition()
			answer.Partition, answer.RecordBatches = asked.Partition, []byte{}
			if !edit(asked, &answer) {
				return nil, nil, false
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
		return response, nil, true
	})
}

// oldMessage is in format 1, from before Kafka 0.11.
func oldMessage(offset int64, attributes int8, value []byte) []byte {
	encoded := (&kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: attributes, Timestamp: 1000 + offset, Value: value}).AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[8:], uint32(len(encoded)-12))
	binary.BigEndian.PutUint32(encoded[12:], crc32.ChecksumIEEE(encoded[16:]))
	return encoded
}

func TestOldMessageFormatIsRead(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(6)
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err := writer.Write(slices.Concat(oldMessage(0, 0, []byte("b")), oldMessage(2, 0, []byte("c")))) // relative, around a hole
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	log := map[int64][]byte{
		0: slices.Concat(oldMessage(0, 0, []byte("a")), oldMessage(4, int8(sarama.CompressionGZIP), zipped.Bytes())),
		5: oldMessage(5, 0, make([]byte, 5000)),
	}
	tp.answerFetches(func(asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		rest, ok := log[asked.FetchOffset]
		answer.HighWatermark, answer.RecordBatches = 6, rest[:min(len(rest), int(asked.PartitionMaxBytes))] // an old broker cuts a message off
		return ok
	})
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1000
	tp.requireSameAsSarama(config, 4)
}

func TestSubscriberFollowsLeadersThatMove(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 4)
	for range 10 {
		tp.publish(10)
	}
	config := tp.config(plain)
	config.MaxBufferedBytes, config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1, 1000
	var l ledger
	m := tp.subscribe(config)
	for i := range tp.total() {
		if l.ack(m.next()); i%50 == 0 {
			tp.fake.ShufflePartitionLeaders()
		}
	}
	l.requireEachOnceInOrder(tp)
	require.Empty(t, m.logs.matching("Fetch failed"))
}

func TestSubscriberReadsFromTheReplicaThatTheLeaderNames(t *testing.T) {
	t.Parallel()
	const leader, follower = 0, 1
	tp := newFakeTopic(t, 1)
	require.NoError(t, tp.fake.MoveTopicPartition(tp.name, 0, leader))
	tp.fake.SetFollowers(tp.name, 0, []int32{follower})
	tp.publish(5)
	var lagging atomic.Bool
	tp.answerFetches(func(_ kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		if tp.fake.CurrentNode() == leader {
			answer.PreferredReadReplica = follower
			return !lagging.Load()
		}
		answer.ErrorCode = kerr.OffsetOutOfRange.Code
		return lagging.Load()
	})
	config := tp.config(plain)
	config.OverwriteSaramaConfig.RackID = "near"
	var l ledger
	m := tp.subscribe(config).handle(l.ack)
	l.await(tp, 5)

	lagging.Store(true)
	tp.publish(5)
	l.requireEachOnceInOrder(tp)
	require.Empty(t, m.logs.matching("ERROR"))
}

func TestOffsetThatABrokerWronglyDeniesIsKept(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(5)
	var l ledger
	m := tp.subscribe(tp.config(plain)).handle(l.ack)
	l.await(tp, 5)
	tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.OffsetOutOfRange, Count: 2})
	m.logs.await("Cannot fetch")
	tp.publish(5)
	l.requireEachOnceInOrder(tp)
}

// With many partitions behind, each is asked for less than one of these batches.
func TestBatchesAboveAPartitionsPartOfAFetchArrive(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 64)
	tp.publishSized(1, 900_000, 7, 40)
	tp.publish(3)
	var l ledger
	tp.subscribe(tp.config(plain)).handle(l.ack)
	l.requireEachOnceInOrder(tp)
}

// The one with a backlog is out of the request whenever its buffer is full, and must not wait out the others' long poll each time.
func TestIdlePartitionsDoNotHoldUpOneWithABacklog(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 6)
	for range 10 {
		tp.publish(10, 0)
	}
	config := tp.config(plain)
	config.MaxBufferedBytes, config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1, 1000
	config.OverwriteSaramaConfig.Consumer.MaxWaitTime = 25 * time.Second
	var l ledger
	tp.subscribe(config).handle(l.ack)
	l.requireEachOnceInOrder(tp)
}

func TestEmptyAnswersMakeNoBusyLoop(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	var (
		mu    sync.Mutex
		times []time.Time
	)
	tp.answerFetches(func(kmsg.FetchRequestTopicPartition, *kmsg.FetchResponseTopicPartition) bool {
		mu.Lock()
		defer mu.Unlock()
		times = append(times, time.Now())
		return true
	})
	m := tp.subscribe(tp.config(plain))
	until(t, "it has fetched many times", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(times) > 100
	})
	m.stop()
	mu.Lock()
	defer mu.Unlock()
	require.Greater(t, times[100].Sub(times[0]), 200*time.Millisecond)
}

// counting numbers the records that it sees, and panics at every other.
type counting struct{ seen atomic.Int64 }

func (c *counting) OnConsume(record *sarama.ConsumerMessage) {
	n := c.seen.Add(1)
	record.Headers = append(record.Headers, &sarama.RecordHeader{Key: []byte("seen"), Value: strconv.AppendInt(nil, n, 10)})
	if n%2 == 0 {
		panic("an interceptor's fault")
	}
}

func TestInterceptorSeesEachRecordOnce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(100)
	config := tp.config(plain)
	config.MaxBufferedBytes = 2000
	config.OverwriteSaramaConfig.Consumer.Interceptors = []sarama.ConsumerInterceptor{&counting{}}
	m := tp.subscribe(config)
	for n := range 100 {
		msg := m.next()
		require.Equal(t, message.Metadata{"seen": strconv.Itoa(n + 1)}, msg.Metadata)
		require.Equal(t, id{0, n}, idOf(msg))
		msg.Ack()
	}
}

// batchOf encodes a record batch. Compaction leaves some with no record.
func batchOf(offset int64, values ...[]byte) []byte {
	batch := kmsg.RecordBatch{FirstOffset: offset, Magic: 2, ProducerID: -1, NumRecords: int32(len(values)), LastOffsetDelta: int32(max(len(values)-1, 0))}
	for i, value := range values {
		record := kmsg.Record{OffsetDelta: int32(i), Value: value}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	encoded := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[8:], uint32(len(encoded)-12))
	binary.BigEndian.PutUint32(encoded[17:], crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli)))
	return encoded
}

// Kafka returns the first batch whole, and cuts off what follows at the limit.
func TestLargeBatchBehindAnEmptyOneArrives(t *testing.T) {
	t.Parallel()
	const limit = 100_000
	tp := newFakeTopic(t, 1)
	tp.publish(2)
	log := [][]byte{batchOf(0), batchOf(1, make([]byte, 2*limit)), {}}
	tp.answerFetches(func(asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		rest := slices.Concat(log[asked.FetchOffset:]...)
		answer.HighWatermark, answer.RecordBatches = 2, rest[:min(len(rest), max(limit, len(log[asked.FetchOffset])))]
		return true
	})
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.Fetch.MaxBytes = limit
	msg := tp.subscribe(config).next()
	require.Len(t, msg.Payload, 2*limit)
	msg.Ack()
}

func TestBatchThatNeverComesWholeIsReported(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(1)
	tp.answerFetches(func(_ kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		answer.HighWatermark, answer.RecordBatches = 1, batchOf(0, make([]byte, 1000))[:500]
		return true
	})
	require.Contains(t, tp.subscribe(tp.config(plain)).logs.await("Fetch failed"), "only part of the next batch")
}

func TestLeaderIsReadIfTheReplicaThatItNamesIsGone(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 1)
	tp.publish(1)
	tp.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{Topic: tp.name, Partitions: []kmsg.FetchResponseTopicPartition{
			{PreferredReadReplica: 77, HighWatermark: 1, RecordBatches: []byte{}},
		}}}
		return response, nil, request.(*kmsg.FetchRequest).Rack != ""
	})
	config := tp.config(plain)
	config.OverwriteSaramaConfig.RackID = "near"
	tp.subscribe(config).next().Ack()
}

func TestQuietTopicCostsAFewFetchesPerRecordAlsoWithAnInterceptor(t *testing.T) {
	t.Parallel()
	const records = 10
	tp := newTopic(t, 1)
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.MaxWaitTime = 10 * time.Second
	config.OverwriteSaramaConfig.Consumer.Interceptors = []sarama.ConsumerInterceptor{&counting{}}
	wire := tap(&config)
	m := tp.subscribe(config)
	for range records {
		tp.publish(1)
		m.next().Ack()
		time.Sleep(150 * time.Millisecond)
	}
	const atTheStart = 35 // while the wait grows from 5 ms
	require.Less(t, wire.count(kmsg.Fetch), atTheStart+3*records)
}
