package tests

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

const (
	sharedBytes   = 4 * megabyte
	sharedRecords = 30 // They fit in sharedBytes, and not in an eighth of it.
)

func topicThatFillsItsShare(t *testing.T, s setup, key func(n int) string) (*topic, millrace.SubscriberConfig) {
	tp := newTopic(t, 1)
	var records []*sarama.ProducerMessage
	for n := range sharedRecords {
		records = append(records, tp.nextRecord(0, make([]byte, megabyte/10)))
		records[n].Key = sarama.StringEncoder(key(n))
	}
	tp.send(records...)
	config := tp.config(s)
	config.MaxBufferedBytes = sharedBytes
	config.OverwriteSaramaConfig.Metadata.RefreshFrequency = 100 * time.Millisecond
	return tp, config
}

func (m *member) requireAnEighthOfTheBytes() {
	m.t.Helper()
	held := func() int { return m.sumStats(func(p millrace.PartitionStats) int { return p.BufferedBytes }) }
	until(m.t, "the partition holds no more than its share", func() bool { return held() <= sharedBytes/8 })
	require.Positive(m.t, held())
}

func TestFailedCallGivesUpWhatAShrunkenShareHasNoRoomFor(t *testing.T) {
	t.Parallel()
	tp, config := topicThatFillsItsShare(t, setup{model: millrace.KeyConcurrent, membership: groupless}, func(int) string { return "a" })
	config.NackResendSleep = time.Hour
	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: sharedRecords, MaxWaitTime: time.Hour}
	d := newDesk(t)
	m := tp.consumeBacklog(config, d.handle)
	c := d.next()
	require.Len(t, c.msgs, sharedRecords)
	tp.grow(8)
	m.awaitClaims(8)
	d.expectNone()
	c.answer(millrace.BatchError{0: errDeclined})
	m.requireAnEighthOfTheBytes()
}

func TestPausedPartitionGivesUpTheBatchThatAShrunkenShareHasNoRoomFor(t *testing.T) {
	each(t, anyOrder, []membership{groupless}, func(t *testing.T, s setup) {
		tp, config := topicThatFillsItsShare(t, s, strconv.Itoa)
		var l ledger
		m := tp.pausedMember(config)
		m.consumeBatchesOf(tp.name, func(_ context.Context, msgs []*message.Message) error {
			for _, msg := range msgs {
				l.record(msg)
			}
			return nil
		})
		m.awaitBuffered(sharedRecords)
		tp.grow(8)
		m.awaitClaims(8)
		m.requireAnEighthOfTheBytes()
		m.Resume("")
		l.requireEachOnce(tp)
	})
}
