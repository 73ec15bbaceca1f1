package tests

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func anyMessage(id) bool { return true }

// requireParkedAmidTraffic keeps healthy messages coming until the bad ones are parked.
func (r *rig) requireParkedAmidTraffic(bad func(id) bool) {
	r.t.Helper()
	want := r.publishedIDs(bad)
	r.trickleUntil("the bad messages are parked", func() bool { return r.parked() >= len(want) })
	r.requireDone(want...)
}

func TestOnePercentOfBadMessagesAreParkedAndNoOthersRepeated(t *testing.T) {
	eachStyle(t, reacting(everyStyle, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 5)
		r.fill(250, 0, 1, 2, 3)
		bad := func(i id) bool { return i.partition < 4 && (int(i.partition)*250+i.n)%100 == 37 }
		r.db.reject(bad, errDeclined)
		r.startTogether()
		r.requireParkedAmidTraffic(bad)
		require.Equal(t, 10, r.parked())
	})
}

func TestRunOfBadMessagesThatOpensTheBreakerIsParkedOnceOthersSucceed(t *testing.T) {
	eachStyle(t, reacting(everyStyle, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3)
		r.fill(8, 0, 1)
		bad := func(i id) bool { return i.partition < 2 }
		r.db.reject(bad, errDeclined)
		r.startTogether().awaitBreaker(millrace.BreakerOpen)
		require.Zero(t, r.parked())
		r.requireParkedAmidTraffic(bad)
	})
}

func TestProbesReadAheadPastARunOfBadMessages(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(anyOrderStyles, batchesByKey[:1]), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.settings.MaxInFlight, r.settings.Breaker.MaxWait, r.keys = 4, 20*time.Millisecond, 1000
		r.fill(100)
		bad := func(i id) bool { return i.n < 40 }
		r.db.reject(bad, errDeclined)
		p := r.start()
		r.db.stored.await(r.topic, 60)
		require.Positive(t, p.openings())
		r.requireParkedAmidTraffic(bad)
	})
}

func TestLoneBadMessageIsParkedAfterItsAttemptsAndOpensNothing(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(mainStyles), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2, func(c *dlq.Config) { c.MaxAttempts = 5 })
		r.settings.Breaker.Failures = 2
		r.fill(1, 0)
		r.db.reject(anyMessage, errDeclined)
		p := r.start()
		r.requireDone("0/0")
		calls := r.db.callCount()
		require.Equal(t, calls, r.dlq.awaitEntries(1)[0].Attempts)
		if s.whole { // A batch handler cannot wait for a verdict without running the message.
			require.GreaterOrEqual(t, calls, 5)
		} else {
			require.Equal(t, 5, calls)
		}
		require.Zero(t, p.openings())
	})
}

func TestLoneMessageThatIsNackedOpensNothingAndRestsEverLonger(t *testing.T) {
	eachStyle(t, reacting(mainStyles, nacks), func(t *testing.T, s style) {
		const failures = 3
		r := newBreakerRig(t, s, 1)
		r.settings.Breaker.Failures, r.settings.NackResendSleep = failures, millrace.NoSleep
		r.fill(1)
		r.db.down.Store(true)
		p := r.start()
		// The run of failures has lasted at least since the call after these began.
		since := r.db.awaitCalls(failures, 1)[0].began
		until(t, "it has failed for a while", func() bool { return r.db.awaitMoreCalls(1)[0].began.Sub(since) > quiet })
		calls := r.db.history()
		for i := failures + 1; i < len(calls); i++ {
			failed := calls[i-1].ended
			require.GreaterOrEqual(t, calls[i].began.Sub(failed), min(failed.Sub(since)/16, quiet), "before call %d", i)
		}
		require.Zero(t, p.openings())
	})
}

func TestMessagesThatAreKnownToBeBadDoNotOpenTheBreaker(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(serialStyles, anyOrderStyles[:1]), nacks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 3)
		r.db.reject(func(i id) bool { return i.partition < 2 }, errDeclined)
		r.fill(1, 0, 1)
		p := r.start()
		r.db.awaitCalls(0, 2)
		// Either message may open it until a success shows that both are bad.
		r.trickleUntil("healthy messages succeed", func() bool { return r.db.stored.count() >= 20 })
		r.db.stored.await(r.topic, r.published[2])
		p.awaitBreaker(millrace.BreakerClosed)
		before := p.openings()
		r.db.awaitMoreCalls(30)
		require.Equal(t, before, p.openings())
	})
}

func TestPermanentFailuresAreParkedAndOpenNothing(t *testing.T) {
	eachStyle(t, reacting(mainStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2)
		r.fill(15)
		r.db.reject(anyMessage, dlq.Permanent(errDeclined))
		p := r.start()
		r.requireDone(r.publishedIDs(anyMessage)...)
		require.Zero(t, p.openings())
		if !s.whole {
			require.Equal(t, 30, r.db.callCount())
		}
	})
}

func TestBadMessagesWithNoOtherTrafficAreParkedAfterParkAfter(t *testing.T) {
	eachStyle(t, reacting(mainStyles, parks), func(t *testing.T, s style) {
		const parkAfter = time.Second
		r := newBreakerRig(t, s, 2)
		r.settings.Breaker.MaxWait, r.settings.Breaker.ParkAfter = 100*time.Millisecond, parkAfter
		r.fill(1)
		r.db.reject(oneOf(id{0, 0}, id{1, 0}), errDeclined)
		p := r.startPaused()
		began := time.Now()
		p.Resume("")
		for _, entry := range r.dlq.awaitEntries(2) {
			require.GreaterOrEqual(t, entry.FailedAt.Sub(began), parkAfter-time.Millisecond) // FailedAt is stored in milliseconds.
		}
		r.fill(10)
		r.requireDone("0/0", "1/0")
		p.awaitBreaker(millrace.BreakerClosed)
	})
}

func TestTimeInAPauseDoesNotCountForParkAfter(t *testing.T) {
	eachStyle(t, reacting(fewStyles[:1], parks), func(t *testing.T, s style) {
		const parkAfter = 2 * time.Second
		r := newBreakerRig(t, s, 2)
		r.settings.Breaker.MaxWait, r.settings.Breaker.ParkAfter = 100*time.Millisecond, parkAfter
		r.fill(1)
		r.db.reject(anyMessage, errDeclined)
		p := r.startPaused()
		began := time.Now()
		p.Resume("")
		p.awaitBreaker(millrace.BreakerOpen)
		p.Pause("")
		pausedAt := time.Now()
		time.Sleep(parkAfter)
		paused := time.Since(pausedAt)
		p.Resume("")
		for _, entry := range r.dlq.awaitEntries(2) {
			if entry.FailedAt.After(pausedAt) {
				require.GreaterOrEqual(t, entry.FailedAt.Sub(began)-paused, parkAfter-time.Millisecond)
			}
		}
	})
}

func TestReplaysThatFailAsBeforeOpenNothing(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 2)
		r.dlq.fill(30, 10)
		r.db.reject(anyMessage, errDeclined)
		p := r.start()
		require.Equal(t, dlq.Result{Matched: 30, Failed: 30}, r.dlq.process(everything, waiting))
		require.Zero(t, p.openings())
	})
}

func TestMessageThatFailsLikeTheReplayBeforeItIsNotAlone(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(fewStyles), parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.settings.Breaker.Failures = 4 // one more than a message has attempts
		r.fill(1)
		r.db.down.Store(true)
		first := r.start()
		r.dlq.awaitEntries(1)
		first.stop()

		p := r.start()
		require.Equal(t, dlq.Result{Matched: 1, Failed: 1}, r.dlq.process(everything, waiting))
		r.fill(1)
		until(t, "the breaker opens, or the message is parked", func() bool { return p.openings() > 0 || r.parked() > 1 })
		r.db.down.Store(false)
		r.requireDone("0/0")
	})
}

func TestReplaysThatFailAnewDoNotHoldUpLiveRecords(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
		r := newBreakerRig(t, s, 1)
		r.dlq.fill(30, 10)
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if slices.ContainsFunc(c.rows, func(row dbRow) bool { return row.info.Replay }) {
				return errors.New("card expired")
			}
			return nil
		})
		r.start().awaitOwning(r.topic, 1)
		r.dlq.process(everything, dlq.ProcessOptions{})
		r.db.awaitCalls(0, 10)
		r.trickleUntil("every replay has an outcome", func() bool {
			return r.total() > 0 && !slices.ContainsFunc(r.dlq.preview(dlq.Query{}), func(e dlq.Entry) bool { return e.Replays == 0 })
		})
		r.requireDone()
	})
}

func TestJobWithBadMessagesEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		bad       []id
		parkAfter time.Duration
	}{
		"one that is last":     {bad: []id{{1, 19}}},
		"the last of each":     {bad: []id{{0, 19}, {1, 19}}, parkAfter: quiet},
		"the first and others": {bad: []id{{0, 0}, {0, 7}, {1, 0}, {1, 12}}, parkAfter: quiet},
	} {
		t.Run(name, func(t *testing.T) {
			eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
				r := newBreakerRig(t, s, 2)
				r.settings.StopAtEnd, r.settings.Breaker.ParkAfter = true, c.parkAfter
				r.fill(20)
				r.db.reject(oneOf(c.bad...), errDeclined)
				until(t, "the job ends", r.start().ReachedEnd)
				r.requireDone(r.publishedIDs(oneOf(c.bad...))...)
			})
		})
	}
}

// checkpointFirst commits each message before its handler runs.
func checkpointFirst(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if err := millrace.Checkpoint(msg.Context(), msg); err != nil {
			return nil, err
		}
		return h(msg)
	}
}

// A message that is acked or checkpointed cannot come again, so the middleware must not give it back.
func TestFailedMessageThatCannotComeAgainIsStoredOrParked(t *testing.T) {
	t.Parallel()
	for name, outer := range map[string]message.HandlerMiddleware{"InstantAck": middleware.InstantAck, "Checkpoint": checkpointFirst} {
		t.Run(name, func(t *testing.T) {
			eachStyle(t, reacting(andDirectStyle(mainStyles[:4]), parks), func(t *testing.T, s style) {
				r := newBreakerRig(t, s, 3)
				r.outer = []message.HandlerMiddleware{outer}
				r.fill(8)
				r.db.down.Store(true)
				p := r.startTogether()
				r.db.awaitCalls(0, 15)
				p.Pause("")
				r.db.down.Store(false)
				time.Sleep(quiet) // Retries fall due in the pause.
				p.Resume("")
				r.awaitAllCommitted()
				r.requireOutcome(entryUUIDs(r.dlq.preview(dlq.Query{}))...)
			})
		})
	}
}
