package tests

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

var inNoOrder = setup{model: millrace.Unordered, membership: eager}

func TestCallsByKeyRunSideBySideAndAHotKeyDrainsABatchAtATime(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aaaaabbcc"), newDesk(t)
	config := tp.keyBatches(byKey, 2)
	config.MaxInFlight = 2
	m := tp.consumeBacklog(config, d.handle)

	calls := d.expectTogether([]int{0, 1}, []int{5, 6})
	until(t, "Stats counts the messages of both calls", func() bool { return m.inFlight() == 4 })
	calls[1].answer(nil)
	d.expect(7, 8).answer(nil)
	d.expectNone()
	calls[0].answer(nil)
	d.expect(2, 3).answer(nil)
	d.expect(4).answer(nil)
	tp.awaitCommits(9)
	require.Zero(t, m.inFlight())
}

func TestUnorderedCallsShareAKey(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aaaaaaa"), newDesk(t)
	config := tp.keyBatches(inNoOrder, 2)
	config.MaxInFlight = 3
	tp.consumeBacklog(config, d.handle)
	calls := d.expectTogether([]int{0, 1}, []int{2, 3}, []int{4, 5})
	d.expectNone()
	calls[1].answer(nil)
	d.expect(6)
}

func TestNilAndEmptyKeysAreNeverInTwoCalls(t *testing.T) {
	t.Parallel()
	tp, d := newTopic(t, 1), newDesk(t)
	var records []*sarama.ProducerMessage
	for _, key := range []sarama.Encoder{nil, sarama.ByteEncoder{}, sarama.ByteEncoder{}, nil, sarama.StringEncoder("a")} {
		records = append(records, tp.nextRecord(0, nil))
		records[len(records)-1].Key = key
	}
	tp.send(records...)
	tp.consumeBacklog(tp.keyBatches(byKey, 2), d.handle)
	d.expectTogether([]int{0, 1}, []int{4})[0].answer(millrace.BatchError{0: errDeclined})
	d.expect(0, 1).answer(nil)
	d.expect(2, 3)
}

func TestCallByKeyIsOfOnePartitionInOffsetOrderAndNeedsNoConfig(t *testing.T) {
	each(t, anyOrder, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publishKeyed(700, func(n int) string { return strconv.Itoa(n % 7) })
		var (
			log callLog
			l   ledger
		)
		tp.consumeBacklog(tp.config(s), log.around(func(ctx context.Context, _ int, msgs []*message.Message) error {
			partition, named := millrace.MessagePartitionFromCtx(ctx)
			assert.True(t, named && slices.IsSorted(numbersOf(msgs)), "%v", uuids(msgs))
			for _, msg := range msgs {
				assert.Equal(t, partition, idOf(msg).partition)
				l.record(msg)
			}
			return nil
		}))
		l.requireEachOnce(tp)
		require.Equal(t, 300, slices.Max(log.sizes()))
	})
}

func TestCallByKeyStaysWithinMaxBatchBytesUnlessItIsOneRecord(t *testing.T) {
	each(t, anyOrder, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishSized(5, 1000)
		tp.publishSized(1, 9000)
		tp.publishSized(2, 1000)
		config := tp.keyBatches(s, 100)
		// A batch that has its bytes waits no longer, and nor does the last of a job.
		config.BatchConsumerConfig.MaxBatchBytes, config.BatchConsumerConfig.MaxWaitTime, config.MaxInFlight = 2500, time.Hour, 1
		var log callLog
		m := tp.consumeBacklog(config, log.around(succeedAlways))
		tp.awaitCommits(6)
		m.stop()

		config.StopAtEnd = true
		sub, _ := newSubscriber(t, config)
		require.NoError(t, await(t, "the job ends", inBackground(func() error { return sub.ConsumeBatches(t.Context(), tp.name, log.around(succeedAlways)) })))
		require.Equal(t, [][]int{{0, 1}, {2, 3}, {4}, {5}, {6, 7}}, log.numbers())
		require.Equal(t, []int64{8}, tp.commits())
	})
}

func TestCallByKeyWaitsForMoreUntilItIsFullOrMaxWaitTimeIsOver(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, wait time.Duration) (*topic, desk, *member) {
		tp, d := newTopic(t, 1), newDesk(t)
		config := tp.keyBatches(byKey, 3)
		config.BatchConsumerConfig.MaxWaitTime = wait
		return tp, d, tp.consumeBatches(config, d.handle)
	}
	t.Run("full", func(t *testing.T) {
		t.Parallel()
		tp, d, m := start(t, time.Hour)
		tp.publishKeys("ab")
		m.awaitBuffered(2)
		tp.publishKeys("ac")
		m.awaitBuffered(4)
		d.expect(0, 1, 2).answer(millrace.BatchError{1: errDeclined})
		d.expect(1, 3) // A message that has rested does not wait again.
	})
	t.Run("over", func(t *testing.T) {
		t.Parallel()
		tp, d, _ := start(t, quiet)
		for n := range 2 {
			began := time.Now()
			tp.publishKeys("a")
			d.expect(n).answer(nil)
			require.GreaterOrEqual(t, time.Since(began), quiet)
		}
	})
}

func TestResultOfACallByKeyDecidesWhatComesAgainAndWhatSpendsAnAttempt(t *testing.T) {
	t.Parallel()
	type attempts = map[int]int // by the message's number
	all := attempts{0: 2, 1: 2, 2: 2, 3: 2, 4: 2, 5: 2, 6: 2}
	for name, c := range map[string]struct {
		setup  setup
		result func([]*message.Message) error
		again  attempts
	}{
		"one named":           {byKey, func(m []*message.Message) error { return naming(m, errDeclined, 2) }, attempts{2: 2, 5: 1}},
		"those behind named":  {byKey, func(m []*message.Message) error { return naming(m, errDeclined, 0, 4, 5) }, attempts{0: 2, 2: 1, 4: 2, 5: 1, 6: 1}},
		"a nack":              {byKey, func(m []*message.Message) error { m[1].Nack(); m[4].Ack(); m[6].Nack(); return nil }, attempts{1: 2, 4: 1, 6: 1}},
		"another error":       {byKey, func([]*message.Message) error { return errDeclined }, all},
		"a panic":             {byKey, func([]*message.Message) error { panic("no ink") }, all},
		"the goroutine's end": {byKey, func([]*message.Message) error { runtime.Goexit(); return nil }, all},
		"unordered, named":    {inNoOrder, func(m []*message.Message) error { m[1].Nack(); return naming(m, errDeclined, 2) }, attempts{1: 2, 2: 2}},
		"unordered, an error": {inNoOrder, func([]*message.Message) error { return errDeclined }, all},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := topicOfKeys(t, "abacbab")
			var log callLog
			m := tp.consumeBacklog(tp.config(c.setup), log.around(func(_ context.Context, call int, msgs []*message.Message) error {
				if call > 1 {
					return nil
				}
				return c.result(msgs)
			}))
			tp.awaitCommits(7)
			m.stop()

			require.Equal(t, []int{0, 1, 2, 3, 4, 5, 6}, log.numbers()[0])
			repeated, again, nacked := slices.Concat(log.all()[1:]...), attempts{}, 0
			for i, attempt := range attemptNumbers(repeated) {
				again[idOf(repeated[i]).n] = attempt
				nacked += attempt - 1
			}
			require.Equal(t, c.again, again)
			require.Len(t, repeated, len(c.again))
			totals := m.Totals()[0]
			require.Equal(t, []int{7, nacked}, []int{int(totals.Acked), int(totals.Nacked)})
		})
	}
}

func TestRestingKeyHoldsNoSlotAndARestartRepeatsNothingThatWasAcked(t *testing.T) {
	each(t, anyOrder, []membership{eager}, func(t *testing.T, s setup) {
		tp, d := topicOfKeys(t, "abacbda"), newDesk(t)
		config := tp.keyBatches(s, 4)
		config.MaxInFlight, config.NackResendSleep = 1, time.Hour
		m := tp.consumeBacklog(config, d.handle)
		d.expect(0, 1, 2, 3).answer(millrace.BatchError{0: errDeclined})
		next, left := []int{4, 5}, []int{0, 2, 6}
		if s.model == millrace.Unordered {
			next, left = []int{4, 5, 6}, []int{0}
		}
		d.expect(next...).answer(nil)
		m.stop()
		require.Equal(t, []int64{0}, tp.commits())
		require.Contains(t, tp.metadata(), "acks=0:")
		require.Contains(t, m.errorsOfCalls(), "card declined")

		config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: len(left), MaxWaitTime: time.Hour}
		tp.consumeBatches(config, d.handle)
		d.expect(left...).answer(nil)
		tp.awaitCommits(7)
	})
}

func TestRetryMiddlewareGetsTheFailedMessagesWithThoseBehindThem(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "abacbac"), newDesk(t)
	config := tp.config(byKey)
	config.NackResendSleep = time.Hour
	tp.consumeBacklog(config, d.handle, middleware.Retry{MaxRetries: 5, InitialInterval: time.Millisecond}.Middleware)
	c := d.expect(0, 1, 2, 3, 4, 5, 6)
	c.msgs[1].Nack() // It cannot be retried in this delivery, so nor can its key.
	c.answer(millrace.BatchError{2: errDeclined, 6: errDeclined})
	d.expect(2, 5, 6).answer(millrace.BatchError{1: errDeclined})
	d.expect(5).answer(nil)
	tp.awaitCommits(1)
	require.Empty(t, d.calls)
}

func TestUndecodableRecordIsSkippedOnlyAsTheOldestOfItsKey(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aaabb"), newDesk(t)
	config, skipped := tp.config(byKey), make(chan int64, 10)
	config.Unmarshaler = rejecting("0/1", "0/3")
	config.OnUnmarshalError = func(_ context.Context, record *sarama.ConsumerMessage, _ error) error {
		skipped <- record.Offset
		return nil
	}
	tp.consumeBacklog(config, d.handle)
	d.expect(0, 4).answer(millrace.BatchError{0: errDeclined})
	c := d.expect(0)
	require.EqualValues(t, 3, await(t, "one is skipped", skipped))
	require.Empty(t, skipped)
	c.answer(nil)
	d.expect(2).answer(nil)
	tp.awaitCommits(5)
	require.EqualValues(t, 1, await(t, "the other is skipped", skipped))
	require.Empty(t, skipped)
}

func TestUndecodableRecordThatNothingTakesHoldsUpOnlyItsKey(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aabab"), newDesk(t)
	config := tp.config(byKey)
	config.Unmarshaler = rejecting("0/1")
	m := tp.consumeBacklog(config, d.handle)
	d.expect(0, 2, 4).answer(nil)
	m.logs.await("cannot be unmarshalled")
	tp.publishKeys("ab")
	d.expect(6).answer(nil)
	tp.awaitCommits(1)
}

func TestCheckpointInACallByKeyCoversOnlyThatCall(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aaabcbd"), newDesk(t)
	config := manual(tp.keyBatches(byKey, 3))
	config.MaxInFlight = 2
	m := tp.consumeBacklog(config, d.handle)
	calls := d.expectTogether([]int{0, 1, 2}, []int{3, 4, 5})
	require.NoError(t, millrace.Checkpoint(calls[1].ctx, calls[1].msgs[1]))
	require.Equal(t, []int64{0}, tp.commits())
	require.NoError(t, millrace.Checkpoint(calls[0].ctx, calls[0].msgs[0]))
	require.Equal(t, []int64{1}, tp.commits())
	m.Pause("")
	calls[0].answer(nil)
	calls[1].answer(errDeclined)
	m.awaitNothingInFlight()
	m.Resume("")
	for seen := []int{}; len(seen) < 2; {
		c := d.next()
		seen = append(seen, numbersOf(c.msgs)...)
		require.Subset(t, []int{5, 6}, seen, "what the checkpoint has covered does not come again")
		c.answer(nil)
	}
	m.stop()

	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 4, MaxWaitTime: time.Hour}
	tp.consumeBatches(config, d.handle)
	d.expect(1, 2, 5, 6)
}

func TestCheckpointCoversNoMessageThatIsSkippedBehindANackOfItsKey(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"in the call", "in a retry"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			tp, d := topicOfKeys(t, "aab"), newDesk(t)
			config := tp.config(byKey)
			config.NackResendSleep = time.Hour
			m := tp.consumeBacklog(config, d.handle, middleware.Retry{MaxRetries: 1}.Middleware)
			c := d.expect(0, 1, 2)
			c.msgs[0].Nack()
			if where == "in a retry" {
				c.answer(millrace.BatchError{2: errDeclined})
				c = d.expect(2)
			}
			require.NoError(t, millrace.Checkpoint(c.ctx, c.msgs[len(c.msgs)-1]))
			c.answer(nil)
			m.stop()

			tp.publishKeys("a")
			config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 2, MaxWaitTime: time.Hour}
			tp.consumeBatches(config, d.handle)
			d.expect(0, 1)
		})
	}
}

func TestKeyEndsInOrderThoughAMessageBehindANackIsCheckpointed(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "aa"), newDesk(t)
	m := tp.consumeBacklog(tp.config(byKey), d.handle)
	c := d.expect(0, 1)
	c.msgs[0].Nack()
	require.NoError(t, millrace.Checkpoint(c.ctx, c.msgs[1]))
	c.answer(nil)
	d.expect(0, 1).answer(nil)
	m.stop()
	require.Equal(t, []int64{2}, tp.commits())
	require.EqualValues(t, 2, m.Totals()[0].Acked, "each record is finished once")
}

func TestIdleCallByKeyTakesASlotAndRunsBesideNoCallOfItsPartition(t *testing.T) {
	each(t, anyOrder, []membership{eager}, func(t *testing.T, s setup) {
		tp, d := newTopic(t, 2), newDesk(t)
		config := tp.keyBatches(s, 10)
		config.IdleInterval, config.MaxInFlight = 20*time.Millisecond, 1
		m := tp.consumeBatches(config, d.handle)
		first := d.expect()
		partition, named := millrace.MessagePartitionFromCtx(first.ctx)
		require.True(t, named)
		d.expectNone()

		tp.publish(1, partition)
		m.awaitBuffered(1)
		require.NoError(t, m.SetMaxInFlight("", 5))
		// Only the other partition has calls, first beside the idle call and then beside the message's.
		othersIdle := func() {
			for range 3 {
				c := d.expect()
				other, _ := millrace.MessagePartitionFromCtx(c.ctx)
				require.Equal(t, 1-partition, other)
				c.answer(errDeclined)
			}
		}
		othersIdle()
		held := d.expect()
		first.answer(nil)
		d.expect(0)
		held.answer(nil)
		othersIdle()
	})
}

func TestNextClaimWaitsForACallByKeyThatOutlastsItsOwn(t *testing.T) {
	each(t, anyOrder, []membership{eager}, func(t *testing.T, s setup) {
		tp, d := topicOfKeys(t, "a"), newDesk(t)
		m := tp.consumeBatches(tp.config(s), d.handle)
		overdue := d.expect(0)
		for memberID := range tp.awaitMembers(1) {
			tp.expel(memberID)
		}
		await(t, "the call is cancelled", overdue.ctx.Done())
		if s.model == millrace.KeyConcurrent {
			m.awaitClaims(2)
			d.expectNone()
			overdue.answer(nil)
		}
		d.expect(0).answer(nil)
		tp.awaitCommits(1)
	})
}

func TestDrainCommitsTheCallsByKeyThatEndInTimeAndNoOthers(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "abcdefab"), newDesk(t)
	config := tp.keyBatches(byKey, 2)
	config.DrainTimeout = 4 * quiet
	m := tp.consumeBacklog(config, d.handle)
	calls := d.expectTogether([]int{0, 1}, []int{2, 3}, []int{4, 5})
	m.Pause("")
	closed := m.stopSoon()
	calls[0].answer(nil)
	calls[2].answer(millrace.BatchError{1: errDeclined})
	await(t, "the last call is cancelled", calls[1].ctx.Done())
	require.ErrorIs(t, context.Cause(calls[1].ctx), context.Canceled)
	calls[1].answer(nil)
	await(t, "Close returns", closed)

	config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: 5, MaxWaitTime: time.Hour}
	tp.consumeBatches(config, d.handle)
	d.expect(2, 3, 5, 6, 7)
}

func TestEachCallByKeyHasASpanThatLinksToItsMessages(t *testing.T) {
	t.Parallel()
	tp, d := newTopic(t, 1), newDesk(t)
	msgs := make([]*message.Message, 3)
	for n, key := range strings.Split("aba", "") {
		msgs[n] = message.NewMessage(id{0, n}.String(), nil)
		millrace.SetKey(msgs[n], []byte(key))
	}
	require.NoError(t, tp.tracedPublisher().Publish(tp.name, msgs...))
	tp.published[0] = len(msgs)
	config := tp.config(byKey)
	config.OTELEnabled = true
	m := tp.consumeBacklog(config, d.handle)
	d.expect(0, 1, 2).answer(millrace.BatchError{0: errors.New("no ink")})
	d.expect(0, 2).answer(nil)
	m.stop()

	spans := tp.spans()
	require.Len(t, spans, 5)
	for call, published := range [][]int{{0, 1, 2}, {0, 2}} {
		span := spans[3+call]
		require.Equal(t, []string{"Error", "Unset"}[call], span.Status().Code.String())
		require.Equal(t, strconv.Itoa(len(published)), attributesOf(span)["messaging.batch.message_count"])
		require.Len(t, span.Links(), len(published))
		for i, n := range published {
			require.Equal(t, spans[n].SpanContext().SpanID(), span.Links()[i].SpanContext.SpanID())
		}
	}
}
