package tests

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// TestMemoryIsBounded runs the tests here that weigh the heap.

const megabyte = 1_000_000

func liveHeap() int {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// settledHeap waits until the subscriber has taken in all that it will.
func settledHeap() int {
	for last := 0; ; {
		time.Sleep(quiet)
		heap := liveHeap()
		if heap < last+megabyte/2 {
			return heap
		}
		last = heap
	}
}

func testBacklogOfLargeRecords(t *testing.T, setups []setup) {
	const partitions, bound = 2, 8 * megabyte
	tp := newTopic(t, partitions)
	tp.publishSized(40, megabyte)

	for _, s := range setups {
		s.membership = groupless
		config := tp.config(s)
		config.MaxBufferedBytes = bound
		before := liveHeap()
		m := tp.subscribe(config)
		held := m.next()

		// Beside the bound, a partition has a fetch, and a response may be on its way.
		require.Less(t, settledHeap()-before, bound+partitions*4*megabyte, s.String())

		var l ledger
		l.ack(held)
		m.handle(l.ack)
		l.requireEachOnceInOrder(tp)
		m.stop()
	}
}

// sarama's records are slices of a response that holds other partitions' records too.
func testBufferedRecordDoesNotPinItsFetch(t *testing.T) {
	const rounds = 20
	tp := newTopic(t, 4)
	for range rounds {
		tp.publishSized(1, megabyte, 1, 2, 3)
	}
	// Each fetch gets one of these, in a batch of its own, and a large record for each other partition.
	for range rounds {
		tp.publish(1, 0)
	}
	config := tp.config(plain)
	config.NackResendSleep = time.Hour
	config.OverwriteSaramaConfig.Consumer.Fetch.Default = 300
	before := liveHeap()

	var l ledger
	tp.subscribe(config).handle(func(msg *message.Message) {
		if idOf(msg).partition == 0 {
			msg.Nack()
			return
		}
		l.ack(msg)
	})
	l.await(tp, 3*rounds)
	require.Less(t, settledHeap()-before, 6*megabyte)
}

// Large values stay in their responses, and here every response has one that is never finished.
func testHungHandlersPinFewResponses(t *testing.T) {
	const bound, records, oneIn = 16 * megabyte, 600, 30
	tp := newTopic(t, 4)
	tp.publishSized(records/4, megabyte/10)
	config := tp.config(setup{model: millrace.Unordered, membership: groupless})
	config.MaxBufferedBytes, config.MaxInFlight = bound, 64
	before := liveHeap()
	m := tp.subscribe(config)
	var hung []*message.Message
	for i := range records {
		if msg := m.next(); i%oneIn == 0 {
			hung = append(hung, msg)
		} else {
			msg.Ack()
		}
	}
	const ofTheBroker = 10 * megabyte // kfake keeps buffers as large as its responses.
	grown := settledHeap() - before
	t.Logf("%d bytes for %d records", grown, len(hung))
	require.Less(t, grown, bound/2+len(hung)*megabyte/10+ofTheBroker)
	ackAll(hung...)
}

func testStuckPartitionGivesUpBufferToNewPartitions(t *testing.T) {
	for _, model := range []millrace.ConsumerModel{millrace.PartitionConcurrent, millrace.KeyConcurrent} {
		t.Run(model.String(), func(t *testing.T) { requireBufferGivenUp(t, model) })
	}
}

func requireBufferGivenUp(t *testing.T, model millrace.ConsumerModel) {
	const bound = 24 * megabyte
	tp := newTopic(t, 1)
	// kfake keeps each connection's largest response in this heap, and a held record pins its own. Small batches and fetches keep both small.
	for range 200 {
		tp.publishSized(2, megabyte/10)
	}
	config := tp.config(setup{model: model, membership: groupless})
	config.MaxBufferedBytes, config.OverwriteSaramaConfig.Consumer.Fetch.Default = bound, megabyte/4
	config.OverwriteSaramaConfig.Metadata.RefreshFrequency = 100 * time.Millisecond
	before := liveHeap()
	m := tp.subscribe(config)
	var l ledger
	for range 100 { // A subscription reads far ahead only of a handler that has been fast.
		l.ack(m.next())
	}
	held := m.next()
	until(t, "the buffer is full", func() bool { return settledHeap()-before > bound*3/4 })

	tp.grow(8)
	m.awaitClaims(8)
	require.Less(t, settledHeap()-before, bound/8+3*megabyte)

	l.ack(held)
	m.handle(l.ack)
	l.requireEachOnceInOrder(tp)
}

func TestRecordAboveEveryByteBoundStillArrives(t *testing.T) {
	eachModel(t, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(2)
		tp.publishSized(2, 100_000)
		tp.publish(2)
		config := tp.config(s)
		config.MaxBufferedBytes = 1
		config.OverwriteSaramaConfig.Consumer.Fetch.Default = 1000
		config.OverwriteSaramaConfig.Consumer.Fetch.Max = 1000 // sarama's consumer would skip the record
		var l ledger
		tp.subscribe(config).handle(l.ack)
		l.requireEachOnceInOrder(tp)
	})
}

func TestRecordKeepsItsBytesAndSharesNoSpareCapacity(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	headers := []sarama.RecordHeader{{Key: []byte("h"), Value: []byte("1")}, {Key: []byte("h"), Value: []byte{}}, {Key: []byte("nil")}}
	tp.send(
		&sarama.ProducerMessage{Topic: tp.name, Key: sarama.StringEncoder("key"), Value: sarama.StringEncoder("value"), Headers: headers},
		&sarama.ProducerMessage{Topic: tp.name, Key: sarama.ByteEncoder{}},
	)
	m := tp.subscribe(tp.config(plain))

	msg := m.next()
	_ = append(msg.Payload, "overwrites what follows, if it can"...)
	record, ok := millrace.MessageRecordFromCtx(msg.Context())
	require.True(t, ok)
	require.Equal(t, []byte("key"), record.Key)
	require.Equal(t, []*sarama.RecordHeader{&headers[0], &headers[1], &headers[2]}, record.Headers)
	msg.Ack()

	msg = m.next()
	record, _ = millrace.MessageRecordFromCtx(msg.Context())
	require.Equal(t, []byte{}, record.Key)
	require.Nil(t, record.Value)
	msg.Ack()
}

func testCompressedBacklog(t *testing.T) {
	const records = 30_000
	tp := newTopic(t, 2)
	settings := producerConfig()
	settings.Producer.Compression, settings.Producer.MaxMessageBytes = sarama.CompressionZSTD, megabyte
	producer, err := sarama.NewSyncProducer(tp.brokers, settings)
	require.NoError(t, err)
	value := []byte(strings.Repeat(`{"status":"paid","n":1},`, 417))
	for range records / 1000 {
		var batch []*sarama.ProducerMessage
		for i := range int32(1000) {
			batch = append(batch, tp.nextRecord(i%2, value))
		}
		require.NoError(t, producer.SendMessages(batch))
	}
	require.NoError(t, producer.Close())

	const slack = 2 * 6 * megabyte // for each partition a fetch and a batch, and the decoder's own buffers
	for _, bound := range []int{1 << 20, 64 << 20} {
		config := tp.config(setup{model: plain.model, membership: groupless})
		config.MaxBufferedBytes = bound
		before := liveHeap()
		m := tp.subscribe(config)
		held := m.next()
		grown := settledHeap() - before
		t.Logf("%d bytes under a bound of %d", grown, bound)
		require.Less(t, grown, bound+slack)

		var l ledger
		l.ack(held)
		m.handle(l.ack)
		l.requireEachOnceInOrder(tp)
		m.stop()
	}

	before := liveHeap()
	config := tp.config(plain)
	config.MaxBufferedBytes = 1 << 20
	snapshot := tp.snapshot(config, millrace.SnapshotOptions{})
	require.Less(t, settledHeap()-before, config.MaxBufferedBytes+slack)
	require.Len(t, readToEnd(t, snapshot), records)
}
