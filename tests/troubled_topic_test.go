package tests

import (
	"encoding/binary"
	"hash/crc32"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// refuseReads lets the topic be described, but neither fetched from nor committed to, until allow is called.
func (tp *topic) refuseReads() (allow func()) {
	if tp.fake == nil {
		return tp.denyByACL(sarama.AclResourceTopic, sarama.AclOperationRead)
	}
	return tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch, kmsg.OffsetCommit}, Topic: tp.name, Err: kerr.TopicAuthorizationFailed, Count: -1}).Remove
}

// topicTroubles each make a topic unusable until mend is called.
var topicTroubles = map[string]func(*topic) (mend func()){
	"missing": func(tp *topic) func() {
		tp.wipe(false)
		return func() { tp.create(1) }
	},
	"hidden": func(tp *topic) func() {
		allow := sync.OnceFunc(tp.deny(sarama.AclResourceTopic))
		tp.t.Cleanup(allow) // or the topic could not be deleted
		return allow
	},
	"unreadable": (*topic).refuseReads,
}

// impatient makes each message wait for the commit of the one before it. If each of a hundred
// messages also waited for one pause after a fault, they would take longer than a test waits.
func (f *family) impatient(s setup) millrace.SubscriberConfig {
	config := f.config(s)
	config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Enable = false
	config.OverwriteSaramaConfig.Consumer.Retry.Backoff, config.ReconnectRetrySleep = time.Second, time.Second
	config.DrainTimeout = quiet
	return config
}

func TestTopicThatIsUnusableFromTheStartDelaysNoOtherAndIsReadOnceMended(t *testing.T) {
	for name, trouble := range topicTroubles {
		t.Run(name, func(t *testing.T) {
			each(t, models[1:2], anyMembership, func(t *testing.T, s setup) {
				f := newFamily(t)
				troubled, healthy := f.pair(1)
				mend := trouble(troubled)
				var l ledgers
				m := f.start(f.impatient(s))
				m.serve(l.ack, troubled, healthy)
				until(t, "the trouble is logged", func() bool { return len(m.errorsAbout(troubled.name)) > 0 })

				healthy.publish(100)
				l.requireEachOnceInOrder(healthy)
				m.awaitUnready(troubled.name)
				require.NotContains(t, m.Ready().Error(), healthy.name)

				mend()
				m.awaitReady()
				l.requireFlowing(troubled, healthy)
			})
		})
	}
}

// The troubled topic has an ack that cannot be committed.
func TestTopicThatBecomesUnusableDelaysNoOtherNorItsCommits(t *testing.T) {
	for name, trouble := range topicTroubles {
		t.Run(name, func(t *testing.T) {
			each(t, models[1:2], inGroup, func(t *testing.T, s setup) {
				f := newFamily(t)
				troubled, healthy := f.pair(1)
				var l ledgers
				m := f.start(f.impatient(s))
				m.serve(l.ack, healthy)
				troubled.publish(1)
				last := m.read(troubled.name).next()
				l.requireFlowing(healthy)
				healthy.awaitCommits(2)
				failures := m.Totals()[1].CommitFailures

				trouble(troubled)
				last.Ack()
				m.awaitUnready(troubled.name)
				healthy.publish(100)
				l.requireEachOnceInOrder(healthy)
				healthy.awaitCommits(int64(healthy.total()))
				require.Equal(t, failures, m.Totals()[1].CommitFailures, "of the healthy topic")
			})
		})
	}
}

func TestUnusableTopicDelaysNoOtherOfItsList(t *testing.T) {
	for name, trouble := range topicTroubles {
		t.Run(name, func(t *testing.T) {
			each(t, models[:1], withAndWithout, func(t *testing.T, s setup) {
				f := newFamily(t)
				troubled, healthy := f.pair(1)
				mend := trouble(troubled)
				var l ledgers
				m := f.start(f.impatient(s)).read(listOf(troubled, healthy)).handle(l.ack)
				healthy.publish(100)
				l.requireEachOnceInOrder(healthy)
				m.awaitUnready(troubled.name)

				mend()
				m.awaitReady()
				l.requireFlowing(troubled, healthy)
			})
		})
	}
}

func TestStuckHandlerDelaysNoOther(t *testing.T) {
	each(t, eachKind, withAndWithout, func(t *testing.T, s setup) {
		f := newFamily(t)
		stuck, healthy := f.pair(1)
		stuck.publishSized(300, 1000) // far more than its buffer holds
		config := f.impatient(s)
		config.MaxBufferedBytes = 20_000
		m := f.start(config)
		inFlight := m.read(stuck.name).keep(1)[0]

		var l ledgers
		m.serve(l.ack, healthy)
		healthy.publishSized(100, 1000)
		l.of(healthy.name).requireEachOnce(healthy)
		require.NoError(t, inFlight.Context().Err())
		m.awaitReady()
	})
}

func TestDeletedTopicCausesNoRebalanceAndPausesAnotherForUnderThreeSeconds(t *testing.T) {
	t.Parallel()
	for name, members := range map[string]int{"one member reads both": 1, "each has a member": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFamily(t)
			doomed, healthy := f.pair(2)
			config := f.config(plain)
			defaults := millrace.DefaultSaramaSubscriberConfig() // for the pauses that a service has
			config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Retry = defaults.Consumer.Group.Rebalance.Retry
			config.OverwriteSaramaConfig.Consumer.Retry, config.ReconnectRetrySleep = defaults.Consumer.Retry, 0
			var l ledgers
			m := f.start(config)
			m.serve(l.ack, healthy)
			l.requireFlowing(healthy)
			if members == 2 {
				m = f.start(config)
			}
			m.serve(l.ack, doomed)
			l.requireFlowing(doomed, healthy)
			generation := f.generation()

			doomed.wipe(false)
			probe := func() {
				healthy.publish(1)
				published := time.Now()
				l.requireEachOnceInOrder(healthy)
				require.Less(t, time.Since(published), 3*time.Second)
			}
			until(t, "the deletion is noticed", func() bool {
				probe()
				return m.Ready() != nil
			})
			for range 4 { // each is a refresh of the metadata
				time.Sleep(quiet)
				probe()
			}
			require.ErrorContains(t, m.Ready(), doomed.name)
			require.Equal(t, generation, f.generation())
		})
	}
}

// publishUndecodable writes a batch to the partition that claims to be compressed, and is not.
func (tp *topic) publishUndecodable(partition int32) {
	const crcAt, attributesAt = 17, 21
	tp.fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.DropControl()
		batch := request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records
		binary.BigEndian.PutUint16(batch[attributesAt:], uint16(sarama.CompressionGZIP))
		binary.BigEndian.PutUint32(batch[crcAt:], crc32.Checksum(batch[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
		return nil, nil, false
	})
	tp.publish(1, partition)
}

func TestBatchThatWillNotDecompressStopsOnlyItsPartition(t *testing.T) {
	t.Parallel()
	f := &family{clusterAt(t, ""), uniqueName()}
	orders, refunds := f.pair(2)
	for partition := range int32(2) {
		require.NoError(t, f.fake.MoveTopicPartition(orders.name, partition, 0))
		require.NoError(t, f.fake.MoveTopicPartition(refunds.name, partition, 0))
	}
	const pause, rounds = time.Hour, 10 // A partition that sat out the pause would never go on.
	config := f.config(plain)
	config.OverwriteSaramaConfig.Consumer.Retry.Backoff, config.ReconnectRetrySleep = pause, pause
	w := tap(&config)
	var l ledgers
	m := f.start(config)
	m.serve(l.ack, orders, refunds)
	l.requireFlowing(refunds)
	m.awaitOwning(orders, 2)

	release := w.hold(kmsg.Fetch) // so that one answer holds the bad batch and those around it
	defer release()
	sent := w.count(kmsg.Fetch)
	until(t, "a fetch is held", func() bool { return w.count(kmsg.Fetch) > sent })
	orders.publish(2, 0)
	orders.publishUndecodable(0)
	orders.publish(2, 0)
	release()
	until(t, "the batch is reported", func() bool { return len(m.errorsAbout(orders.name)) > 0 })
	for round := 1; round <= rounds; round++ {
		orders.publish(1, 1)
		refunds.publish(1)
		l.of(orders.name).await(orders, 2+round)
		l.requireEachOnceInOrder(refunds)
	}
	orders.awaitCommits(2, rounds)
	require.Equal(t, 2+rounds, l.of(orders.name).count())
}
