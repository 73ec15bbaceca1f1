package tests

import (
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// requestLimit hangs up on a request above its size, as Event Hubs does.
type requestLimit struct {
	bytes   int
	dropped atomic.Int64
}

func (l *requestLimit) apply(c *millrace.PublisherConfig) {
	c.OverwriteSaramaConfig.Net.Proxy.Enable, c.OverwriteSaramaConfig.Net.Proxy.Dialer = true, l
}

func (l *requestLimit) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address) //nolint:noctx // the interface has no context
	if err != nil {
		return nil, err
	}
	return limitedConn{conn, l}, nil
}

type limitedConn struct {
	net.Conn
	limit *requestLimit
}

// Write gets one whole request.
func (c limitedConn) Write(request []byte) (int, error) {
	if len(request) <= c.limit.bytes {
		return c.Conn.Write(request)
	}
	c.limit.dropped.Add(1)
	_ = c.Close()
	return 0, io.EOF
}

// kfake, like Event Hubs, does not tell its socket.request.max.bytes.
func TestRequestsStayWithinWhatEventHubsTakes(t *testing.T) {
	t.Parallel()
	for name, shape := range map[string]struct{ partitions, calls, messages, size int }{
		"one partition":    {1, 1, 95, 52_300},
		"many partitions":  {8, 1, 95, 52_300},
		"concurrent calls": {8, 4, 95, 52_300},
		"small messages":   {32, 1, 30_000, 100},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp, limit := newFakeTopic(t, shape.partitions), &requestLimit{bytes: 1_046_528}
			pub, _ := tp.publisherWith(limit.apply)
			var callers sync.WaitGroup
			for call := range shape.calls {
				msgs := numbered(shape.messages, shape.size, 0)
				for i, msg := range msgs {
					millrace.SetKey(msg, []byte(strconv.Itoa(100*call+i%40)))
				}
				callers.Go(func() { assert.NoError(t, pub.Publish(tp.name, msgs...)) })
			}
			callers.Wait()
			require.Zero(t, limit.dropped.Load())
			written := tp.written()
			require.Len(t, written, shape.calls*shape.messages)
			requireKeysInOrder(t, written)
		})
	}
}

func TestPublishGetsPastAProxyThatTakesLessThanItsBroker(t *testing.T) {
	t.Parallel()
	tp, limit := newTopic(t, 8), &requestLimit{bytes: 1_046_528}
	pub, _ := tp.publisherWith(limit.apply)
	for _, keys := range []int{1, 40} {
		require.NoError(t, pub.Publish(tp.name, numbered(95, 52_300, keys)...))
	}
	require.Len(t, tp.written(), 2*95)
}

func TestLowerRequestLimitTakesASettingThatTheErrorNames(t *testing.T) {
	t.Parallel()
	tp, limit := newTopic(t, 8), &requestLimit{bytes: 200_000}
	pub, _ := tp.publisherWith(limit.apply)
	require.ErrorContains(t, pub.Publish(tp.name, numbered(95, 52_300, 1)...), "Producer.MaxMessageBytes")

	limit.dropped.Store(0)
	pub, _ = tp.publisherWith(func(c *millrace.PublisherConfig) {
		limit.apply(c)
		c.OverwriteSaramaConfig.Producer.MaxMessageBytes = limit.bytes
	})
	require.NoError(t, pub.Publish(tp.name, numbered(95, 52_300, 40)...))
	require.Zero(t, limit.dropped.Load())
}

// byValue chooses the partition that the first byte of a record's value names.
type byValue struct{}

func (byValue) RequiresConsistency() bool { return true }

func (byValue) Partition(record *sarama.ProducerMessage, _ int32) (int32, error) {
	value, _ := record.Value.(sarama.ByteEncoder)
	if len(value) == 0 {
		return -1, nil
	}
	return int32(value[0]), nil
}

func TestInterceptorsAndPartitionersGetTheMarshalersValue(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Producer.Partitioner = func(string) sarama.Partitioner { return byValue{} }
		c.OverwriteSaramaConfig.Producer.Interceptors = []sarama.ProducerInterceptor{onSend(func(record *sarama.ProducerMessage) {
			record.Value = append(sarama.ByteEncoder{1}, record.Value.(sarama.ByteEncoder)...)
		})}
	})
	require.NoError(t, pub.Publish(tp.name, message.NewMessage("id", []byte("x"))))
	tp.requireEnds(millrace.PartitionOffset{0: 0, 1: 1})
	require.Equal(t, "\x01x", string(tp.written()[0].Payload))
}

// Only Apache Kafka 4 has dropped the requests of these versions.
func TestOldVersionPublishesWhatTheTopicTakes(t *testing.T) {
	t.Parallel()
	for _, version := range []sarama.KafkaVersion{sarama.V0_10_2_0, sarama.V0_11_0_0, sarama.V1_0_0_0} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1, limitOf(5<<20))
			pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) { c.OverwriteSaramaConfig.Version = version })
			require.NoError(t, pub.Publish(tp.name, withKey("small", "k", 1), withKey("large", "k", 2<<20)))
			batch, err := pub.NewBatch(t.Context(), tp.name)
			require.NoError(t, err)
			require.Equal(t, 5<<20, batch.MaxBytes())
			tp.requireEnds(millrace.PartitionOffset{0: 2})
		})
	}
}

func TestNewBatchCreatesNoTopicAndPublishBatchDoes(t *testing.T) {
	t.Parallel()
	requireOnlyPublishBatchCreates(t, clusterAt(t, "").missingTopic())
}

// requireOnlyPublishBatchCreates is for a cluster that creates topics when asked for them.
func requireOnlyPublishBatchCreates(t *testing.T, tp *topic) {
	t.Helper()
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		metadata := &c.OverwriteSaramaConfig.Metadata
		metadata.AllowAutoTopicCreation, metadata.Full, metadata.RefreshFrequency, metadata.Retry.Max = true, false, 50*time.Millisecond, 100
	})
	batch, err := pub.NewBatch(t.Context(), tp.name)
	require.NoError(t, err)
	time.Sleep(quiet)
	topics, err := tp.admin.ListTopics()
	require.NoError(t, err)
	require.NotContains(t, topics, tp.name)

	for _, msg := range numbered(2000, 1000, 1) {
		_, err := batch.TryAdd(msg)
		require.NoError(t, err)
	}
	require.Equal(t, 1_048_588, batch.MaxBytes(), "the brokers' default")
	require.NoError(t, pub.PublishBatch(t.Context(), batch))
	require.Len(t, tp.written(), batch.Len())
}

func TestNewBatchFailsForATopicThatNothingWillCreate(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	_, err := tp.publisher().NewBatch(t.Context(), tp.name)
	require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
}

func TestNewPublisherGetsPastOneSilentBroker(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	silent := silentBroker(t)
	for range 4 { // sarama shuffles the addresses
		tp.publisherWith(func(c *millrace.PublisherConfig) {
			c.Brokers = slices.Concat([]string{silent}, tp.brokers[:1])
			c.OverwriteSaramaConfig.Net.ReadTimeout, c.OverwriteSaramaConfig.Metadata.Timeout = 3*time.Second, 8*time.Second
		})
	}
}

// silentBroker returns an address that takes connections and never answers.
func silentBroker(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	return listener.Addr().String() // the kernel completes each handshake
}
