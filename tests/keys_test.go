package tests

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

var byKey = setup{model: millrace.KeyConcurrent, membership: eager}

func TestKeysStayInOrderAndNoSuccessIsRepeatedThroughRebalancesAndRestarts(t *testing.T) {
	each(t, andDirect(anyOrder), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		var (
			l      ledger
			order  keyOrder
			healed atomic.Bool
			calls  atomic.Uint64
		)
		join := func() *member {
			m := tp.subscribe(tp.config(s))
			return m.handle(func(msg *message.Message) {
				m.handlers.Go(func() {
					finish, dice := order.watch(msg), rand.New(rand.NewPCG(1, calls.Add(1)))
					time.Sleep(time.Duration(dice.IntN(3)) * time.Millisecond)
					success := dice.IntN(10) > 0 && (keyOf(msg) != stuckKey || healed.Load())
					if finish(success); success {
						l.ack(msg)
					} else {
						msg.Nack()
					}
				})
			})
		}
		traffic := func() {
			before := l.count()
			tp.publishKeyed(50, func(n int) string { return map[bool]string{true: stuckKey, false: strconv.Itoa(n % 7)}[n%50 == 0] })
			l.await(tp, before+20)
		}

		m := join()
		for range 10 { // two rebalances and a restart
			traffic()
			guest := join()
			guest.awaitClaims(1)
			traffic()
			guest.stop()
			traffic()
			m.stop()
			m = join()
		}
		l.await(tp, tp.total()/50*49)
		require.Equal(t, []int64{0, 0, 0, 0}, tp.commits())
		healed.Store(true)
		tp.awaitCommits(1500, 1500, 1500, 1500)
		m.stop()
		l.requireEachOnce(tp)
		if s.model == millrace.KeyConcurrent {
			require.Empty(t, order.faults)
		}
	})
}

func TestMaxInFlightIsReachedOnOnePartitionAndNeverPassed(t *testing.T) {
	each(t, andDirect(anyOrder, millrace.Unordered), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishKeyed(200, strconv.Itoa)
		config := tp.config(s)
		config.NackResendSleep, config.DrainTimeout = time.Hour, -1
		m := tp.subscribe(config)
		msgs := m.takeExactly(64)
		msgs[10].Ack()
		msgs[20].Nack() // it holds no slot while it waits
		require.ElementsMatch(t, []string{"0/64", "0/65"}, uuids(m.takeExactly(2)))
	})
}

func TestNilAndEmptyKeysAreOneKey(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	var records []*sarama.ProducerMessage
	for _, key := range []sarama.Encoder{nil, sarama.ByteEncoder{}, sarama.StringEncoder("a"), nil, sarama.StringEncoder("a"), sarama.StringEncoder("b")} {
		records = append(records, tp.nextRecord(0, nil))
		records[len(records)-1].Key = key
	}
	tp.send(append(records, tp.nextRecord(1, nil))...)
	m := tp.subscribe(tp.config(byKey))
	for _, want := range [][]string{{"0/0", "0/2", "0/5", "1/0"}, {"0/1", "0/4"}, {"0/3"}} {
		msgs := m.takeExactly(len(want))
		require.ElementsMatch(t, want, uuids(msgs))
		ackAll(msgs...)
	}
	tp.awaitCommits(6, 1)
}

func TestSlowPartitionCannotGatherTheSlots(t *testing.T) {
	each(t, anyOrder, []membership{groupless}, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publishKeyed(500, strconv.Itoa)
		config := tp.config(s)
		config.MaxInFlight, config.DrainTimeout = 8, -1
		var fast ledger
		var slow atomic.Int32
		m := tp.subscribe(config)
		m.awaitRecordsOf(2)
		m.handle(func(msg *message.Message) {
			switch i := idOf(msg); {
			case i.partition == 1:
				fast.ack(msg)
			case fast.count() < 10:
				time.Sleep(10 * time.Millisecond)
				msg.Ack()
			case fast.count() < 400:
				slow.Add(1) // never answered
			}
		})
		fast.await(tp, 400)
		require.LessOrEqual(t, slow.Load(), int32(5))
	})
}

func TestEverySlotAndByteIsFreedByARevocation(t *testing.T) {
	each(t, andDirect(anyOrder), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publishKeyed(100, strconv.Itoa)
		config := tp.config(s)
		config.MaxInFlight, config.MaxBufferedBytes, config.DrainTimeout = 16, 16_000, -1
		var (
			mu   sync.Mutex
			held []*message.Message
			l    ledger
			open atomic.Bool
		)
		tp.subscribe(config).handle(func(msg *message.Message) {
			mu.Lock()
			defer mu.Unlock()
			if held = append(held, msg); open.Load() {
				l.ack(msg)
			}
		})
		live := func() []*message.Message {
			mu.Lock()
			defer mu.Unlock()
			held = slices.DeleteFunc(held, func(msg *message.Message) bool { return msg.Context().Err() != nil })
			return slices.Clone(held)
		}
		for range 10 { // each revokes and reassigns twice
			until(t, "every slot is taken", func() bool { return len(live()) == 16 })
			guest := tp.subscribe(config)
			guest.awaitClaims(1)
			guest.stop()
			tp.awaitMembers(1)
		}
		until(t, "every slot is taken", func() bool { return len(live()) == 16 })
		open.Store(true)
		for _, msg := range live() {
			msg.Nack()
		}
		l.requireEachOnce(tp)
	})
}

func TestOldDeliveryNeitherHidesNorCompletesTheNewOne(t *testing.T) {
	each(t, andDirect(anyOrder, millrace.Unordered), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishKeyed(1, strconv.Itoa)
		m := tp.subscribe(tp.config(s))
		old := m.next()
		for memberID := range tp.awaitMembers(1) {
			tp.expel(memberID)
		}
		again := m.next()
		require.Error(t, old.Context().Err())
		old.Ack()
		m.expectNothing()
		require.NoError(t, again.Context().Err())
		require.Equal(t, []int64{0}, tp.commits())
		again.Ack()
		tp.awaitCommits(1)
	})
}

func TestCommitNeverPassesTheEndWhateverTheOrderOfAcks(t *testing.T) {
	each(t, anyOrder, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishKeyed(10, strconv.Itoa)
		config, left := tp.config(s), []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
		config.NackResendSleep = time.Hour
		for _, n := range []int{9, 3, 0, 8, 5, 1, 2, 7, 4, 6} {
			m := tp.subscribe(config)
			var got []int
			for _, msg := range m.take(len(left)) {
				if got = append(got, idOf(msg).n); idOf(msg).n == n {
					msg.Ack()
				}
				msg.Nack()
			}
			m.stop()
			require.ElementsMatch(t, left, got)
			left = slices.DeleteFunc(left, func(other int) bool { return other == n })
			require.Equal(t, []int64{int64(append(left, 10)[0])}, tp.commits())
		}
	})
}

func TestStuckKeyStopsItsPartitionOnlyWhenTheBufferIsFull(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	// In partition 0 the stuck key's backlog is longer than any bitmap in the metadata.
	tp.partitions = 1
	tp.publishKeyed(30_100, stuckAt(func(n int) bool { return n < 30_000 }))
	tp.partitions = 2
	config := tp.config(byKey)
	config.MaxBufferedBytes, config.NackResendSleep = 28<<20, time.Hour
	var l ledger
	m := tp.subscribe(config).handle(l.ackUnlessStuck)
	l.await(tp, 100)
	require.Empty(t, m.logs.matching("Intake pauses"))

	tp.partitions = 1
	tp.publishKeyed(10_000, func(int) string { return stuckKey })
	require.Regexp(t, "full:the partition's share of MaxBufferedBytes kafka_partition:0 kafka_partition_offset:0", m.logs.await("Intake pauses"))
	tp.publishSized(200, 100_000, 1) // more than the other's share
	l.await(tp, 300)
}

func TestReplayWaitsForItsKeyAndGoesAheadOfItsBacklog(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(4, func(n int) string { return string("aaab"[n]) })
	q := tp.queue()
	m := q.replaysOnly(tp.config(byKey))
	for _, msg := range m.takeExactly(2) {
		require.NoError(t, q.fail(msg, dlq.Permanent(errDeclined)))
		msg.Ack()
	}
	live := m.next()
	q.process(everything, dlq.ProcessOptions{})
	other := m.takeExactly(1)[0]
	require.Equal(t, []string{"0/1", "0/3"}, []string{live.UUID, other.UUID})
	ackAll(other, live)
	for _, want := range []string{"0/0", "0/2"} {
		msg := m.takeExactly(1)[0]
		require.Equal(t, want, msg.UUID)
		msg.Ack()
	}
}

func TestJobWaitsForTheAckThatLeavesAGap(t *testing.T) {
	each(t, andDirect(anyOrder), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publishKeyed(100, strconv.Itoa)
		var l ledger
		slow := make(chan *message.Message, 1)
		m := tp.subscribe(tp.job(s)).handle(func(msg *message.Message) {
			if msg.UUID == "1/3" {
				slow <- msg
			} else {
				l.ack(msg)
			}
		})
		tp.publishKeyed(5, strconv.Itoa)
		l.await(tp, 199)
		time.Sleep(2 * quiet)
		assert.False(t, m.ReachedEnd())
		l.ack(<-slow)
		until(t, "the job has ended", m.ReachedEnd)
		require.Equal(t, 200, l.count())
	})
}

func TestSlowMessageDoesNotStarveItsPartitionOfSlots(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 8)
	tp.publishKeyed(300, strconv.Itoa)
	config := tp.config(byKey)
	config.MaxInFlight, config.DrainTimeout = 4, -1
	m := tp.subscribe(config)
	m.awaitRecordsOf(8)
	msg := m.next()
	for ; msg.UUID != "0/0"; msg = m.next() {
		msg.Ack()
	}

	// Nothing is acked until every slot's message is in hand, so no goroutine that waits for a core can be overtaken.
	inHand, seen := m.take(3), map[int32]int{}
	for seen[0] < 20 {
		seen[idOf(inHand[0]).partition]++
		inHand[0].Ack()
		inHand = append(inHand[1:], m.next())
	}
	require.Less(t, seen[1], 100, "partition 0 got its turn only when the others were done")
}

func TestLargeRecordPassesASmallStuckOne(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeyed(1, func(int) string { return stuckKey })
	tp.publishSized(3, 600_000)
	tp.publish(5)
	config := tp.config(byKey)
	config.MaxBufferedBytes, config.NackResendSleep = 512<<10, time.Hour
	var l ledger
	tp.subscribe(config).handle(l.ackUnlessStuck)
	l.await(tp, 8)
	require.Equal(t, []int64{0}, tp.commits())
}

func TestLiveRecordOvertakesNoReplayOfItsKey(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	q := tp.queue()
	q.letters.create(1)
	var letters []*sarama.ProducerMessage
	for i := range 301 {
		letters = append(letters, q.letter(0, 1000+i, nil))
		letters[i].Key = sarama.StringEncoder(map[bool]string{true: "a", false: "b"}[i < 300])
	}
	q.letters.send(letters...)
	q.process(everything, dlq.ProcessOptions{})
	tp.publishKeyed(1, func(int) string { return "b" })

	m := q.replaysOnly(tp.config(byKey))
	m.takeExactly(1)[0].Ack()
	h := declining()
	m.handle(func(msg *message.Message) {
		assert.NoError(t, h.handle(msg))
		msg.Ack()
	})
	order := h.await(tp, 301)
	require.Less(t, slices.Index(order, "0/1300"), slices.Index(order, "0/0"))
}
