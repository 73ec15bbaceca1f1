package tests

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func attemptsOf(calls []dbCall) (attempts []int) {
	for _, c := range calls {
		attempts = append(attempts, c.rows[0].info.Attempt)
	}
	return attempts
}

func TestRetryWaitsOutAPauseWithItsAttemptsRememberedAndIsNoNack(t *testing.T) {
	eachStyle(t, reacting(andDirectStyle(mainStyles), parks), func(t *testing.T, s style) {
		r := newRig(t, s, 1)
		r.fill(1)
		m := r.newMember()
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if c.number == 1 {
				m.Pause(r.name)
			}
			return errDeclined
		})
		if s.direct {
			r.run(m)
		} else {
			runLoggedRouter(t, logger{logs: m.logs}, func(router *message.Router) { r.addHandler(router, m) })
		}

		r.db.awaitCalls(0, 2)
		m.awaitNothingInFlight()
		r.db.expectNoCall()
		m.Resume(r.name)
		r.requireDone("0/0")
		require.Equal(t, []int{1, 2, 3}, attemptsOf(r.db.history()))
		require.Equal(t, 3, r.dlq.awaitEntries(1)[0].Attempts)
		require.Zero(t, m.Totals()[0].Nacked)
		require.Empty(t, m.logs.matching(" ERROR "))
	})
}

func TestBisectionWaitsOutAPauseAndRepeatsNothing(t *testing.T) {
	eachStyle(t, reacting(slices.Concat(batchHandlers, batchesByKey), parks), func(t *testing.T, s style) {
		r := newRig(t, s, 1)
		r.settings.BatchConsumerConfig.MaxBatchSize, r.settings.BatchConsumerConfig.MaxWaitTime = 16, quiet
		r.fill(16)
		m := r.newMember()
		paused := make(chan struct{})
		pause := sync.OnceFunc(func() {
			m.Pause("")
			close(paused)
		})
		r.db.onCall(func(_ context.Context, c dbCall) error {
			if c.holds(oneOf(id{0, 11})) {
				return errDeclined
			}
			pause()
			return nil
		})
		r.run(m)
		await(t, "a half succeeds", paused)
		r.db.expectNoCall()
		m.awaitNothingInFlight()
		m.Resume("")
		r.requireDone("0/11")
	})
}

func TestNackedMessageWaitsOutAPause(t *testing.T) {
	each(t, everyModel, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		m := tp.subscribe(tp.config(s))
		msg := m.next()
		m.Pause(tp.name, 0)
		msg.Nack()
		m.expectNothing()
		m.Resume(tp.name, 0)
		m.next().Ack()
		tp.awaitCommits(1)
	})
}

func TestReplaysWaitOutAPause(t *testing.T) {
	eachStyle(t, reacting(fewStyles, parks), func(t *testing.T, s style) {
		r := newRig(t, s, 2)
		r.dlq.fill(6, 10)
		p := r.startPaused()
		p.Resume(r.name, 1)
		r.dlq.process(everything, dlq.ProcessOptions{})
		r.dlq.awaitEntries(3)
		r.db.expectNoCall()
		require.Equal(t, []string{"0/0 queued", "0/1 queued", "0/2 queued"}, r.dlq.states())
		p.Resume(r.name, 0)
		r.dlq.awaitEntries(0)
		require.Len(t, r.db.rows(), 6)
	})
}

func TestEndingOneOwnersPauseEndsNoOther(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(2)
	config := tp.config(plain)
	config.Breaker = quickBreaker()
	m := tp.subscribe(config)
	awaitPausedBy := func(want millrace.Pauses) {
		t.Helper()
		until(t, "Stats gives the owners", func() bool {
			return m.allStats(func(p millrace.PartitionStats) bool { return p.PausedBy == want })
		})
	}
	m.nackUntilOpen()

	probe := m.next()
	m.Pause("")
	millrace.PauseFor(probe.Context(), quiet)
	probe.Nack()
	m.logs.await("The handler's pause is over")
	awaitPausedBy(millrace.Pauses{Program: true, Breaker: true})
	m.expectNothing()

	m.Resume("")
	awaitPausedBy(millrace.Pauses{Breaker: true})
	probe = m.takeExactly(1)[0]
	m.Pause("")
	millrace.PauseFor(probe.Context(), time.Hour)
	awaitPausedBy(millrace.Pauses{Program: true, Handler: true, Breaker: true})
	probe.Ack()
	awaitPausedBy(millrace.Pauses{Program: true, Handler: true})

	m.Resume("")
	awaitPausedBy(millrace.Pauses{Handler: true})
	m.expectNothing()
}

func TestOrderHoldsUnderRandomPausesAndLimits(t *testing.T) {
	eachStyle(t, slices.Concat(reacting(everyStyle, parks), reacting(serialStyles[:1], nacks)), func(t *testing.T, s style) {
		const partitions = 4
		r := newBreakerRig(t, s, partitions)
		r.settings.Breaker.MaxWait, r.keys = 50*time.Millisecond, 5
		if r.settings.BatchConsumerConfig != nil {
			r.settings.BatchConsumerConfig.MaxBatchSize = 8
		}
		r.fill(50)
		var failed sync.Map
		r.db.onCall(func(_ context.Context, c dbCall) (err error) {
			time.Sleep(time.Millisecond)
			for _, row := range c.rows {
				if _, again := failed.LoadOrStore(row.id, true); !again && row.n%17 == 5 {
					err = errDeclined
				}
			}
			return err
		})
		p := r.start()
		random := rand.New(rand.NewPCG(1, uint64(s.model)))
		until(t, "most messages are stored", func() bool {
			for range 3 {
				partition := random.Int32N(partitions)
				switch random.IntN(7) {
				case 0:
					p.Pause("")
				case 1:
					p.Pause(r.name, partition)
				case 2:
					p.Resume(r.name, partition)
				case 3:
					require.NoError(t, p.SetMaxRate("", []float64{0, 200, 2000}[random.IntN(3)]))
				case 4:
					if s.model == millrace.KeyConcurrent || s.model == millrace.Unordered {
						require.NoError(t, p.SetMaxInFlight(r.name, random.IntN(8)))
					}
				default:
					p.Resume("")
				}
				time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
			}
			return r.db.stored.count() >= 170
		})
		p.Resume("")
		require.NoError(t, p.SetMaxRate("", 0))
		r.requireDone()
	})
}
