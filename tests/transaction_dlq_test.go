package tests

import (
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func holdingKeys(config *dlq.Config) { config.HoldKeys = true }

func TestParkedMessageHasOneEntryAndItsReplayHasItsOutputsOnce(t *testing.T) {
	eachLoss(t, fewTxnStyles, func(t *testing.T, p *pipeline, arrives bool) {
		bad := []id{{0, 0}, {1, 0}}
		p.withQueue().decline(bad...)
		p.dlq.letters.create(1)
		m, w := p.startTapped()
		loseEndTxn(m, w, arrives, func() { p.fill(10) })
		p.requireExact(bad)
		require.Len(t, p.dlq.letters.committedLetters(), len(bad))
		p.dlq.awaitEntries(len(bad))

		require.Equal(t, dlq.Result{Matched: 2, Failed: 2}, p.dlq.process(everything, waiting))
		p.requireExact(bad)

		p.decline()
		loseEndTxn(m, w, arrives, func() { p.dlq.process(everything, dlq.ProcessOptions{}) })
		p.dlq.awaitEntries(0)
		m.stop()
		p.requireExact(nil, bad...)
	})
}

// committedLetters leaves the topic as it is, unlike committedRecords, and does not wait for open transactions.
func (tp *topic) committedLetters() []string {
	tp.t.Helper()
	config := tp.config(setup{membership: groupless})
	config.OverwriteSaramaConfig.Consumer.IsolationLevel = sarama.ReadCommitted
	return tp.readSnapshot(config, 0)
}

func TestKeyIsHeldBeforeItsLetterIsCommittedAndReleasedInOrder(t *testing.T) {
	eachTxnStyle(t, []txnStyle{fewTxnStyles[0], fewTxnStyles[1], fewTxnStyles[4], {anyOrder[0], perBatch}}, func(t *testing.T, s txnStyle) {
		p := newPipeline(t, s, 1).withQueue(holdingKeys)
		p.settings.Transactions.Interval = time.Hour
		held := []id{{0, 1}, {0, 6}, {0, 11}, {0, 16}}
		p.decline(held[0])
		m, _ := p.startTapped()
		p.fill(20)
		until(t, "all is finished", func() bool {
			inputs, _ := p.ran()
			return inputs >= 17 && m.allStats(func(s millrace.PartitionStats) bool { return s.Buffered == 0 })
		})
		require.Empty(t, p.dlq.preview(dlq.Query{}))
		m.stop()
		p.requireExact(held)
		p.dlq.awaitEntries(len(held))

		p.decline()
		p.start()
		p.dlq.process(everything, dlq.ProcessOptions{})
		p.dlq.awaitEntries(0)
		p.requireExact(nil)
	})
}

func TestRecordThatCannotBeUnmarshalledIsParkedInTheTransaction(t *testing.T) {
	eachLoss(t, fewTxnStyles, func(t *testing.T, p *pipeline, arrives bool) {
		p.withQueue()
		p.settings.Unmarshaler = unmarshalerRejecting("0/0")
		m, w := p.startTapped()
		loseEndTxn(m, w, arrives, func() { p.publish(1, 0) })
		p.fill(3)
		p.requireExact([]id{{0, 0}})
		p.dlq.awaitEntries(1)
		require.Len(t, p.dlq.letters.committedLetters(), 1)
	})
}

func TestReplayWhoseOutcomeIsRefusedDoesNotHoldUpLiveRecords(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, keyedTxn, 1).withQueue()
	bad := id{0, 0}
	p.decline(bad)
	p.fill(1)
	first := p.start()
	p.dlq.awaitEntries(1)
	first.stop()
	p.dlq.process(everything, dlq.ProcessOptions{})
	p.decline()
	allow := p.dlq.state.refuseWrites()
	defer allow()
	p.fill(10)
	p.start()
	require.Contains(t, p.dlq.logs.await("replays wait"), "the ACL Write")
	p.requireExact([]id{bad})
}

func TestHandlerThatAcksByHandAndFailsIsParkedWithNoOutputs(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{plain, published}, 1).withQueue()
	bad := id{0, 1}
	p.decline(bad)
	p.fill(3)
	sub, _ := newSubscriber(t, p.settings)
	p.dlq.route(sub, func(msg *message.Message) error {
		defer msg.Ack()
		return p.publishing(msg.Context(), sub.TransactionalPublisher(), msg)
	})
	p.requireExact([]id{bad})
	p.dlq.awaitEntries(1)
}

func TestFailureOfAHandlerThatInheritsAContextDropsNoOutputs(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{plain, published}, 1).withQueue()
	p.fill(1)
	sub, _ := newSubscriber(t, p.settings)
	inMemory := gochannel.NewGoChannel(gochannel.Config{PreserveContext: true, BlockPublishUntilSubscriberAck: true, Persistent: true}, nil)
	runRouter(t, func(router *message.Router) {
		router.AddMiddleware(p.dlq.Middleware, failingOnceAfterSuccess("notice"))
		router.AddConsumerHandler("notify", "notices", inMemory, func(*message.Message) error { return nil })
	})
	p.dlq.route(sub, func(msg *message.Message) error {
		err := p.publishing(msg.Context(), sub.TransactionalPublisher(), msg)
		return errors.Join(err, inMemory.Publish("notices", message.NewMessageWithContext(msg.Context(), "notice", nil)))
	})
	p.requireExact(nil)
}

func TestMessageThatOutlastsTheDrainIsNotParkedForAnAckByHand(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{directStyles[0].setup, published}, 1).withQueue()
	p.settings.DrainTimeout = -1
	p.fill(1)
	running := make(chan struct{}, 1)
	m := p.consume(p.settings, func(msg *message.Message) error {
		defer msg.Ack()
		running <- struct{}{}
		<-msg.Context().Done()
		return msg.Context().Err()
	}, p.dlq.Middleware)
	await(t, "the handler runs", running)
	m.stop()
	require.Zero(t, p.dlq.Totals().Parked)
}

// unmarshalerRejecting fails the message with this UUID.
type unmarshalerRejecting string

func (u unmarshalerRejecting) Unmarshal(record *sarama.ConsumerMessage) (*message.Message, error) {
	msg, err := millrace.DefaultMarshaler{}.Unmarshal(record)
	if err == nil && msg.UUID == string(u) {
		return nil, errDeclined
	}
	return msg, err
}

func TestKeyStaysHeldBehindAnotherProcessesOpenTransaction(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue(holdingKeys)
	q.letters.create(1)
	tp.publishKeys("b")
	first, h := q.serve(tp.config(plain), declining("0/1").handle), declining()
	tp.awaitCommits(1)
	open := q.letters.transaction(q.letter(0, 99, nil))
	tp.publishKeys("a")
	tp.awaitCommits(2)
	require.NoError(t, first.Close())

	tp.publishKeys("a")
	tp.queue(holdingKeys).serve(tp.config(plain), h.handle).logs.await("Claimed a partition")
	require.Never(t, func() bool { return h.callsOf("0/2") > 0 }, 2*quiet, quiet/10)
	require.NoError(t, open.AbortTxn())
	q.awaitEntries(2)
	require.Zero(t, h.callsOf("0/2"))
}

func TestQueueOnAnotherClusterCannotJoinATransaction(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{directStyles[0].setup, published}, 1)
	elsewhere := clusterAt(t, "")
	p.withQueue(func(config *dlq.Config) { config.Brokers = elsewhere.brokers })
	p.decline(id{0, 0})
	p.fill(1)
	p.start().logs.await("must be on the Subscriber's own cluster")
	p.awaitCommits(0)
}
