package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// These tests are about how the middleware gets its proof that a message is bad, and what that search must not disturb.

func TestOutageTooShortToOpenTheBreakerParksNothing(t *testing.T) {
	eachStyle(t, reacting(everyStyle, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.settings.Breaker.MaxWait = patience
		r.fill(20)
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if c.number < 8 {
				return errDown
			}
			return nil
		})
		r.startTogether()
		r.requireDone()
	})
}

func TestBisectionKeepsItsPartitionInOrderWhileADependencyFlaps(t *testing.T) {
	t.Parallel()
	for _, lucky := range []int{2, 4, 5, 7} {
		t.Run(fmt.Sprint("call ", lucky), func(t *testing.T) {
			t.Parallel()
			r := newBreakerRig(t, reacting(batchHandlers, parks)[0], 1)
			r.fill(16)
			r.db.onCall(func(_ context.Context, c dbCall) error {
				if c.number != lucky && c.number < 25 {
					return errDown
				}
				return nil
			})
			r.startTogether()
			r.awaitAllCommitted()
			r.requireDone(entryUUIDs(r.dlq.preview(dlq.Query{}))...)
		})
	}
}

func TestOutageParksNothingWithOneMessageInFlight(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(anyOrderStyles, batchesByKey[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.settings.MaxInFlight = 1
		r.fill(50)
		r.db.down.Store(true)
		r.rideOut(r.startTogether())
		r.requireDone()
	})
}

func TestTwoBadMessagesInALullAreParkedWhenTrafficGoesOn(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(anyOrderStyles[:1], oneByOneBatches[:1], batchHandlers[:1], batchesByKey[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.db.reject(oneOf(id{0, 0}, id{0, 1}), errDeclined)
		r.fill(2)
		if s.whole {
			r.consumeBatches(r.settings, r.dlq.BatchMiddleware(r.insertEach))
		} else {
			r.startTogether()
		}
		r.db.awaitCalls(0, 16)
		r.fill(50)
		r.requireDone("0/0", "0/1")
	})
}

// The breaker is one failure from opening, and the records arrive just after a batch has been formed without them.
func TestTwoBadMessagesInALullAreParkedThoughTrafficJustMissesTheirBatch(t *testing.T) {
	t.Parallel()
	r := newBreakerRig(t, reacting(oneByOneBatches, parks)[0], 1)
	r.settings.Breaker.Failures = 7
	r.db.reject(oneOf(id{0, 0}, id{0, 1}), errDeclined)
	formed, arrived := make(chan struct{}), make(chan struct{})
	noteFormed := sync.OnceFunc(func() { close(formed) })
	r.outer = append(r.outer, func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if r.db.callCount() >= 10 {
				noteFormed()
				select {
				case <-arrived:
				case <-t.Context().Done():
				}
			}
			return h(msg)
		}
	})
	r.fill(2)
	p := r.startPaused()
	p.awaitBuffered(2)
	p.Resume("")
	await(t, "the bad messages come again", formed)
	r.fill(50)
	p.awaitBuffered(52)
	close(arrived)
	r.requireDone("0/0", "0/1")
}

func TestTwoBadMessagesAtTheEndOfAFetchAreParkedThoughTheNextIsSlow(t *testing.T) {
	t.Parallel()
	r := rigOn(newFakeTopic(t, 1), reacting(oneByOneBatches, parks)[0])
	r.settings.Breaker = quickBreaker()
	r.settings.OverwriteSaramaConfig.Consumer.Fetch.Default = 1 // A fetch then brings one of the log's batches.
	r.db.reject(oneOf(id{0, 0}, id{0, 1}), errDeclined)
	r.fill(2)
	r.fill(50)
	answered := make(chan struct{})
	r.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		if asked := request.(*kmsg.FetchRequest).Topics; len(asked) > 0 && asked[0].Topic == r.name && asked[0].Partitions[0].FetchOffset >= 2 {
			r.fake.SleepControl(func() {
				select {
				case <-answered:
				case <-t.Context().Done():
				}
			})
		}
		return nil, nil, false
	})
	p := r.startPaused()
	p.awaitBuffered(2)
	p.Resume("")
	r.db.awaitCalls(0, 16)
	require.Zero(t, r.db.stored.count(), "the first fetch must bring only the bad messages")
	close(answered)
	r.requireDone("0/0", "0/1")
}

func TestTwoBadMessagesInALullAreParkedThoughAPausedPartitionHasRecords(t *testing.T) {
	t.Parallel()
	r := newBreakerRig(t, reacting(oneByOneBatches, parks)[0], 2)
	r.db.reject(oneOf(id{0, 0}, id{0, 1}), errDeclined)
	r.fill(2)
	p := r.startPaused()
	p.awaitBuffered(4)
	p.Resume(r.name, 0)
	r.db.awaitCalls(0, 16)
	r.fill(50, 0)
	until(t, "the bad messages are parked", func() bool { return r.parked() == 2 })
	p.Resume("")
	r.requireDone("0/0", "0/1")
}

func TestOutageOpensTheBreakerThoughItBeginsInALullWithTwoBadMessages(t *testing.T) {
	t.Parallel()
	r := newBreakerRig(t, reacting(batchHandlers, parks)[0], 1)
	r.db.reject(oneOf(id{0, 0}, id{0, 1}), errDeclined)
	r.fill(2)
	m := r.consumeBatches(r.settings, r.dlq.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
		if r.db.callCount() >= 16 {
			return dlq.Transient(errDown)
		}
		return r.insertEach(ctx, msgs)
	}))
	r.db.awaitCalls(0, 16)
	m.awaitBreaker(millrace.BreakerOpen)
	require.Zero(t, r.parked())
}

func TestRowsThatFailTogetherAreNeverRetriedApart(t *testing.T) {
	t.Parallel()
	r := newRig(t, reacting(batchHandlers, parks)[0], 1)
	r.settings.Breaker = &millrace.BreakerConfig{}
	r.settings.BatchConsumerConfig.MaxBatchSize = 8
	r.fill(30)
	var failures atomic.Int32
	r.db.onCall(func(_ context.Context, c dbCall) error {
		if c.rows[0].n >= 6 && failures.Add(1) <= 4 {
			return errDown
		}
		return nil
	})
	// The handler keeps order: it stops at the first failure, and names that row and all behind it.
	r.consumeBatches(r.settings, r.dlq.BatchMiddleware(func(ctx context.Context, msgs []*message.Message) error {
		failed := millrace.BatchError{}
		for i, msg := range msgs {
			failed[i] = failed[i-1]
			if failed[i] == nil {
				failed[i] = r.db.insert(ctx, msg)
			}
		}
		return failed
	}))
	r.requireDone()
}

func TestMessageThatFailsAloneWaitsForTheTrafficThatIsDue(t *testing.T) {
	eachStyle(t, reacting(mainStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3)
		r.settings.Breaker.MaxWait = patience
		p := r.start()
		p.awaitOwning(r.topic, 3)
		r.db.expectNoCall() // This makes the gaps between messages long.
		r.fill(1, 0)
		r.db.awaitCalls(0, 1)

		r.db.down.Store(true)
		r.fill(1, 0)
		r.db.awaitCalls(1, 2)
		r.db.expectNoCall()
		r.db.down.Store(false)
		r.fill(1, 1)
		r.requireDone()
	})
}

func TestSlowCallsThatAnOutageCatchesAreNotParkedForTheQuickOnesBeforeIt(t *testing.T) {
	eachStyle(t, reacting(anyOrderStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.settings.Breaker.MaxWait = patience
		slow, outage := oneOf(id{0, 200}, id{0, 201}), make(chan struct{})
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if c.holds(slow) {
				<-outage
			}
			return nil
		})
		r.fill(200)
		r.start()
		r.awaitAllCommitted()
		r.db.expectNoCall() // This is the lull between the topic's bursts.
		r.fill(40)
		until(t, "the quick calls are done", func() bool { return r.db.stored.count() == 238 })
		r.db.down.Store(true)
		close(outage)
		r.db.awaitCalls(0, 242)
		time.Sleep(quiet)
		r.db.down.Store(false)
		r.fill(1)
		r.requireDone()
	})
}

func TestNoRecordRunsAWholeBatchAheadOfOneThatIsGivenBack(t *testing.T) {
	eachStyle(t, reacting(oneByOneBatches, parks), func(t *testing.T, s style) {
		const size = 8
		r := newRig(t, s, 1)
		r.settings.BatchConsumerConfig.MaxBatchSize = size
		r.fill(40)
		var throttles atomic.Int32
		r.db.onCall(func(ctx context.Context, c dbCall) error {
			if c.holds(oneOf(id{0, 3})) && throttles.Add(1) <= 10 {
				millrace.PauseFor(ctx, time.Millisecond)
				return errDown
			}
			return nil
		})
		r.startTogether()
		r.requireDone()

		last := r.db.callsWith(id{0, 3})[10]
		for _, c := range r.db.history()[:last.number] {
			require.Less(t, c.rows[0].n, 3+size)
		}
	})
}

func TestBisectionFindsABadRowThoughItsCallsAreThrottled(t *testing.T) {
	failures := map[string]func(context.Context, dbCall) error{
		"every fourth call": func(ctx context.Context, c dbCall) error {
			if c.number%4 == 3 {
				millrace.PauseFor(ctx, 10*time.Millisecond)
				return errDown
			}
			if c.holds(oneOf(id{0, 1})) {
				return errDeclined
			}
			return nil
		},
		"with a permanent error": func(ctx context.Context, c dbCall) error {
			if c.holds(oneOf(id{0, 1})) {
				millrace.PauseFor(ctx, 10*time.Millisecond)
				return dlq.Permanent(errDeclined)
			}
			return nil
		},
	}
	t.Parallel()
	for name, check := range failures {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, reacting(batchHandlers, parks)[0], 1)
			r.fill(16)
			r.db.onCall(check)
			r.startTogether()
			r.requireDone("0/1")
		})
	}
}

func TestReplayThatIsThrottledAndNackedIsResolvedByItsLaterSuccess(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(serialStyles[1:], anyOrderStyles[:1]), parks), func(t *testing.T, s style) {
		r := newRig(t, s, 1)
		r.fill(1)
		m := r.newMember()
		var calls atomic.Int32
		runRouter(t, func(router *message.Router) {
			router.AddMiddleware(r.dlq.Middleware)
			router.AddConsumerHandler("insert", r.name, m.Subscriber, func(msg *message.Message) error {
				switch calls.Add(1) {
				case 1:
					return dlq.Permanent(errDeclined)
				case 2:
					millrace.PauseFor(msg.Context(), 50*time.Millisecond)
					msg.Nack()
					return errDown
				}
				return nil
			})
		})
		r.dlq.awaitEntries(1)
		require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, r.dlq.process(everything, waiting))
	})
}

func TestMessageThatWasNackedOnceBeforeAnOutageCountsTowardsIt(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	config := tp.config(plain)
	config.Breaker = &millrace.BreakerConfig{Failures: 4, MinWait: time.Hour, MaxWait: time.Hour}
	config.NackResendSleep = millrace.NoSleep
	m := tp.subscribe(config)
	tp.publish(1, 0)
	m.next().Nack()
	again := m.next()
	tp.publish(1, 1)
	m.next().Ack()
	tp.awaitCommits(0, 1)

	again.Nack()
	tp.publish(1, 1)
	for nacks := 0; nacks < config.Breaker.Failures; {
		msg := m.next()
		if idOf(msg).partition == 1 {
			nacks++
		}
		msg.Nack()
	}
	m.awaitBreaker(millrace.BreakerOpen)
}

func TestNackedMessagesOpenTheBreakerThoughOneBesideThemGotThrough(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	config := tp.config(setup{model: millrace.Unordered, membership: eager})
	config.Breaker = &millrace.BreakerConfig{Failures: 4, MinWait: time.Hour, MaxWait: time.Hour}
	m := tp.subscribe(config)
	first, second := m.next(), m.next()
	tp.publish(1)
	m.next().Ack()
	m.awaitAcks(1)
	first.Nack()
	second.Nack()
	m.nackUntilOpen()
}

func TestReplayThatIsGivenBackKeepsItsEntryThoughOuterMiddlewareAcksIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, reacting(serialStyles, parks)[1], 1)
	r.dlq.fill(1, 10)
	r.outer = append(r.outer, func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			outputs, _ := h(msg)
			return outputs, nil
		}
	})
	r.db.onCall(func(ctx context.Context, _ dbCall) error {
		millrace.PauseFor(ctx, time.Millisecond)
		return errDown
	})
	r.start()
	require.Equal(t, dlq.Result{Matched: 1, Failed: 1}, r.dlq.process(everything, waiting))
}

// callingLogger passes the text of each Info line to a function.
type callingLogger struct {
	watermill.NopLogger
	onInfo func(string)
}

func (l callingLogger) Info(text string, _ watermill.LogFields)          { l.onInfo(text) }
func (l callingLogger) With(watermill.LogFields) watermill.LoggerAdapter { return l }

// The probe's partition logs the closing, and so runs its next record only after the others have spent their attempts.
func TestOneSuccessInAnOutageParksNothingThoughItsPartitionIsSlowToGoOn(t *testing.T) {
	eachStyle(t, reacting([]style{oneByOneBatches[1], batchHandlers[1]}, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2)
		r.settings.Breaker.MaxWait = patience
		r.fill(20)
		m := &member{t: t}
		var err error
		m.Subscriber, err = millrace.NewSubscriber(r.settings, callingLogger{onInfo: func(text string) {
			if strings.HasPrefix(text, "The breaker is closed") {
				time.Sleep(quiet / 5)
			}
		}})
		require.NoError(t, err)
		var lucky, over atomic.Bool
		r.db.onCall(func(context.Context, dbCall) error {
			if over.Load() || m.breakerIs(millrace.BreakerOpen) && m.inFlight() == 1 && !lucky.Swap(true) {
				return nil
			}
			return errDown
		})
		m.Pause("")
		defer r.run(m).stop()
		m.awaitRecordsOf(2)
		m.Resume("")
		until(t, "the breaker opens again, or a message is parked", func() bool { return m.openings() == 2 || r.parked() > 0 })
		over.Store(true)
		r.requireDone()
	})
}

func TestLoggerMayResumeWhileLimitsChange(t *testing.T) {
	tp := newTopic(t, 1)
	tp.publish(100)
	m := &member{t: t}
	var err error
	m.Subscriber, err = millrace.NewSubscriber(tp.config(plain), callingLogger{onInfo: func(text string) {
		if strings.HasPrefix(text, "The handler's pause is over") {
			m.Resume("")
		}
	}})
	require.NoError(t, err)
	m.messages, err = m.Subscribe(context.Background(), tp.name)
	require.NoError(t, err)
	m.next().Ack()

	var (
		setter sync.WaitGroup
		over   atomic.Bool
	)
	setter.Go(func() {
		for i := 0; !over.Load() && m.SetMaxRate("", float64(1_000_000+i%2)) == nil; {
			i++
		}
	})
	for range 99 {
		msg := m.next()
		millrace.PauseFor(msg.Context(), time.Millisecond)
		msg.Ack()
	}
	over.Store(true)
	m.stop()
	setter.Wait()
}
