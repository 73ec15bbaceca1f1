package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

const stuckLine = "A record is stuck"

func (r *rig) info(i id, attempt int, replay bool) millrace.MessageInfo {
	return millrace.MessageInfo{Group: r.group, Topic: r.name, Partition: i.partition, Offset: int64(i.n), Attempt: attempt, Replay: replay}
}

func TestMessageInfoGivesThePlaceAndCountsAttempts(t *testing.T) {
	eachStyle(t, slices.Concat(reacting(andDirectStyle(mainStyles), parks, nacks), reacting(fewStyles, marksTransient)), func(t *testing.T, s style) {
		r := newRig(t, s, 2)
		r.fill(1, 1)
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if c.number == 1 || c.number == 2 {
				return errDown
			}
			return nil
		})
		r.start()
		for stored := 1; stored < 3; stored++ {
			r.db.stored.await(r.topic, stored)
			r.fill(1, 1)
		}
		r.requireDone()
		var infos []millrace.MessageInfo
		for _, row := range r.db.rows() {
			infos = append(infos, row.info)
		}
		require.Equal(t, []millrace.MessageInfo{
			r.info(id{1, 0}, 1, false),
			r.info(id{1, 1}, 1, false), r.info(id{1, 1}, 2, false), r.info(id{1, 1}, 3, false),
			r.info(id{1, 2}, 1, false),
		}, infos)
	})
}

func TestMessageInfoOfAReplayGoesOnFromItsEntry(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(fewStyles), parks), func(t *testing.T, s style) {
		r := newRig(t, s, 2)
		r.fill(1, 1)
		r.db.reject(anyMessage, errDeclined)
		r.start()
		r.dlq.awaitEntries(1)
		for range 2 {
			r.dlq.process(everything, waiting)
		}
		r.dlq.process(everything, dlq.ProcessOptions{Handler: func(msg *message.Message) error { return r.db.insert(msg.Context(), msg) }})
		rows := r.db.rows()
		require.Len(t, rows, 6)
		for i, row := range rows {
			require.Equal(t, r.info(id{1, 0}, i+1, i >= 3), row.info)
		}
	})
}

func TestReleasedMessageOfAHeldKeyIsAReplayAtItsFirstAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, style{setup: byKey, reaction: parks}, 1, holdKeys)
	r.keys = 1
	r.fill(2)
	r.db.reject(anyMessage, errDeclined)
	r.start()
	head := r.dlq.awaitEntries(2)[0]
	r.db.onCall(nil)
	r.dlq.ignore(dlq.Query{IDs: []dlq.ID{head.ID}})
	require.Equal(t, r.info(id{0, 1}, 1, true), r.db.awaitCalls(1, 1)[0].rows[0].info)
}

func TestThereIsNoMessageInfoWithoutARecord(t *testing.T) {
	each(t, batched, []membership{eager}, func(t *testing.T, s setup) {
		_, ok := millrace.MessageInfoFromCtx(t.Context())
		require.False(t, ok)

		tp := newTopic(t, 1)
		tp.publish(1)
		config := tp.config(s)
		config.IdleInterval = 10 * time.Millisecond
		var hasInfo sync.Map // by the size of the batch
		tp.consumeBatches(config, func(ctx context.Context, msgs []*message.Message) error {
			_, ok := millrace.MessageInfoFromCtx(ctx)
			hasInfo.Store(len(msgs), ok)
			return nil
		})
		for size := range 2 {
			until(t, "the handler is called", func() bool { _, called := hasInfo.Load(size); return called })
			ok, _ := hasInfo.Load(size)
			require.Equal(t, false, ok, "a batch of %d", size)
		}
	})
}

func TestPauseAfterANackDoublesUpToMaxNackResendSleep(t *testing.T) {
	eachStyle(t, reacting(mainStyles, nacks), func(t *testing.T, s style) {
		const first, longest = 4 * time.Millisecond, 64 * time.Millisecond
		r := newRig(t, s, 1)
		r.settings.NackResendSleep, r.settings.MaxNackResendSleep = first, longest
		r.fill(1)
		r.db.down.Store(true)
		r.start()
		calls := r.db.awaitCalls(0, 18) // With no longest pause, these would take minutes.
		for i := range len(calls) - 1 {
			require.GreaterOrEqual(t, calls[i+1].began.Sub(calls[i].ended), min(first<<i, longest)*8/10, "after call %d", i)
		}
	})
}

func TestEachMessageBeginsWithTheShortestPauseAfterANack(t *testing.T) {
	eachStyle(t, reacting(fewStyles, nacks), func(t *testing.T, s style) {
		r := newRig(t, s, 1)
		r.settings.NackResendSleep, r.settings.MaxNackResendSleep, r.keys = time.Millisecond, time.Hour, 1
		if r.settings.BatchConsumerConfig != nil {
			r.settings.BatchConsumerConfig.MaxBatchSize = 1
		}
		r.fill(20) // If the pause doubled from one message to the next, these would take hours.
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if c.number%3 < 2 {
				return errDeclined
			}
			return nil
		})
		r.start()
		r.requireDone()
	})
}

func TestStuckRecordIsLoggedOnceWithItsPlace(t *testing.T) {
	each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
		const stuckAfter = quiet
		tp := newTopic(t, 2)
		config := tp.config(s)
		config.StuckAfter = stuckAfter
		m := tp.subscribe(config)
		tp.publish(2, 1)
		m.ackSome(2)
		linesOf := func(offset string) []string {
			return slices.DeleteFunc(m.logs.matching(" INFO "+stuckLine), func(line string) bool {
				return !strings.Contains(line, "kafka_partition:1 kafka_partition_offset:"+offset)
			})
		}

		began := time.Now()
		tp.publish(1, 1)
		held := m.next()
		until(t, "the record in flight is logged", func() bool { return len(linesOf("2")) > 0 })
		require.GreaterOrEqual(t, time.Since(began), stuckAfter)
		require.Contains(t, linesOf("2")[0], "topic:"+tp.name)
		held.Ack()

		tp.publish(1, 1)
		m.handle(func(msg *message.Message) { msg.Nack() })
		until(t, "the record that is nacked is logged", func() bool { return len(linesOf("3")) > 0 })
		time.Sleep(3 * stuckAfter)
		require.Len(t, linesOf("2"), 1)
		require.Len(t, linesOf("3"), 1)
	})
}

func TestRecordThatWaitsAtTheGateIsNotStuck(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]func(*member, *message.Message){
		"Pause":      func(m *member, _ *message.Message) { m.Pause("") },
		"PauseFor":   func(_ *member, msg *message.Message) { millrace.PauseFor(msg.Context(), time.Hour) },
		"SetMaxRate": func(m *member, _ *message.Message) { _ = m.SetMaxRate("", crawl) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, eachKind[2:4], []membership{eager}, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				tp.publish(1)
				config := tp.config(s)
				config.StuckAfter = quiet
				m := tp.subscribe(config)
				msg := m.next()
				hold(m, msg)
				msg.Ack()
				tp.publish(3)
				m.handle(func(msg *message.Message) { msg.Ack() }).awaitRecordsOf(1)
				time.Sleep(4 * quiet)
				waiting := fmt.Sprint("kafka_partition_offset:", 4-m.Stats()[0].Buffered)
				require.NotContains(t, strings.Join(m.logs.matching(stuckLine), "\n"), waiting)
			})
		})
	}
}
