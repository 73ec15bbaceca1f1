package tests

import (
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// publishBacklog writes 3,000 records of 1 kB to each partition, in small batches.
func (tp *topic) publishBacklog(partitions ...int32) {
	for range 30 {
		tp.publishSized(100, 1000, partitions...)
	}
}

func TestHandlerThatTakesLittleHasLittleReadAhead(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishBacklog()
	m := tp.subscribe(tp.config(plain))
	held := m.takeExactly(1)[0]
	require.Less(t, m.Stats()[0].BufferedBytes, megabyte/2)

	var l ledger
	l.ack(held)
	m.handle(l.ack)
	l.requireEachOnceInOrder(tp)
}

func TestModelThatWantsManyRecordsAtOnceGetsThem(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishBacklog()
	batched := tp.config(setup{model: millrace.Batch, membership: groupless})
	batched.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 3000, MaxWaitTime: time.Hour}
	unordered := tp.config(setup{model: millrace.Unordered, membership: groupless})
	unordered.MaxInFlight = 3000
	for _, config := range []millrace.SubscriberConfig{batched, unordered} {
		ackAll(tp.subscribe(config).take(3000)...)
	}
}

// countingUnmarshaler counts the messages that it has made.
type countingUnmarshaler struct{ made *atomic.Int32 }

func (u countingUnmarshaler) Unmarshal(record *sarama.ConsumerMessage) (*message.Message, error) {
	u.made.Add(1)
	return millrace.DefaultMarshaler{}.Unmarshal(record)
}

func TestMessagesAreNotMadeFarAheadOfTheirReader(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishBacklog()
	var made atomic.Int32
	config := tp.config(setup{model: millrace.Unordered, membership: groupless})
	config.MaxInFlight, config.Unmarshaler = 3000, countingUnmarshaler{&made}
	m := tp.subscribe(config)
	until(t, "a thousand messages wait", func() bool { return made.Load() >= 1000 })
	require.Never(t, func() bool { return made.Load() == 3000 }, quiet, quiet/10)
	ackAll(m.takeExactly(3000)...)
}

func TestLongPollIsShortWhileAPartitionIsLeftOut(t *testing.T) {
	t.Parallel()
	tp := newTopicOfOneBroker(t, 2)
	tp.publishBacklog(0)
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Consumer.MaxWaitTime = 25 * time.Second
	held := tp.subscribe(config).next()
	defer held.Ack()

	var wait atomic.Int32
	tp.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		wait.Store(request.(*kmsg.FetchRequest).MaxWaitMillis)
		return nil, nil, false
	})
	until(t, "the wait has grown", func() bool { return wait.Load() >= 500 })
	require.EqualValues(t, 500, wait.Load())
}

func TestLargeValuesAreNotCopiedAndShareNoSpareCapacity(t *testing.T) {
	t.Parallel()
	const size, records = 100_000, 3
	tp := newFakeTopic(t, 1)
	tp.publish(records)
	value := make([]byte, size)
	tp.answerFetches(func(asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		answer.HighWatermark, answer.RecordBatches = records, batchOf(0, value, value, value)
		return asked.FetchOffset == 0
	})
	m := tp.subscribe(tp.config(plain))
	var addresses []uintptr
	for range records {
		msg := m.next()
		require.Equal(t, []int{size, size}, []int{len(msg.Payload), cap(msg.Payload)})
		addresses = append(addresses, reflect.ValueOf(msg.Payload).Pointer())
		msg.Ack()
	}
	require.Less(t, addresses[2]-addresses[1], uintptr(size+50), "a copy would begin on a page of its own")
}
