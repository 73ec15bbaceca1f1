package tests

import (
	"context"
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
)

func TestSetMaxInFlightCountsCalls(t *testing.T) {
	each(t, anyOrder, []membership{eager}, func(t *testing.T, s setup) {
		tp, d := topicOfKeys(t, "abcdefghijkl"), newDesk(t)
		config := tp.keyBatches(s, 3)
		config.MaxInFlight = 1
		m := tp.consumeBacklog(config, d.handle)
		first := d.expect(0, 1, 2)
		require.NoError(t, m.SetMaxInFlight("", 3))
		others := d.expectTogether([]int{3, 4, 5}, []int{6, 7, 8})
		require.Equal(t, []int{3}, m.inFlightLimits())

		require.NoError(t, m.SetMaxInFlight("", 2))
		first.answer(nil)
		d.expectNone()
		others[0].answer(nil)
		d.expect(9, 10, 11)
	})
}

func TestLimitOfOneTopicCountsACallWhoseFirstRecordIsSkipped(t *testing.T) {
	t.Parallel()
	tp, d := topicOfKeys(t, "abcdef"), newDesk(t)
	other := tp.missingTopic()
	other.create(1)
	config := tp.keyBatches(byKey, 3)
	config.Unmarshaler = rejecting("0/0")
	config.OnUnmarshalError = func(context.Context, *sarama.ConsumerMessage, error) error { return nil }
	m := tp.pausedMember(config)
	require.NoError(t, m.SetMaxInFlight(tp.name, 1))
	m.consumeBatchesOf(tp.name+","+other.name, d.handle)
	m.awaitBuffered(6)
	m.Resume("")

	first := d.expect(1, 2)
	d.expectNone()
	first.answer(nil)
	d.expect(3, 4, 5)
}

func TestAdaptiveInFlightCountsCallsAndFallsUnderOverload(t *testing.T) {
	t.Parallel()
	const most, capacity, size = 32, 3, 3
	tp := newTopic(t, 1)
	tp.publishKeyed(6000, strconv.Itoa)
	config := tp.keyBatches(byKey, size)
	config.MaxInFlight, config.AdaptiveInFlight = most, true
	var (
		running, highest atomic.Int32
		overloaded       atomic.Bool
	)
	m := tp.consumeBatches(config, func(context.Context, []*message.Message) error {
		beside := running.Add(1)
		defer running.Add(-1)
		assert.LessOrEqual(t, int(beside), most)
		if beside > highest.Load() {
			highest.Store(beside)
		}
		time.Sleep(50 * time.Millisecond)
		if overloaded.Load() && beside > capacity {
			return errDeclined
		}
		return nil
	})
	until(t, "more calls run than a limit on messages would allow", func() bool { return highest.Load() > most/2 })
	overloaded.Store(true)
	until(t, "the limit has fallen", func() bool { return slices.Max(m.inFlightLimits()) <= 3*capacity })
}

func TestMaxRateCountsTheMessagesOfCallsByKey(t *testing.T) {
	t.Parallel()
	const rate = 200
	for name, wait := range map[string]time.Duration{"with no wait": 0, "with a wait": 100 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 2)
			tp.publishKeyed(100, strconv.Itoa)
			config := tp.keyBatches(byKey, 50)
			config.MaxRate, config.BatchConsumerConfig.MaxWaitTime = rate, wait
			var (
				mu    sync.Mutex
				log   callLog
				times []time.Time // one for each message
			)
			m := tp.pausedMember(config)
			m.consumeBatchesOf(tp.name, log.around(func(_ context.Context, _ int, msgs []*message.Message) error {
				mu.Lock()
				defer mu.Unlock()
				times = append(times, slices.Repeat([]time.Time{time.Now()}, len(msgs))...)
				return nil
			}))
			m.awaitBuffered(200)
			began := time.Now()
			m.Resume("")
			tp.awaitCommits(100, 100)
			m.stop()

			require.Len(t, times, 200)
			for n, at := range times {
				require.LessOrEqual(t, float64(n), 1+rate*(at.Sub(began)+wait).Seconds())
			}
			if wait > 0 {
				require.GreaterOrEqual(t, slices.Max(log.sizes()), 20, "a batch takes what the rate allows within MaxWaitTime")
			}
		})
	}
}

func TestProbeByKeyIsOneMessageAndTheRampCountsMessages(t *testing.T) {
	t.Parallel()
	tp, d := newTopic(t, 1), newDesk(t)
	tp.publishKeyed(60, func(n int) string { return strconv.Itoa(n / 3) })
	config := tp.keyBatches(byKey, 10)
	config.MaxInFlight, config.Breaker = 1, &millrace.BreakerConfig{Failures: 2, MinWait: time.Millisecond}
	config.NackResendSleep = time.Hour
	m := tp.consumeBacklog(config, d.handle)
	for range 2 {
		c := d.next()
		require.Len(t, c.msgs, 10)
		c.answer(errDeclined)
	}
	var sizes []int
	for _, result := range []error{errDeclined, nil, nil, nil, nil} {
		c := d.next()
		sizes = append(sizes, len(c.msgs))
		c.answer(result)
	}
	require.Equal(t, []int{1, 1, 2, 4, 8}, sizes)
	require.Equal(t, 1, m.openings())
}

// failStuckKey is a batch handler that fails the stuck key, and counts the other messages.
func failStuckKey(others *atomic.Int32) millrace.BatchHandlerFunc {
	return func(_ context.Context, msgs []*message.Message) error {
		failed := millrace.BatchError{}
		for i, msg := range msgs {
			if keyOf(msg) == stuckKey {
				failed[i] = errDeclined
			}
		}
		others.Add(int32(len(msgs) - len(failed)))
		return failed
	}
}

func testStuckKeyInBatchesStaysWithinTheBound(t *testing.T) {
	const bound = 4 * megabyte
	tp := newTopic(t, 1)
	var records []*sarama.ProducerMessage
	key, value := stuckAt(func(n int) bool { return n%50 == 0 || n >= 10_000 }), make([]byte, 1000)
	for n := range 25_000 {
		records = append(records, tp.nextRecord(0, value))
		records[n].Key = sarama.StringEncoder(key(n))
	}
	// A buffer holds one fetch beyond its share, and kfake keeps its largest response in this heap. Small batches and fetches keep both small.
	for batch := range slices.Chunk(records, 200) {
		tp.send(batch...)
	}

	config := tp.config(byKey)
	config.MaxBufferedBytes, config.NackResendSleep = bound, 50*time.Millisecond
	config.OverwriteSaramaConfig.Consumer.Fetch.Default = megabyte / 4
	before := liveHeap()
	var others atomic.Int32
	m := tp.consumeBatches(config, failStuckKey(&others))
	require.Contains(t, m.logs.await("Intake pauses"), "MaxBufferedBytes")
	until(t, "the other keys are done", func() bool { return others.Load() == 9800 })
	require.Less(t, liveHeap()-before, bound+5*megabyte/2)
}
