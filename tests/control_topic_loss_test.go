package tests

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

func TestMissingControlTopicMeansNoOrdersAndMayStayMissing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	operator, m := tp.steerer(doNotCreateControlTopic), tp.subscribeWired(tp.wiredControl(doNotCreateControlTopic))
	tp.publish(1)
	m.next().Ack()
	require.NoError(t, m.Ready())
	require.Contains(t, m.logs.await("Cannot write to the control topic"), "DoNotCreateTopics")
	require.ErrorContains(t, second(operator.Pause(operator.ctx(), operator.whole(), control.PauseOptions{})), "DoNotCreateTopics")
	require.False(t, operator.records.exists())

	operator.records.create(2, "cleanup.policy=compact")
	operator.awaitReports(1)
	operator.requireApplied(1)(operator.Pause(operator.ctx(), operator.whole(), control.PauseOptions{}))
	require.Len(t, m.logs.matching("ERROR"), 1)
}

func TestRunningMemberKeepsItsOrdersWhenTheControlTopicIsDeleted(t *testing.T) {
	t.Parallel()
	eitherWay(t, "the member creates it", func(t *testing.T, creates bool) {
		tp := newTopic(t, 2)
		tp.steerer().records.create(2, "cleanup.policy=compact")
		operator, m := halfPaused(tp, func(c *control.Config) { c.DoNotCreateTopics = !creates })
		old := operator.records.id()
		require.NoError(t, tp.admin.DeleteTopic(operator.records.name))
		if creates {
			m.control.logs.await("has lost records")
			require.NotEqual(t, old, operator.records.id())
			status := operator.awaitReports(1)
			require.Empty(t, status.Pauses)
			require.NotNil(t, status.Partitions[0].Pause, "the member's report tells of it")
		} else {
			m.control.logs.await("is gone")
		}
		m.requireHalfPaused(tp)
		m.requireLifted(operator)
		require.Len(t, m.control.logs.matching("has lost records"), 1)
	})
}

// The new topic has as many orders as the old one had, and its operator's clock is behind.
func TestOrdersOfARecreatedControlTopicHoldWhateverTheirTimes(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator, m := halfPaused(tp)
	m.wire.setDown(true)
	operator.records.wipe(true, "cleanup.policy=compact")
	const longAgo = `{"format":1,"data":{"at":"2020-01-01T00:00:00Z"}}`
	operator.records.put("resume/"+tp.group+"/*/*", longAgo)
	operator.records.put("rate/"+tp.group+"/*/*", longAgo)
	m.wire.setDown(false)
	until(t, "the orders are lifted", func() bool {
		return slices.Equal(m.pausedBy(), []millrace.Pauses{{}, {}}) && m.Stats()[1].RateLimit == 0
	})
}

// kfake cannot lose records. So until the election, the leader serves a pause that its log does not have.
func TestRunningMemberKeepsAPauseThatATruncationHasLost(t *testing.T) {
	t.Parallel()
	eitherWay(t, "the log has its old length again", func(t *testing.T, regrown bool) {
		tp := newFakeTopic(t, 2)
		operator := tp.steerer()
		records := operator.records
		records.create(2, "cleanup.policy=compact")
		records.put("resume/"+tp.group+"/*/*", `{"format":1,"data":{"at":"2020-01-01T00:00:00Z"}}`)
		elect := records.serveLostOrder(1, "pause/"+tp.group+"/*/*", `{"format":1,"data":{"at":"2020-01-02T00:00:00Z"}}`)
		m := tp.subscribeWired(tp.wiredControl())
		until(t, "Stats has both partitions", func() bool { return len(m.Stats()) == 2 })
		require.Equal(t, []millrace.Pauses{byOperator, byOperator}, m.pausedBy())

		m.wire.setDown(true)
		elect()
		resume := func() { records.put("resume/"+tp.group+"/"+tp.name+"/1", `{"format":1,"data":{}}`) }
		if regrown {
			resume()
		}
		m.wire.setDown(false)
		m.control.logs.await("has lost records")
		if !regrown {
			tp.publish(1)
			m.expectNothing()
			resume()
		}
		m.handle(new(ledger).ack)
		until(t, "only the new resume counts", func() bool { return slices.Equal(m.pausedBy(), []millrace.Pauses{byOperator, {}}) })
	})
}

// serveLostOrder adds a record at the end of the first partition, as its readers see it, until elect is called.
func (tp *topic) serveLostOrder(end int64, key, value string) (elect func()) {
	var elected atomic.Bool
	tp.fake.ControlKey(int16(kmsg.ListOffsets), func(request kmsg.Request) (kmsg.Response, error, bool) {
		tp.fake.KeepControl()
		asked := request.(*kmsg.ListOffsetsRequest).Topics[0]
		if elected.Load() || asked.Topic != tp.name || asked.Partitions[0].Partition != 0 || asked.Partitions[0].Timestamp != sarama.OffsetNewest {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.ListOffsetsResponse)
		response.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: tp.name, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: end + 1}}}}
		return response, nil, true
	})
	tp.answerFetches(func(asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition) bool {
		answer.HighWatermark, answer.LastStableOffset = end+1, end+1
		if asked.FetchOffset == end {
			answer.RecordBatches = keyedBatchOf(end, key, value)
		}
		return !elected.Load() && asked.Partition == 0 && asked.FetchOffset >= end
	})
	return func() {
		require.NoError(tp.t, tp.fake.MoveTopicPartition(tp.name, 0, 1-tp.fake.LeaderFor(tp.name, 0)))
		elected.Store(true)
	}
}

func keyedBatchOf(offset int64, key, value string) []byte {
	record := kmsg.Record{Key: []byte(key), Value: []byte(value)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	encoded := (&kmsg.RecordBatch{FirstOffset: offset, Magic: 2, ProducerID: -1, NumRecords: 1, Records: record.AppendTo(nil)}).AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[8:], uint32(len(encoded)-12))
	binary.BigEndian.PutUint32(encoded[17:], crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli)))
	return encoded
}

func TestOrdersOutlastAMoveOfTheControlTopicsLeader(t *testing.T) {
	t.Parallel()
	tp := newFakeTopic(t, 2)
	operator, m := halfPaused(tp)
	for partition := range int32(2) {
		require.NoError(t, tp.fake.MoveTopicPartition(operator.records.name, partition, 1-tp.fake.LeaderFor(operator.records.name, partition)))
	}
	m.requireHalfPaused(tp)
	m.requireLifted(operator)
	require.Empty(t, slices.Concat(m.logs.matching("ERROR"), m.control.logs.matching("ERROR")))
}

// The member has read the request, but can never confirm that it is still open.
func TestRequestThatCannotBeConfirmedHoldsUpNoPartition(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	client, w := tp.wiredControl(givingUpSoon, func(c *control.Config) { c.StartAnywayAfter = quiet })
	client.records.create(2, "cleanup.policy=compact")
	client.records.put("request/"+tp.group+"/*/*/AAAAAAAAAAA", fmt.Sprintf(
		`{"format":1,"data":{"action":"drop","targets":[{"topic":%q,"partition":0,"offset":3}],"at":%q,"expires":%q}}`,
		tp.name, time.Now().Format(time.RFC3339), time.Now().Add(time.Hour).Format(time.RFC3339)))
	tp.publish(5)
	tp.commit(0, 0, "")
	require.Len(t, client.status().Requests, 1)

	w.setDown(true)
	m := tp.subscribeWired(client, w)
	first := m.next()
	require.Equal(t, "0/0", first.UUID)
	w.setDown(false)
	m.logs.await("Draining the partition for an operator's request")
	first.Ack()
	m.handle(new(ledger).ack)
	m.logs.await("Applied an operator's request")
}
