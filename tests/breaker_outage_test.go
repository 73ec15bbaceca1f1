package tests

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// rideOut ends an outage once the breaker has opened and some probes have failed.
func (r *rig) rideOut(p program) {
	r.t.Helper()
	p.awaitBreaker(millrace.BreakerOpen)
	p.awaitNothingInFlight()
	r.db.awaitMoreCalls(3)
	require.Zero(r.t, r.parked(), "parked in the outage")
	r.db.down.Store(false)
}

func TestFifteenSecondOutageParksNothingAndCostsFewCalls(t *testing.T) {
	t.Parallel()
	const outage = 15 * time.Second
	// The cases mostly wait, so they all run at once, which t.Parallel would not allow.
	var cases sync.WaitGroup
	defer cases.Wait()
	for _, s := range reacting(everyStyle, parks, marksTransient, nacks) {
		cases.Go(func() {
			t.Run(s.String(), func(t *testing.T) {
				r := newRig(t, s, 4, func(c *dlq.Config) { c.RetryInterval = 0 })
				r.settings.Breaker, r.settings.NackResendSleep = &millrace.BreakerConfig{}, 0
				r.fill(250)
				r.db.down.Store(true)
				p := r.start()
				time.Sleep(time.Until(r.db.awaitCalls(0, 1)[0].began.Add(outage)))
				calls := r.db.callCount()
				require.True(t, p.breakerIs(millrace.BreakerOpen))
				require.NoError(t, p.Ready())
				r.db.down.Store(false)

				t.Logf("%d calls in the outage", calls)
				require.Less(t, calls, 150)
				r.requireDone()
				require.Equal(t, 1, p.openings())
				require.Contains(t, p.requireLines(1, "ERROR", "The breaker is open")[0], r.name)
				p.requireLines(1, "INFO", "The breaker is closed")
			})
		})
	}
}

func TestOutageThatBeginsMidStreamParksNothing(t *testing.T) {
	eachStyle(t, slices.Concat(reacting(everyStyle, parks), reacting(andDirectStyle(mainStyles), nacks), reacting(fewStyles, marksTransient)), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		if r.settings.BatchConsumerConfig != nil {
			r.settings.BatchConsumerConfig.MaxBatchSize = 20
		}
		r.fill(150)
		var fall sync.Once
		r.db.onCall(func(context.Context, dbCall) error {
			if r.db.stored.count() >= 100 {
				fall.Do(func() { r.db.down.Store(true) })
			}
			return nil
		})
		r.rideOut(r.startTogether())
		if s.scattersBatches() && s.reaction != parks { // What was acked behind a nacked message comes again.
			r.requireOutcome()
			return
		}
		r.requireDone()
	})
}

func TestOutageParksNothingWithFewPartitionsOrMany(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{2, 4, 32} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			eachStyle(t, reacting(mainStyles, parks), func(t *testing.T, s style) {
				r := newBreakerRig(t, s, partitions)
				r.fill(160 / partitions)
				r.db.down.Store(true)
				r.rideOut(r.startTogether())
				r.requireDone()
			})
		})
	}
}

func TestOutageOnOnePartitionParksAtMostThreeAndNoneWhereOthersCanRun(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(mainStyles, anyOrderStyles[1:]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.fill(100)
		r.db.down.Store(true)
		p := r.start()
		p.awaitBreaker(millrace.BreakerOpen)
		r.db.awaitMoreCalls(4)
		r.db.down.Store(false)
		r.awaitAllCommitted()
		if s.whole || s.model == millrace.Default || s.model == millrace.PartitionConcurrent {
			require.LessOrEqual(t, r.parked(), 3)
			r.requireDone([]string{"0/0", "0/1", "0/2"}[:r.parked()]...)
			return
		}
		r.requireDone()
	})
}

func TestMessageThatFailsBeforeTheOthersHaveReachedTheHandlerIsNotParked(t *testing.T) {
	eachStyle(t, reacting(anyOrderStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.settings.Breaker.MaxWait = 0
		r.settings.Unmarshaler = amending(func(msg *message.Message) (*message.Message, error) {
			if msg.UUID != "0/0" {
				time.Sleep(50 * time.Millisecond) // as for a schema registry
			}
			return msg, nil
		})
		r.publishTogether(30, strconv.Itoa)
		r.db.down.Store(true)
		r.rideOut(r.start())
		r.requireDone()
	})
}

func TestOutageOnOnePartitionParksNothingThatIsMarkedTransient(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(serialStyles, batchHandlers[:1]), marksTransient), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.fill(100)
		r.db.down.Store(true)
		r.start()
		r.db.awaitCalls(0, 15)
		r.db.down.Store(false)
		r.requireDone()
	})
}

func TestOutageWhoseFailuresTakeLongerThanMaxWaitParksNothing(t *testing.T) {
	eachStyle(t, reacting(mainStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3)
		r.settings.Breaker.MaxWait = 100 * time.Millisecond
		r.fill(30)
		r.db.down.Store(true)
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if !r.db.down.Load() {
				return nil
			}
			time.Sleep(time.Duration(120+c.number%3*40) * time.Millisecond)
			return errDown
		})
		r.rideOut(r.startTogether())
		r.requireDone()
	})
}

func TestOutageParksNothingHoweverHastyTheMiddlewareIs(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*dlq.Config){
		"NoSleep":     func(c *dlq.Config) { c.RetryInterval = millrace.NoSleep },
		"one attempt": func(c *dlq.Config) { c.MaxAttempts = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			eachStyle(t, reacting(mainStyles, parks), func(t *testing.T, s style) {
				r := newBreakerRig(t, s, 4, change)
				r.fill(40)
				r.db.down.Store(true)
				r.rideOut(r.startTogether())
				r.requireDone()
			})
		})
	}
}

func TestOneSuccessInAnOutageParksNothingAndTheBreakerOpensAgain(t *testing.T) {
	eachStyle(t, reacting(everyStyle, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.fill(40)
		var lucky, over atomic.Bool
		r.db.onCall(func(context.Context, dbCall) error {
			if lucky.Swap(false) || over.Load() {
				return nil
			}
			return errDown
		})
		p := r.startTogether()
		for opening := 1; opening <= 3; opening++ {
			until(t, "the breaker opens", func() bool { return p.openings() == opening })
			p.awaitNothingInFlight()
			r.db.awaitMoreCalls(2)
			require.Zero(t, r.parked())
			lucky.Store(opening < 3)
		}
		over.Store(true)
		r.requireDone()
		p.requireLines(3, "ERROR", "The breaker is open")
		p.requireLines(3, "INFO", "The breaker is closed")
	})
}

// databasePublisher is a Publisher that is down when its database is.
type databasePublisher struct{ db *database }

func (p databasePublisher) Publish(_ string, msgs ...*message.Message) error {
	return p.db.insert(context.Background(), msgs...)
}

func (databasePublisher) Close() error { return nil }

func TestBreakerOpensWhenAHandlersPublisherIsDown(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(serialStyles, anyOrderStyles, oneByOneBatches[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.fill(40)
		r.db.down.Store(true)
		m := r.newMember()
		r.rideOut(program{m, runRouter(t, func(router *message.Router) {
			router.AddMiddleware(r.dlq.Middleware)
			router.AddHandler("forward", r.name, m.Subscriber, "out", databasePublisher{r.db}, message.PassthroughHandler)
		})})
		r.requireDone()
		require.Equal(t, 1, m.openings(), "the handler's own success must not close it")
	})
}

func TestOpenBreakerDelaysNoStopAndCommitsNothingThatFailed(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(mainStyles), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 4)
		r.settings.Breaker = &millrace.BreakerConfig{MinWait: time.Hour, MaxWait: time.Hour}
		drainForEver(&r.settings)
		r.fill(20)
		r.db.down.Store(true)
		p := r.startTogether()
		p.awaitBreaker(millrace.BreakerOpen)
		p.awaitNothingInFlight()
		r.db.expectNoCall()
		p.stop()
		require.LessOrEqual(t, slices.Max(r.commits()), int64(0))

		r.db.down.Store(false)
		r.start()
		r.requireDone()
	})
}

func TestBreakerStaysOpenThroughRebalances(t *testing.T) {
	t.Parallel()
	for _, membership := range inGroup {
		t.Run(string(membership), func(t *testing.T) {
			eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
				r := newBreakerRig(t, s, 4)
				r.settings.CooperativeRebalance = membership == cooperative
				drainForEver(&r.settings)
				r.fill(40)
				r.db.down.Store(true)
				first := r.startTogether()
				first.awaitBreaker(millrace.BreakerOpen)

				m := r.newMember()
				m.Pause("")
				second := r.run(m)
				second.awaitRecordsOf(2)
				second.Resume("")
				second.awaitBreaker(millrace.BreakerOpen)
				second.stop()
				first.awaitOwning(r.topic, 4)
				r.rideOut(first)
				r.requireDone()
				first.requireLines(1, "ERROR", "The breaker is open")
			})
		})
	}
}

func TestOutageHoldsNoKey(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(serialStyles, anyOrderStyles[:1], batchesByKey[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3, func(c *dlq.Config) { c.HoldKeys = true })
		r.keys = 4
		r.fill(40)
		r.db.down.Store(true)
		r.rideOut(r.startTogether())
		r.requireDone()
	})
}

func TestParkingAHeldMessageDoesNotCloseTheBreaker(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(serialStyles, anyOrderStyles[:1], batchesByKey[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3, func(c *dlq.Config) { c.HoldKeys = true })
		r.keys = 1
		r.fill(1, 0)
		r.db.reject(oneOf(id{0, 0}), dlq.Permanent(errDeclined))
		p := r.start()
		r.dlq.awaitEntries(1)

		r.db.down.Store(true)
		p.Pause("")
		r.fill(5, 1, 2)
		p.awaitRecordsOf(2)
		p.Resume("")
		p.awaitBreaker(millrace.BreakerOpen)
		r.fill(3, 0) // These are held, so their handler does not run.
		r.db.awaitMoreCalls(5)
		require.Empty(t, p.logs.matching("The breaker is closed"))

		r.db.down.Store(false)
		r.requireDone("0/0", "0/1", "0/2", "0/3")
		r.db.onCall(nil)
		r.dlq.process(dlq.Query{Limit: 1}, waiting)
		r.dlq.awaitEntries(0)
		r.requireDone()
	})
}
