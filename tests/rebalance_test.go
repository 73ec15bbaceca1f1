package tests

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestJoinsAndLeavesRepeatNothing(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 8)
		var l ledger
		var hurry atomic.Bool
		handler := func(msg *message.Message) {
			if hurry.Load() {
				l.ack(msg)
				return
			}
			l.record(msg)
			time.AfterFunc(100*time.Millisecond, func() { msg.Ack() })
		}
		tp.publish(1000)
		tp.subscribe(tp.workload(s)).handle(handler)

		for range 10 {
			var guestWork ledger
			guest := tp.subscribe(tp.workload(s)).handle(func(msg *message.Message) {
				guestWork.record(msg)
				handler(msg)
			})
			tp.publish(10)
			guestWork.await(tp, 2)
			guest.stop()
		}
		hurry.Store(true)
		l.requireEachOnceInOrder(tp)
	})
}

func TestMessageNackedForeverNeitherHoldsUpARebalanceNorIsCommitted(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(600) // more than sarama's channel holds
		config := tp.config(s)
		config.NackResendSleep = 20 * time.Second
		config.DrainTimeout = 20 * time.Second
		var nacked ledger
		handler := func(msg *message.Message) {
			if idOf(msg).n == 0 {
				nacked.record(msg)
				msg.Nack()
			}
			msg.Ack()
		}
		first := tp.subscribe(config).handle(handler)
		nacked.await(tp, 2)

		began := time.Now()
		second := tp.subscribe(config)
		msg := second.next()
		require.Less(t, time.Since(began), config.DrainTimeout/2)
		require.Zero(t, idOf(msg).n)

		msg.Nack()
		second.handle(handler).stop()
		first.stop()
		require.Equal(t, []int64{0, 0}, tp.commits())
	})
}

func TestHandlerThatOutlastsItsDrainIsCancelledAndItsAckChangesNothing(t *testing.T) {
	each(t, andDirect(oneByOne[1:]), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(1)
		config := tp.config(s)
		config.DrainTimeout = quiet
		first := tp.subscribe(config)
		held := first.take(2)

		second := tp.subscribe(config)
		again := second.next()
		late := held[slices.Index(uuids(held), again.UUID)]
		require.Error(t, late.Context().Err())
		late.Ack()
		second.expectNothing()
		require.Equal(t, []int64{0, 0}, tp.commits())
	})
}

func TestHandlerThatOutlastsItsMembershipIsCancelledAndItsAckChangesNothing(t *testing.T) {
	for name, draining := range map[string]bool{"live": false, "draining": true} {
		t.Run(name, func(t *testing.T) {
			each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				tp.publish(1)
				config := tp.config(s)
				config.DrainTimeout = patience + 5*time.Second
				config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = 2 * patience
				config.OverwriteSaramaConfig.Net.ReadTimeout = 2 * patience
				m := tp.subscribe(config)
				late := m.next()
				tp.awaitCommits(0)
				memberID := slices.Collect(maps.Keys(tp.awaitMembers(1)))[0]

				if draining {
					other := tp.subscribe(config)
					until(t, "the rebalance begins", func() bool { return len(tp.assignment()) != 1 })
					m.expectNothing()
					other.stop()
				}
				tp.expel(memberID)
				await(t, "the context ends", late.Context().Done())
				late.Ack()

				again := m.next()
				require.Equal(t, late.UUID, again.UUID)
				require.Equal(t, []int64{0}, tp.commits())
				again.Ack()
				tp.awaitCommits(1)
			})
		})
	}
}

func TestCooperativeRebalanceLeavesKeptPartitionsRunning(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(2)
	config := tp.config(setup{model: plain.model, membership: cooperative})
	config.DrainTimeout = -1
	first := tp.subscribe(config)
	held := first.take(2)

	second := tp.subscribe(config)
	moved := second.next()
	kept := held[1-slices.Index(uuids(held), moved.UUID)]
	require.NoError(t, kept.Context().Err())
	kept.Ack()
	require.Equal(t, id{idOf(kept).partition, 1}, idOf(first.next()))
}

func TestRebalanceDoesNotWaitForAHookThatIgnoresItsContext(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(1)
		entered, release := make(chan struct{}, 10), make(chan struct{})
		config := tp.config(s)
		config.DrainTimeout = quiet
		config.Unmarshaler = rejecting("0/0", "1/0")
		config.OnUnmarshalError = func(context.Context, *sarama.ConsumerMessage, error) error {
			entered <- struct{}{}
			<-release
			return errors.New("not now")
		}
		tp.subscribe(config)
		defer close(release)
		await(t, "the hook runs", entered)

		tp.subscribe(tp.config(s)).next().Ack()
	})
}

func TestAcksAreCommittedWithAutoCommitOff(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		config := tp.workload(s)
		config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Enable = false
		if config.BatchConsumerConfig != nil {
			config.BatchConsumerConfig.MaxBatchSize = 1
		}
		wire := tap(&config)
		first := tp.subscribe(config)

		// As with watermill-kafka, each ack is committed before the partition's next message.
		tp.publish(3, 0)
		first.next().Ack()
		msg := first.next()
		require.EqualValues(t, 1, tp.commits()[0])
		wire.setBroken(kmsg.OffsetCommit, true)
		msg.Ack()
		first.expectNothing()
		wire.setBroken(kmsg.OffsetCommit, false)
		first.next().Ack()

		// At a revoke and at Close.
		var l ledger
		for n := range 3 {
			l.record(message.NewMessage(id{0, n}.String(), nil))
		}
		tp.publish(300)
		first.handle(l.work)
		second := tp.subscribe(config).handle(l.work)
		tp.awaitMembers(2)
		first.stop()
		l.requireEachOnceInOrder(tp)
		second.stop()
		require.Equal(t, []int64{303, 300}, tp.commits())
	})
}
