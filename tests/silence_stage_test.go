package tests

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
)

// stage is a topic whose brokers are about to go silent for the clients that it makes.
type stage struct {
	*topic
	t     *testing.T
	bound time.Duration // for every setting that bounds a whole call
	used  bool          // its clients have been used while the brokers answered
	wires []*wire
}

func newStage(t *testing.T, bound time.Duration, used bool) *stage {
	return &stage{topic: newFakeTopic(t, 1), t: t, bound: bound, used: used}
}

// slow makes config wait an hour for each answer, so that only the bound can end a call.
func (s *stage) slow(config *sarama.Config) *sarama.Config {
	config.Net.ReadTimeout, config.Net.WriteTimeout, config.Net.DialTimeout = time.Hour, time.Hour, time.Hour
	config.Metadata.Timeout = s.bound
	s.wires = append(s.wires, tapSarama(config))
	return config
}

func (s *stage) silence() {
	for _, w := range s.wires {
		w.setSilent()
		s.t.Cleanup(func() { w.setDown(true) }) // so that the other cleanups need not wait
	}
}

func (s *stage) slowPublisher() *millrace.Publisher {
	pub, _ := s.publisherWith(func(c *millrace.PublisherConfig) { s.slow(c.OverwriteSaramaConfig); c.PublishTimeout = s.bound })
	if s.used {
		require.NoError(s.t, pub.Publish(s.name, numbered(1, 1, 1)...))
		require.NoError(s.t, second(pub.NewBatch(s.t.Context(), s.name)))
	}
	return pub
}

func (s *stage) slowConfig(model millrace.ConsumerModel) millrace.SubscriberConfig {
	config := s.config(setup{model: model, membership: eager})
	s.slow(config.OverwriteSaramaConfig)
	config.DrainTimeout, config.InitializeTopicDetails = time.Second, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1}
	return config
}

// slowMember has a message in flight.
func (s *stage) slowMember() (*member, *message.Message) {
	s.publish(1)
	m := s.subscribe(s.slowConfig(millrace.Default))
	return m, m.next()
}

// slowSnapshot has yielded a message, and has more to fetch.
func (s *stage) slowSnapshot() *millrace.Snapshot {
	for range 8 {
		s.publishSized(1, 200_000)
	}
	config := s.slowConfig(millrace.Default)
	config.MaxBufferedBytes = 100_000
	sub, _ := newSubscriber(s.t, config)
	snapshot, err := sub.Snapshot(s.t.Context(), s.name, millrace.SnapshotOptions{Timeout: s.bound})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, snapshot.Close()) })
	for _, err := range snapshot.Messages() {
		require.NoError(s.t, err)
		break
	}
	return snapshot
}

func (s *stage) slowQueue() *queue {
	q := s.queue(func(c *dlq.Config) { c.OverwriteSaramaConfig = s.slow(sarama.NewConfig()) })
	if s.used {
		q.park("entry")
		q.awaitEntries(1)
	}
	return q
}

// slowControl steers a stopped group that has a record left.
func (s *stage) slowControl() *steerer {
	s.publish(1)
	s.commit(0, 0, "")
	c := s.steerer(func(c *control.Config) { c.OverwriteSaramaConfig = s.slow(sarama.NewConfig()) })
	if s.used {
		require.NoError(s.t, second(c.Resume(s.t.Context(), c.whole(), control.ResumeOptions{})))
		c.status()
	}
	return c
}

func onPublisher(call func(*stage, *millrace.Publisher) error) blockingCall {
	return blockingCall{prepare: func(s *stage) (_, end func() error) {
		pub := s.slowPublisher()
		return func() error { return call(s, pub) }, pub.Close
	}}
}

func onSubscriber(call func(*stage, *millrace.Subscriber) error) blockingCall {
	return blockingCall{prepare: func(s *stage) (_, end func() error) {
		sub, _ := newSubscriber(s.t, s.slowConfig(millrace.Batch))
		if s.used {
			require.NoError(s.t, second(sub.PartitionOffset(s.name)))
		}
		return func() error { return call(s, sub) }, sub.Close
	}}
}

func onQueue(call func(context.Context, *queue) error) blockingCall {
	return blockingCall{prepare: func(s *stage) (_, end func() error) {
		q := s.slowQueue()
		return func() error { return call(s.t.Context(), q) }, q.Close
	}}
}

func onControl(call func(context.Context, *steerer) error) blockingCall {
	return blockingCall{prepare: func(s *stage) (_, end func() error) {
		c := s.slowControl()
		return func() error { return call(s.t.Context(), c) }, c.Close
	}}
}

// onCommandLine runs a command, which Ctrl-C ends. A dlq or group command's own bound is a minute, so it gets a --timeout.
func onCommandLine(args ...string) blockingCall {
	return blockingCall{prepare: func(s *stage) (call, end func() error) {
		args := slices.Concat(args, []string{"--brokers", silentBroker(s.t)})
		switch args[0] {
		case "dlq":
			args = append(args, "--topic", s.name, "--timeout", s.bound.String())
		case "group":
			args = append(args, "--timeout", s.bound.String())
		}
		ctx, interrupt := context.WithCancel(s.t.Context())
		call = func() error {
			if status, _, stderr := runCommand(ctx, args...); status != 0 {
				return errors.New(stderr)
			}
			return nil
		}
		return call, func() error { interrupt(); return nil }
	}}
}

func scrapeOf(collector prometheus.Collector) func() error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	return func() error { return second(registry.Gather()) }
}

func lastError[T any](sequence iter.Seq2[T, error]) (err error) {
	for _, err = range sequence {
		if err != nil {
			break
		}
	}
	return err
}
