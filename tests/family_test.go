package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// family makes topics that share a cluster and a group. The name of each topic begins with the group's.
type family struct {
	*cluster
	group string
}

func newFamily(t testing.TB) *family {
	f := &family{newCluster(t), uniqueName()}
	f.deleteGroupLater(f.group)
	return f
}

// missing names a topic of the family, and does not create it.
func (f *family) missing(suffix string) *topic {
	name := f.group + "." + suffix
	f.deleteLater(name)
	return &topic{cluster: f.cluster, name: name, group: f.group, published: map[int32]int{}}
}

func (f *family) add(suffix string, partitions int) *topic {
	f.t.Helper()
	tp := f.missing(suffix)
	tp.create(partitions)
	return tp
}

// pair creates two topics. The name of the first sorts before that of the second.
func (f *family) pair(partitions int) (orders, refunds *topic) {
	f.t.Helper()
	return f.add("orders", partitions), f.add("refunds", partitions)
}

// pattern matches every topic of the family.
func (f *family) pattern() string { return "^" + f.group + `\.` }

func topicNames(topics ...*topic) (names []string) {
	for _, tp := range topics {
		names = append(names, tp.name)
	}
	return names
}

func listOf(topics ...*topic) string { return strings.Join(topicNames(topics...), ",") }

func publishToEach(n int, topics ...*topic) {
	for _, tp := range topics {
		tp.publish(n)
	}
}

// config makes a Subscriber notice new topics and partitions soon.
func (f *family) config(s setup) millrace.SubscriberConfig {
	config := s.config(f.brokers, f.group)
	config.OverwriteSaramaConfig.Metadata.RefreshFrequency = quiet
	return config
}

// start returns a Subscriber that has no subscription yet.
func (f *family) start(config millrace.SubscriberConfig) *member {
	f.t.Helper()
	m := &member{t: f.t}
	m.Subscriber, m.logs = newSubscriber(f.t, config)
	return m
}

// description returns the group as its coordinator sees it, or an empty description after an error.
func (f *family) description() *sarama.GroupDescription {
	groups, err := f.admin.DescribeConsumerGroups([]string{f.group})
	if err != nil || len(groups) != 1 {
		return &sarama.GroupDescription{}
	}
	return groups[0]
}

// generation waits until the group is stable, and returns how many rebalances it has had. No request
// asks for that number, but the coordinator accepts a member's heartbeat only with the right one.
func (f *family) generation() (generation int32) {
	f.t.Helper()
	until(f.t, "the group's generation is known", func() bool {
		group := f.description()
		coordinator, err := f.client.Coordinator(f.group)
		if err != nil || group.State != "Stable" {
			return false
		}
		for memberID := range group.Members {
			for generation = 1; generation < 1000; generation++ {
				response, err := coordinator.Heartbeat(&sarama.HeartbeatRequest{GroupId: f.group, MemberId: memberID, GenerationId: generation})
				if err != nil || response.Err != sarama.ErrIllegalGeneration {
					return err == nil && response.Err == sarama.ErrNoError
				}
			}
		}
		return false
	})
	return generation
}

// settle waits until the group has n members, who own all of the topics, and has stopped rebalancing. It returns the generation.
func (f *family) settle(n int, topics ...*topic) (generation int32) {
	f.t.Helper()
	until(f.t, "the group has stopped rebalancing", func() bool {
		generation = f.generation()
		for _, tp := range topics {
			tp.awaitMembers(n)
		}
		time.Sleep(quiet)
		return f.generation() == generation
	})
	return generation
}

// subscription is one of several that a Subscriber may have.
type subscription struct {
	*member
	cancel context.CancelFunc
}

// read subscribes to a topic, a list or a pattern.
func (m *member) read(topics string) subscription {
	m.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	s := subscription{&member{Subscriber: m.Subscriber, t: m.t, logs: m.logs}, cancel}
	m.t.Cleanup(func() {
		s.stop()
		cancel()
	})
	var err error
	s.messages, err = m.Subscribe(ctx, topics)
	require.NoError(m.t, err)
	return s
}

// serve gives each topic a subscription of its own, as a Router does.
func (m *member) serve(handler func(*message.Message), topics ...*topic) (all []subscription) {
	m.t.Helper()
	for _, tp := range topics {
		s := m.read(tp.name)
		s.handle(handler)
		all = append(all, s)
	}
	return all
}

// end stops a subscription that has a handler, and leaves the Subscriber's other subscriptions running.
func (s subscription) end() {
	s.t.Helper()
	s.cancel()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.handlers.Wait()
	}()
	await(s.t, "the subscription's channel is closed", ended)
}

// keep takes n messages, and acks them when the test ends so that no drain waits for them.
func (m *member) keep(n int) []*message.Message {
	m.t.Helper()
	msgs := m.take(n)
	m.t.Cleanup(func() { ackAll(msgs...) })
	return msgs
}

// owned counts the topic's partitions that the Subscriber has claimed.
func (m *member) owned(tp *topic) int {
	return len(slices.DeleteFunc(m.Stats(), func(stats millrace.PartitionStats) bool { return stats.Topic != tp.name }))
}

func (m *member) awaitOwning(tp *topic, n int) {
	m.t.Helper()
	until(m.t, fmt.Sprintf("it owns %d partitions of %s", n, tp.name), func() bool { return m.owned(tp) == n })
}

// errorsAbout returns the lines of the log that are errors and hold text.
func (m *member) errorsAbout(text string) []string {
	return slices.DeleteFunc(m.logs.matching(" ERROR "), func(line string) bool { return !strings.Contains(line, text) })
}

func topicOf(msg *message.Message) string {
	record, _ := millrace.MessageRecordFromCtx(msg.Context())
	return record.Topic
}

// labels names each message by its topic's suffix and its UUID, such as "orders 0/1".
func labels(msgs ...*message.Message) (all []string) {
	for _, msg := range msgs {
		_, suffix, _ := strings.Cut(topicOf(msg), ".")
		all = append(all, suffix+" "+msg.UUID)
	}
	return all
}

// ledgers keeps a ledger for each topic.
type ledgers struct {
	mu      sync.Mutex
	byTopic map[string]*ledger
}

func (l *ledgers) of(topic string) *ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byTopic == nil {
		l.byTopic = map[string]*ledger{}
	}
	if l.byTopic[topic] == nil {
		l.byTopic[topic] = &ledger{}
	}
	return l.byTopic[topic]
}

func (l *ledgers) ack(msg *message.Message)  { l.of(topicOf(msg)).ack(msg) }
func (l *ledgers) work(msg *message.Message) { l.of(topicOf(msg)).work(msg) }

func (l *ledgers) requireEachOnceInOrder(topics ...*topic) {
	for _, tp := range topics {
		tp.t.Helper()
		l.of(tp.name).requireEachOnceInOrder(tp)
	}
}

// requireFlowing publishes to every partition of the topics, and waits until that and all before it is handled.
func (l *ledgers) requireFlowing(topics ...*topic) {
	topics[0].t.Helper()
	publishToEach(2, topics...)
	l.requireEachOnceInOrder(topics...)
}
