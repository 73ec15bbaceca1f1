package tests

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// requirePrompt fails if call, which uses only healthy topics, takes a second. The tests that use
// it are not parallel, so that they have the cores to themselves.
func requirePrompt(t *testing.T, what string, call func()) {
	t.Helper()
	began := time.Now()
	call()
	require.Less(t, time.Since(began), time.Second, what)
}

// patientPublisher has the default pause of 2 s between look-ups of a topic.
func (tp *topic) patientPublisher() *millrace.Publisher {
	pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) {
		c.OverwriteSaramaConfig.Metadata.Retry = millrace.DefaultSaramaSyncPublisherConfig().Metadata.Retry
	})
	return pub
}

// removeLeader makes the topic's first partition seem to have no leader, until restore is called.
func (tp *topic) removeLeader() (restore func()) {
	return tp.fake.Fault(
		kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: tp.name, Partitions: []int32{0}, Err: kerr.LeaderNotAvailable, Count: -1},
		kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: tp.name, Partitions: []int32{0}, Err: kerr.NotLeaderForPartition, Count: -1},
	).Remove
}

// watchLookUps returns a function that starts a call, and waits until that call has asked a broker about the topic.
// watchLookUps must come before any fault of the topic, which would hide the question.
func (tp *topic) watchLookUps() func(call func() error) (outcome <-chan error) {
	lookUps := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: tp.name, Observe: true, Count: -1})
	return func(call func() error) <-chan error {
		before, outcome := lookUps.Hits(), make(chan error, 1)
		go func() { outcome <- call() }()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(tp.t, lookUps.Wait(ctx, before+1))
		return outcome
	}
}

func TestTroubledTopicDelaysNoOtherCallOfItsPublisher(t *testing.T) {
	used := func(tp *topic, pub *millrace.Publisher) {
		tp.create(1)
		require.NoError(tp.t, pub.Publish(tp.name, numbered(1, 1, 1)...))
	}
	// Each trouble returns what ends it, or nil if the troubled call fails at once.
	for name, trouble := range map[string]func(*topic, *millrace.Publisher) (mend func()){
		"misspelt": func(tp *topic, _ *millrace.Publisher) func() { return func() { tp.create(1) } },
		"denied": func(tp *topic, _ *millrace.Publisher) func() {
			tp.create(1)
			tp.t.Cleanup(tp.deny(sarama.AclResourceTopic))
			return nil
		},
		"leaderless": func(tp *topic, _ *millrace.Publisher) func() {
			tp.create(1)
			return tp.removeLeader()
		},
		"leaderless after use": func(tp *topic, pub *millrace.Publisher) func() {
			used(tp, pub)
			return tp.removeLeader()
		},
		"unknown after use": func(tp *topic, pub *millrace.Publisher) func() {
			used(tp, pub)
			return tp.fake.Fault(kfake.Fault{Topic: tp.name, Err: kerr.UnknownTopicOrPartition, Count: -1}).Remove
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			troubled := clusterAt(t, "").missingTopic()
			pub := troubled.patientPublisher()
			healthy, batched := troubled.missingTopic(), troubled.missingTopic()
			healthy.create(1)
			batched.create(1)
			untilLookUp := troubled.watchLookUps()
			mend := trouble(troubled, pub)

			outcome := untilLookUp(func() error { return pub.Publish(troubled.name, numbered(10, 1, 1)...) })
			requirePrompt(t, "Publish", func() { require.NoError(t, pub.Publish(healthy.name, numbered(1, 1, 0)...)) })
			requirePrompt(t, "NewBatch", func() {
				_, err := pub.NewBatch(t.Context(), batched.name)
				require.NoError(t, err)
			})

			if mend == nil {
				require.ErrorIs(t, <-outcome, sarama.ErrTopicAuthorizationFailed)
				return
			}
			mend()
			require.NoError(t, <-outcome, "the troubled call waits for its topic")
		})
	}
}

func TestBatchForAMisspeltTopicDelaysNoOtherBatch(t *testing.T) {
	healthy := newFakeTopic(t, 1)
	misspelt, pub := healthy.missingTopic(), healthy.patientPublisher()
	untilLookUp := misspelt.watchLookUps()
	outcome := untilLookUp(func() error {
		_, err := pub.NewBatch(t.Context(), misspelt.name)
		return err
	})
	requirePrompt(t, "NewBatch", func() {
		_, err := pub.NewBatch(t.Context(), healthy.name)
		require.NoError(t, err)
	})
	misspelt.create(1)
	require.NoError(t, <-outcome)
}

func TestLeaderlessTopicDoesNotDelayAPublishersStart(t *testing.T) {
	tp := newFakeTopic(t, 1)
	defer tp.removeLeader()()
	requirePrompt(t, "NewPublisher", func() { tp.patientPublisher() })
}

func TestRepublishingToATroubledTopicDelaysNoOtherCallOfItsQueue(t *testing.T) {
	target := newFakeTopic(t, 1)
	target.queue().park("first")

	// The topic fails only after Process has checked that it exists, so the queue's writer meets the failure.
	lookUps := 0
	fault := target.fake.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Metadata}, Topic: target.name, Err: kerr.LeaderNotAvailable, Count: -1,
		When: func(kmsg.Request) bool { lookUps++; return lookUps > 2 },
	})
	q, outcome := target.queue(), make(chan error, 1)
	ctx := q.ctx()
	go func() {
		_, err := q.Process(ctx, everything, dlq.ProcessOptions{ToTopic: target.name})
		outcome <- err
	}()
	require.NoError(t, fault.Wait(ctx, 1))
	requirePrompt(t, "parking", func() { q.park("second") })
	requirePrompt(t, "Preview", func() { require.Len(t, q.preview(dlq.Query{}), 2) })
	fault.Remove()
	require.NoError(t, <-outcome)
}
