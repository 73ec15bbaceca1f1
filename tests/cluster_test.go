package tests

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/conn"
	"github.com/millrace/millrace/millracetest"
)

const (
	// patience is how long a test waits for something that must happen.
	patience = 45 * time.Second
	// quiet is how long a test watches for something that must not.
	quiet = 500 * time.Millisecond
)

type cluster struct {
	*millracetest.Broker
	t       testing.TB
	brokers []string
	fake    *kfake.Cluster // nil on a real cluster
	client  sarama.Client
	admin   sarama.ClusterAdmin
}

func newCluster(t testing.TB) *cluster {
	t.Helper()
	return clusterAt(t, os.Getenv("MILLRACE_TEST_BROKERS"))
}

// clusterAt starts kfake if brokers is empty.
func clusterAt(t testing.TB, brokers string) *cluster {
	t.Helper()
	c := &cluster{t: t}
	if brokers != "" {
		c.Broker = millracetest.Connect(t, strings.Split(brokers, ",")...)
	} else {
		c.Broker = millracetest.Start(t)
	}
	c.brokers, c.fake = c.Addrs(), c.Fake()

	c.connect(producerConfig())
	return c
}

// connect sets the client and the admin. It leaves no connection half made, whose goroutine or requests a test would take for its own.
func (c *cluster) connect(config *sarama.Config) {
	c.t.Helper()
	var err error
	c.client, err = sarama.NewClient(c.brokers, config)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { require.NoError(c.t, c.client.Close()) })
	c.admin, err = sarama.NewClusterAdminFromClient(c.client)
	require.NoError(c.t, err)
	conn.AwaitOpening(c.client)
}

func TestATestsOwnClientsAreConnectedBeforeItBegins(t *testing.T) {
	t.Parallel()
	fake := kfake.MustCluster(kfake.NumBrokers(1))
	t.Cleanup(fake.Close)
	var greeted atomic.Int32
	fake.ControlKey(kmsg.ApiVersions.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		time.Sleep(100 * time.Millisecond) // A caller that does not wait is then sure to be ahead.
		greeted.Add(1)
		return nil, nil, false
	})
	// Each client connects to the address that it is given, and then to the controller.
	millracetest.Connect(t, fake.ListenAddrs()...)
	require.EqualValues(t, 2, greeted.Load())
	clusterAt(t, fake.ListenAddrs()[0])
	require.EqualValues(t, 6, greeted.Load())
}

func producerConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Admin.Timeout = patience
	config.Metadata.Full = false
	config.Metadata.AllowAutoTopicCreation = false
	config.Producer.Return.Successes = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Retry.Max = 20
	config.Producer.Idempotent = true
	config.Net.MaxOpenRequests = 1
	return config
}

func uniqueName() string { return "millrace-test-" + watermill.NewShortUUID() }

// until waits for a condition that gives no event, such as a broker's state.
func until(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// topic is a topic of one test, with a group name to go with it.
type topic struct {
	*cluster
	name, group string
	partitions  int
	published   map[int32]int // how many records publish has written
}

// newTopic starts a cluster and creates a topic in it, with settings of the form name=value.
func newTopic(t testing.TB, partitions int, settings ...string) *topic {
	t.Helper()
	tp := newCluster(t).missingTopic()
	tp.create(partitions, settings...)
	return tp
}

// newFakeTopic is for faults that only kfake can be told to make.
func newFakeTopic(t testing.TB, partitions int) *topic {
	t.Helper()
	tp := clusterAt(t, "").missingTopic()
	tp.create(partitions)
	return tp
}

func (c *cluster) missingTopic() *topic {
	name := uniqueName()
	c.deleteLater(name)
	c.deleteGroupLater(name)
	return &topic{cluster: c, name: name, group: name, published: map[int32]int{}}
}

// deleteGroupLater keeps a shared cluster's groups few, since a List asks about each of them.
func (c *cluster) deleteGroupLater(group string) {
	if c.fake == nil {
		c.t.Cleanup(func() { _ = c.admin.DeleteConsumerGroup(group) }) // The group may never have existed, or still have a static member.
	}
}

func (c *cluster) deleteLater(topic string) {
	c.t.Cleanup(func() {
		if err := c.admin.DeleteTopic(topic); !errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
			require.NoError(c.t, err)
		}
	})
}

func (tp *topic) create(partitions int, settings ...string) {
	tp.t.Helper()
	named := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		named[name] = value
	}
	tp.CreateTopic(tp.name, partitions, named)
	tp.partitions = partitions
}

func (tp *topic) grow(partitions int) {
	tp.t.Helper()
	require.NoError(tp.t, tp.admin.CreatePartitions(tp.name, int32(partitions), nil, false))
	tp.awaitLeaders(partitions)
}

func (tp *topic) awaitLeaders(partitions int) {
	tp.t.Helper()
	tp.partitions = partitions
	for partition := range int32(partitions) {
		until(tp.t, "every partition has a leader", func() bool {
			_, err := tp.client.GetOffset(tp.name, partition, sarama.OffsetNewest)
			return err == nil
		})
	}
}

// publish writes n records of 100 bytes to each given partition, or to all.
// A record's UUID is its id: the partition, and its number there.
func (tp *topic) publish(n int, partitions ...int32) {
	tp.t.Helper()
	tp.publishSized(n, 100, partitions...)
}

func (tp *topic) publishSized(n, size int, partitions ...int32) {
	tp.t.Helper()
	if len(partitions) == 0 {
		for partition := range int32(tp.partitions) {
			partitions = append(partitions, partition)
		}
	}
	var records []*sarama.ProducerMessage
	value := make([]byte, size)
	for range n {
		for _, partition := range partitions {
			records = append(records, tp.nextRecord(partition, value))
		}
	}
	tp.send(records...)
}

func (tp *topic) nextRecord(partition int32, value []byte) *sarama.ProducerMessage {
	uuid := id{partition, tp.published[partition]}.String()
	tp.published[partition]++
	return &sarama.ProducerMessage{
		Topic:     tp.name,
		Partition: partition,
		Value:     sarama.ByteEncoder(value),
		Headers:   []sarama.RecordHeader{{Key: []byte(millrace.UUIDHeaderKey), Value: []byte(uuid)}},
	}
}

func (tp *topic) send(records ...*sarama.ProducerMessage) {
	tp.t.Helper()
	config := producerConfig()
	config.Producer.MaxMessageBytes = 1_020_000 // below the brokers' default limit
	producer, err := sarama.NewSyncProducer(tp.brokers, config)
	require.NoError(tp.t, err)
	defer func() { require.NoError(tp.t, producer.Close()) }()
	require.NoError(tp.t, producer.SendMessages(records))
}

// transaction begins a transaction. The caller ends it.
func (tp *topic) transaction(records ...*sarama.ProducerMessage) sarama.SyncProducer {
	tp.t.Helper()
	config := producerConfig()
	config.Producer.Transaction.ID = uniqueName()
	producer, err := sarama.NewSyncProducer(tp.brokers, config)
	require.NoError(tp.t, err)
	tp.t.Cleanup(func() { require.NoError(tp.t, producer.Close()) })
	require.NoError(tp.t, producer.BeginTxn())
	require.NoError(tp.t, producer.SendMessages(records))
	return producer
}

func (tp *topic) total() (n int) {
	for _, count := range tp.published {
		n += count
	}
	return n
}
