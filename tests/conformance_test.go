package tests

import (
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	suite "github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// conformance builds what Watermill's suite asks for.
type conformance struct {
	*cluster
	setup setup

	mu     sync.Mutex
	topics map[string]bool
}

func newConformance(t *testing.T, s setup) *conformance {
	t.Helper()
	return &conformance{cluster: newCluster(t), setup: s, topics: map[string]bool{}}
}

func (c *conformance) features() suite.Features {
	return suite.Features{
		ConsumerGroups: c.setup.membership != groupless,
		Persistent:     true,
		// Also switches on TestNoAck, which wants no second message before the first is acked.
		// Batch exists to send one, so it runs the ordering case by itself. Unordered has no order to test.
		GuaranteedOrder: c.setup.model != millrace.Batch && c.setup.model != millrace.Unordered,
		// Without a group, every subscriber gets every message.
		GuaranteedOrderWithSingleSubscriber: c.setup.membership == groupless,
		NewSubscriberReceivesOldMessages:    c.setup.membership == groupless,
		ForceShort:                          os.Getenv("MILLRACE_TEST_FULL") == "",
	}
}

// pubSub gives each case a group of its own, so that parallel cases do not rebalance each other.
func (c *conformance) pubSub(t *testing.T) (message.Publisher, message.Subscriber) {
	t.Helper()
	return c.pubSubInGroup(t, "conformance-"+t.Name()[strings.LastIndex(t.Name(), "/")+1:])
}

func (c *conformance) pubSubInGroup(t *testing.T, group string) (message.Publisher, message.Subscriber) {
	t.Helper()
	// The suite expects order among messages with the same payload.
	marshaler := millrace.NewWithPartitioningMarshaler(func(_ string, msg *message.Message) (string, error) {
		return string(msg.Payload), nil
	})
	pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: c.brokers, Marshaler: marshaler}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pub.Close()) })

	config := c.setup.config(c.brokers, group)
	config.InitializeTopicDetails = &sarama.TopicDetail{NumPartitions: 4, ReplicationFactor: -1}
	config.WaitForTopicCreationTimeout = patience
	config.DrainTimeout = 100 * time.Millisecond // the suite leaves messages unanswered, and closes its subscribers in turn
	config.OverwriteSaramaConfig.Consumer.Group.Session.Timeout = 10 * time.Second
	sub, _ := newSubscriber(t, config)
	return pub, tidySubscriber{sub, c}
}

// tidySubscriber has the topics it creates deleted after the test.
type tidySubscriber struct {
	*millrace.Subscriber
	suite *conformance
}

func (s tidySubscriber) SubscribeInitialize(topic string) error {
	s.suite.mu.Lock()
	if !s.suite.topics[topic] {
		s.suite.topics[topic] = true
		s.suite.deleteLater(topic)
	}
	s.suite.mu.Unlock()
	return s.Subscriber.SubscribeInitialize(topic)
}

// The suite skips TestReconnect here; TestWatermillReconnect runs it.
func TestWatermillSuite(t *testing.T) {
	if os.Getenv("MILLRACE_TEST_BROKERS") == "" { // beside the other tests, a real broker is too slow for its time limits
		t.Parallel()
	}
	for _, s := range eachKind {
		for _, s.membership = range anyMembership {
			t.Run(s.String(), func(t *testing.T) {
				c := newConformance(t, s)
				suite.TestPubSub(t, c.features(), c.pubSub, c.pubSubInGroup)
				if s.model != millrace.Batch {
					return
				}
				testID := suite.NewTestID()
				t.Run("TestPublishSubscribeInOrder/"+testID.String(), func(t *testing.T) {
					t.Parallel()
					features := c.features()
					features.GuaranteedOrder = true
					suite.TestPublishSubscribeInOrder(t, suite.TestContext{TestID: testID, Features: features}, c.pubSub)
				})
			})
		}
	}
}
