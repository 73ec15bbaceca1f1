package tests

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace/millrace"
)

// startTapped returns once the member has committed its starts, so that its next transaction has work in it.
func (p *pipeline) startTapped() (program, *wire) {
	p.t.Helper()
	settings := p.settings
	defer func() { p.settings = settings }()
	p.settings.OverwriteSaramaConfig = new(*settings.OverwriteSaramaConfig)
	w := tap(&p.settings)
	m := p.start()
	p.awaitAllCommitted()
	until(p.t, "the member knows that its starts are committed", func() bool {
		return m.allStats(func(s millrace.PartitionStats) bool { return s.Committed >= 0 }) && len(m.Stats()) == p.partitions
	})
	return m, w
}

// loseEndTxn makes the EndTxn of the next transaction with records vanish or, if it arrives, its answer.
// It calls cause, and returns when the member has given up waiting.
func loseEndTxn(m program, w *wire, arrives bool, cause func()) {
	m.t.Helper()
	unknown, produced, struck := m.transactions().Unknown, false, make(chan struct{})
	w.setUnanswered(func(key kmsg.Key, _ int) bool { // It runs under the wire's lock.
		produced = produced || key == kmsg.Produce
		if !produced || key != kmsg.EndTxn || isClosed(struck) {
			return false
		}
		if !arrives {
			w.muted = []kmsg.Key{kmsg.EndTxn}
		}
		close(struck)
		return true
	})
	cause()
	await(m.t, "EndTxn is sent", struck)
	w.mute()
	until(m.t, "the outcome is unknown", func() bool { return m.transactions().Unknown > unknown })
}

// eachLoss runs a test for an EndTxn that is lost, and for one whose answer is.
func eachLoss(t *testing.T, styles []txnStyle, test func(t *testing.T, p *pipeline, arrives bool)) {
	t.Helper()
	t.Parallel()
	for name, arrives := range map[string]bool{"request": false, "answer": true} {
		t.Run(name, func(t *testing.T) {
			eachTxnStyle(t, styles, func(t *testing.T, s txnStyle) {
				p := newPipeline(t, s, 2)
				p.settings.Transactions.Timeout = 3 * time.Second
				test(t, p, arrives)
			})
		})
	}
}

// A crashed coordinator may have committed a part of the transaction, so its successor must not be made to abort it.
func TestNewCoordinatorIsAskedToCommit(t *testing.T) {
	t.Parallel()
	t.Run("after a crash", func(t *testing.T) { testNewCoordinator(t, true) })
	t.Run("after a move", func(t *testing.T) { testNewCoordinator(t, false) })
}

func testNewCoordinator(t *testing.T, crashes bool) {
	t.Parallel()
	p := pipelineOn(newFakeTopic(t, 1), txnStyle{setup: plain, outlet: returned})
	var (
		mu     sync.Mutex
		epochs []int16 // holds those of the EndTxns, from the one at which the coordinator moves
	)
	p.fake.ControlKey(int16(kmsg.EndTxn), func(request kmsg.Request) (kmsg.Response, error, bool) {
		end := request.(*kmsg.EndTxnRequest)
		mu.Lock()
		defer mu.Unlock()
		if inputs, _ := p.ran(); inputs == 0 {
			return nil, nil, false
		}
		for len(epochs) == 0 && p.fake.CoordinatorFor(end.TransactionalID) == p.fake.CurrentNode() {
			p.fake.RehashCoordinators()
		}
		epochs = append(epochs, end.ProducerEpoch)
		if crashes && len(epochs) == 1 {
			p.fake.KeepControl()
			return nil, errWire, true
		}
		return nil, nil, false
	})
	m := p.start()
	until(t, "the start is committed", func() bool { return m.transactions().Committed > 0 })
	p.fill(1)
	p.awaitAllCommitted()
	p.fill(1)
	p.requireExact(nil)

	_, runs := p.ran()
	require.Equal(t, 2, runs, "the transaction was aborted")
	mu.Lock()
	defer mu.Unlock()
	require.Equal(t, epochs[0], epochs[1])
	if crashes {
		require.Greater(t, epochs[len(epochs)-1], epochs[0], "a later transaction must be out of the first EndTxn's reach")
	}
	require.Equal(t, crashes, m.transactions().Unknown > 0)
}

func TestUnknownOutcomeIsSettledByTheStableOffsets(t *testing.T) {
	eachLoss(t, fewTxnStyles, func(t *testing.T, p *pipeline, arrives bool) {
		m, w := p.startTapped()
		loseEndTxn(m, w, arrives, func() { p.fill(20) })
		p.fill(20)
		p.requireExact(nil)
		m.logs.await("Cannot tell whether the transaction is committed")
		m.stop()
		stats := m.transactions()
		require.EqualValues(t, stats.Committed+stats.Unknown, w.count(kmsg.EndTxn), "each transaction has one EndTxn")
	})
}

func TestTransactionThatFailsBeforeItsEndIsTriedAgainAndNoHandlerIs(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.AddPartitionsToTxn, kmsg.Produce} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			p := newPipeline(t, keyedTxn, 2)
			m, w := p.startTapped()
			w.setBroken(key, true)
			p.fill(20)
			until(t, "transactions are aborted", func() bool { return m.transactions().Aborted >= 2 })
			w.setBroken(key, false)
			p.requireExact(nil)
			inputs, runs := p.ran()
			require.Equal(t, inputs, runs)
		})
	}
}

func TestCommitsThatKeepFailingStopIntakeAndReadiness(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, keyedTxn, 1)
	m, w := p.startTapped()
	w.setBroken(kmsg.Produce, true)
	p.fill(5)
	until(t, "the member is not ready", func() bool { return m.Ready() != nil })
	require.ErrorIs(t, m.Ready(), errWire)
	p.fill(5)
	require.Never(t, func() bool { inputs, _ := p.ran(); return inputs > 5 }, quiet, quiet/10)
	w.setBroken(kmsg.Produce, false)
	p.requireExact(nil)
	until(t, "the member is ready", func() bool { return m.Ready() == nil })
}

func TestMemberThatIsReplacedCommitsNothingOfItsWork(t *testing.T) {
	eachTxnStyle(t, fewTxnStyles, func(t *testing.T, s txnStyle) {
		p := newPipeline(t, s, 2)
		zombie, w := p.startTapped()
		w.mute(kmsg.Heartbeat) // It hears nothing of its expulsion, so only the broker's fence can stop it.
		release := w.hold(kmsg.AddOffsetsToTxn)
		defer release()
		p.fill(20)
		zombie.awaitAcks(40)
		p.expel(slices.Collect(maps.Keys(p.awaitMembers(1)))[0])
		p.start()
		p.awaitAllCommitted()

		before := zombie.transactions()
		release()
		until(t, "the transaction has ended", func() bool {
			now := zombie.transactions()
			return now.Aborted > before.Aborted || now.Committed > before.Committed
		})
		w.mute()
		p.requireExact(nil)
	})
}

func TestStagedBytesHoldBackIntakeWhileACommitIsSlow(t *testing.T) {
	eachTxnStyle(t, fewTxnStyles, func(t *testing.T, s txnStyle) {
		const bound, padding, inFlight = 200_000, 5000, 8 * pipelineKeys
		p := newPipeline(t, s, 1)
		p.settings.Transactions.Interval, p.settings.Transactions.MaxStagedBytes = time.Hour, bound
		p.reshape = func(_ id, output *message.Message) { output.Metadata.Set("padding", strings.Repeat("x", padding)) }
		m, w := p.startTapped()
		release := w.hold(kmsg.EndTxn)
		defer release()
		p.fill(300)
		until(t, "the bound is reached", func() bool { return m.transactions().StagedBytes >= bound })
		require.Never(t, func() bool { inputs, _ := p.ran(); return inputs > bound/(outputsPerInput*padding)+inFlight }, quiet, quiet/10)
		release()
		m.awaitAcks(300)
		m.stop()
		p.requireExact(nil)
	})
}

func TestOutputThatCannotBeWrittenFailsOnlyItsMessage(t *testing.T) {
	t.Parallel()
	tooLarge := func(output *message.Message) { output.Payload = make([]byte, 20_000) }
	for name, c := range map[string]struct {
		setting string
		spoil   func(*message.Message)
		hidden  bool // The topic's settings do not warn of it.
		cause   string
	}{
		"too large":          {"max.message.bytes=10000", tooLarge, false, "the limit is 10000"},
		"no key":             {"cleanup.policy=compact", func(output *message.Message) { millrace.SetKey(output, nil) }, false, "compacted"},
		"above the bound":    {"max.message.bytes=5000000", func(output *message.Message) { output.Payload = make([]byte, 2<<20) }, false, "MaxStagedBytes"},
		"refused at the end": {"max.message.bytes=10000", tooLarge, true, "the broker has refused it"},
	} {
		t.Run(name, func(t *testing.T) {
			eachTxnStyle(t, fewTxnStyles[:3], func(t *testing.T, s txnStyle) {
				p := newPipeline(t, s, 2, c.setting).withQueue()
				p.settings.Transactions.MaxStagedBytes = 1 << 20
				bad := id{1, 7}
				p.reshape = func(input id, output *message.Message) {
					if input == bad {
						c.spoil(output)
					}
				}
				if c.hidden {
					p.out.hideSettings()
				}
				p.fill(60)
				m := p.start()
				p.requireExact([]id{bad})
				entry := p.dlq.awaitEntries(1)[0]
				require.Contains(t, entry.Error, c.cause)
				if c.cause != "MaxStagedBytes" {
					require.Contains(t, entry.Error, `message "1/7#0" to topic "`+p.out.name)
				}
				require.Equal(t, c.hidden, m.transactions().Aborted > 0)
			})
		})
	}
}

func TestRefusedOutputOfABatchIsTracedToItsMessage(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{models[2], perBatch}, 1, "max.message.bytes=10000").withQueue()
	p.out.hideSettings()
	bad := id{0, 5}
	p.reshape = func(input id, output *message.Message) {
		if input == bad {
			output.Payload = append(output.Payload, make([]byte, 20_000)...)
		}
	}
	p.fill(20)
	p.start()
	p.requireExact([]id{bad})
	require.Contains(t, p.dlq.awaitEntries(1)[0].Error, "the broker has refused it")
}

func TestManyRefusedOutputsAreFoundInOneTransaction(t *testing.T) {
	t.Parallel()
	const count = 150
	p := newPipeline(t, txnStyle{anyOrder[1], returned}, 1, "max.message.bytes=1000").withQueue()
	p.settings.Transactions.Interval = time.Hour
	p.out.hideSettings()
	p.reshape = func(_ id, output *message.Message) { output.Payload = make([]byte, 2000) }
	m := p.subscribe(p.settings)
	p.awaitCommits(0)
	p.fill(count + 1)
	for range count {
		msg := m.next()
		require.NoError(t, p.publishing(msg.Context(), m.TransactionalPublisher(), msg))
		msg.Ack()
	}
	last := m.next()
	m.awaitAcks(count)
	require.Error(t, millrace.Checkpoint(last.Context())) // A stop would give the search's hundreds of requests only a few seconds.
	require.Contains(t, m.logs.await("A part of the transaction is refused"), fmt.Sprintf("(%d in all)", count*outputsPerInput))
}

func TestRefusalOfAStopsTransactionIsLogged(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, txnStyle{anyOrder[1], returned}, 1, "max.message.bytes=1000")
	p.settings.Transactions.Interval = time.Hour
	p.out.hideSettings()
	p.reshape = func(_ id, output *message.Message) { output.Payload = make([]byte, 2000) }
	m, _ := p.startTapped()
	p.fill(1)
	m.awaitAcks(1)
	m.stop()
	m.requireLines(1, "ERROR", "A part of the transaction is refused")
}

func TestTransactionsShrinkToWhatASlowLinkTakesInTime(t *testing.T) {
	t.Parallel()
	const padding = 20_000
	p := pipelineOn(newFakeTopic(t, 1), keyedTxn)
	p.settings.Transactions.Timeout, p.settings.Transactions.Interval = time.Second, time.Hour
	p.settings.OverwriteSaramaConfig.Producer.MaxMessageBytes = padding // Each output then takes a request.
	p.reshape = func(_ id, output *message.Message) { output.Metadata.Set("padding", strings.Repeat("x", padding)) }
	p.fake.ControlKey(int16(kmsg.Produce), func(r kmsg.Request) (kmsg.Response, error, bool) {
		p.fake.KeepControl()
		if r.(*kmsg.ProduceRequest).TransactionID != nil {
			p.fake.SleepControl(func() { time.Sleep(10 * time.Millisecond) })
		}
		return nil, nil, false
	})
	m, _ := p.startTapped()
	p.fill(120)
	m.logs.await("not written within TransactionConfig.Timeout")
	until(t, "most is committed", func() bool { return p.commits()[0] > 60 })
	until(t, "all is acked", func() bool { return m.allStats(func(s millrace.PartitionStats) bool { return s.Buffered == 0 }) })
	m.stop()
	p.requireExact(nil)
}

func TestOutputsWaitForATopicThatIsDeniedOrDeleted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(out *topic) (mend func())
		cause string
	}{
		"denied": {(*topic).refuseWrites, "the ACL Write on the topic"},
		"deleted": {func(out *topic) func() {
			out.wipe(false)
			return func() { out.create(2) }
		}, sarama.ErrUnknownTopicOrPartition.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPipeline(t, txnStyle{directStyles[0].setup, published}, 1)
			p.fill(1)
			m := p.start()
			p.awaitAllCommitted()
			mend := c.spoil(p.out)
			p.fill(3)
			until(t, "the handler fails", func() bool { return len(m.logs.matching("The handler failed")) > 0 })
			require.Contains(t, m.logs.await("The handler failed"), c.cause)
			require.Equal(t, []int64{1}, p.commits())
			m.stop()
			mend()
			p.start()
			p.awaitAllCommitted()
			require.GreaterOrEqual(t, len(p.out.committedRecords()), 3*outputsPerInput)
		})
	}
}

func TestDeniedTransactionsNameTheACLAndDeliverNothing(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, keyedTxn, 1)
	p.fill(1)
	if p.fake != nil {
		p.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
	} else {
		acl := sarama.Acl{Principal: "User:*", Host: "*", Operation: sarama.AclOperationAll, PermissionType: sarama.AclPermissionDeny}
		resource := sarama.Resource{ResourceType: sarama.AclResourceTransactionalID, ResourceName: p.group, ResourcePatternType: sarama.AclPatternPrefixed}
		require.NoError(t, p.admin.CreateACLs([]*sarama.ResourceAcls{{Resource: resource, Acls: []*sarama.Acl{&acl}}}))
		until(t, "the ACL holds", func() bool { return p.client.RefreshTransactionCoordinator(p.group+"-any") != nil })
	}
	sub, _ := newSubscriber(t, p.settings)
	_, err := sub.Subscribe(t.Context(), p.name)
	require.ErrorIs(t, err, sarama.ErrTransactionalIDAuthorizationFailed)
	require.ErrorContains(t, err, `the ACL Write on the TransactionalId "`+p.group+"-")
}

func TestBrokerThatCannotFenceIsRefused(t *testing.T) {
	t.Parallel()
	old, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "payments"), kfake.MaxVersions(kversion.V2_4_0()))
	require.NoError(t, err)
	defer old.Close()
	config := plain.config(old.ListenAddrs(), "ledger")
	config.Transactions = &millrace.TransactionConfig{}
	sub, _ := newSubscriber(t, config)
	_, err = sub.Subscribe(t.Context(), "payments")
	require.ErrorContains(t, err, "Kafka 2.5")
}

// limitMetadata makes kfake refuse a transaction's commit whose metadata is longer.
func (p *pipeline) limitMetadata(limit int) {
	p.fake.ControlKey(int16(kmsg.TxnOffsetCommit), func(r kmsg.Request) (kmsg.Response, error, bool) {
		p.fake.KeepControl()
		request := r.(*kmsg.TxnOffsetCommitRequest)
		response := request.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
		response.Topics = []kmsg.TxnOffsetCommitResponseTopic{{
			Topic: p.name, Partitions: []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: kerr.OffsetMetadataTooLarge.Code}},
		}}
		return response, nil, len(*request.Topics[0].Partitions[0].Metadata) > limit
	})
}

func TestAcksStayExactIfTheBrokerTakesLittleMetadata(t *testing.T) {
	t.Parallel()
	p := pipelineOn(newFakeTopic(t, 1), txnStyle{anyOrder[1], returned})
	p.limitMetadata(200)
	var mended atomic.Bool
	p.onRun(func(input id, _ int) error {
		if input.n%2 == 0 && !mended.Load() {
			return errDeclined
		}
		return nil
	})
	p.settings.NackResendSleep = time.Second
	p.fill(2000)
	first := p.start()
	first.logs.await("refuses a commit's metadata")
	until(t, "the partition is read again", func() bool { return len(first.logs.matching("Claimed a partition")) > 1 })
	first.stop()
	mended.Store(true)
	p.start()
	p.requireExact(nil)
}

// A refusal lowers the member's limit to less than the broker's, and so perhaps to less than a commit that is already stored.
func TestAcksThatTheBrokerHasStoredStallNoTransaction(t *testing.T) {
	t.Parallel()
	p := pipelineOn(newFakeTopic(t, 1), txnStyle{anyOrder[1], returned})
	var mendedBelow atomic.Int64
	p.onRun(func(input id, _ int) error {
		if input.n%2 == 0 && int64(input.n) >= mendedBelow.Load() {
			return errDeclined
		}
		return nil
	})
	p.fill(1000)
	first := p.start()
	until(t, "the odd inputs have run", func() bool { return len(p.out.committedRecords()) == 500*outputsPerInput })
	first.stop()

	p.limitMetadata(len(p.metadata()) + 4)
	p.fill(100)
	second := p.start()
	until(t, "the partition is read again", func() bool { return len(second.logs.matching("Claimed a partition")) > 1 })
	mendedBelow.Store(1)
	p.awaitCommits(2)
	mendedBelow.Store(1100)
	p.requireExact(nil)
}
