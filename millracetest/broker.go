// Package millracetest runs an embedded Kafka broker on loopback, for tests of services that use Millrace.
//
// The broker is kfake. It has groups, transactions and compaction, but no
// replication, and creates a missing topic if a client asks it to.
package millracetest

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace/millrace/internal/conn"
)

const patience = 45 * time.Second

// Broker is a cluster under test. Its methods end the test if they fail, so call them from the test's goroutine.
// They wait up to 45 s for what must happen.
type Broker struct {
	t      testing.TB
	addrs  []string
	fake   *kfake.Cluster
	client *conn.Client
	admin  sarama.ClusterAdmin
}

// Start starts a broker with the topics, of one partition each, and stops it when the test ends.
func Start(t testing.TB, topics ...string) *Broker {
	t.Helper()
	fake, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.AllowAutoTopicCreation(), kfake.GroupMinSessionTimeout(time.Second))
	if err != nil {
		t.Fatalf("millracetest: cannot start the broker: %v", err)
	}
	t.Cleanup(fake.Close)
	b := Connect(t, fake.ListenAddrs()...)
	b.fake = fake
	for _, topic := range topics {
		b.CreateTopic(topic, 1, nil)
	}
	return b
}

// Connect gives the same methods on a cluster that is running, with no TLS or login. It deletes nothing there.
func Connect(t testing.TB, addrs ...string) *Broker {
	t.Helper()
	config := sarama.NewConfig()
	config.Admin.Timeout = patience
	config.Metadata.AllowAutoTopicCreation = false
	b, err := &Broker{t: t, addrs: slices.Clone(addrs)}, error(nil)
	b.client, err = conn.New(addrs, config)
	b.must("connect", err)
	t.Cleanup(b.client.Release)
	b.admin, err = sarama.NewClusterAdminFromClient(b.client)
	b.must("connect", err)
	conn.AwaitOpening(b.client) // A check for leaks would blame the test for a goroutine that starts later.
	return b
}

// Addrs is for the Brokers field of a config.
func (b *Broker) Addrs() []string { return slices.Clone(b.addrs) }

// Fake returns the embedded cluster, to make faults with, or nil after Connect.
// Its methods are kfake's, and may change with kfake's version.
func (b *Broker) Fake() *kfake.Cluster { return b.fake }

// CreateTopic returns once every partition has a leader. settings may be nil.
func (b *Broker) CreateTopic(topic string, partitions int, settings map[string]string) {
	b.t.Helper()
	const clusterDefault = -1
	detail := &sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: clusterDefault, ConfigEntries: map[string]*string{}}
	for name, value := range settings {
		detail.ConfigEntries[name] = &value
	}
	b.until("create topic "+topic, func() error {
		err := b.admin.CreateTopic(topic, detail, false)
		if b.fake != nil || !errors.Is(err, sarama.ErrTopicAlreadyExists) { // on a real cluster its namesake may be on the way out
			b.must("create topic "+topic, err)
		}
		return err
	})
	for partition := range int32(partitions) {
		b.until("find the leaders of topic "+topic, func() error {
			_, err := b.client.GetOffset(topic, partition, sarama.OffsetNewest)
			return err
		})
	}
}

func (b *Broker) must(what string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("millracetest: cannot %s: %v", what, err)
	}
}

// until repeats attempt until it returns nil.
func (b *Broker) until(what string, attempt func() error) {
	b.t.Helper()
	deadline := time.Now().Add(patience)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			b.must(what+" within "+patience.String(), err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
