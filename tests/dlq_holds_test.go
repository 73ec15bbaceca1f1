package tests

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// holdingModels run a key's messages one by one.
var holdingModels = []setup{{model: millrace.Default}, {model: millrace.PartitionConcurrent}, {model: millrace.KeyConcurrent}}

func holdKeys(c *dlq.Config) { c.HoldKeys, c.MaxAttempts = true, 1 }

func retrying(schedule ...time.Duration) func(*dlq.Config) {
	return func(c *dlq.Config) { c.RetrySchedule, c.MaxAttempts = schedule, 1 }
}

// publishKeys writes a record for each letter, which is its key; a space is the empty key.
func (tp *topic) publishKeys(keys string) {
	from := tp.published[0]
	tp.publishKeyed(len(keys), func(n int) string { return map[bool]string{false: string(keys[n-from])}[keys[n-from] == ' '] })
}

// states lists the entries as "uuid state", with any head.
func (q *queue) states() (all []string) {
	entries := q.preview(dlq.Query{})
	for i, e := range entries {
		all = append(all, entryUUIDs(entries)[i]+" "+e.State.String()+map[bool]string{true: " by " + string(e.HeldBy)}[e.HeldBy != ""])
	}
	return all
}

func TestKeyIsHeldBehindItsFailureAndReleasedInOrder(t *testing.T) {
	each(t, andDirect(holdingModels), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publishKeys("aaba")
		q, h := tp.queue(holdKeys), declining("0/0", "0/3")
		router := q.serve(tp.config(s), h.handle)
		tp.awaitCommits(4)
		require.NoError(t, router.Close())

		tp.publishKeys("ab")
		tp.queue(holdKeys).serve(tp.config(s), h.handle)
		tp.awaitCommits(6)
		require.Equal(t, []string{"0/0 pending", "0/1 held by 0-0", "0/3 held by 0-0", "0/4 held by 0-0"}, q.states())
		require.Equal(t, []string{"0/2", "0/5"}, h.successes())
		handler := "charge"
		if s.direct {
			handler = "" // Only a Router's handlers have names.
		}
		require.Regexp(t, `(?m)^4 +0 +3 behind 0-0 .* `+handler+` +card declined$`, q.command(0, "summary"))
		require.Regexp(t, `0-2 +held behind 0-0`, q.command(0, "preview"))
		for _, o := range []dlq.ProcessOptions{{}, {Handler: h.handle}} {
			_, err := q.Process(q.ctx(), dlq.Query{IDs: []dlq.ID{"0-2"}}, o)
			require.ErrorContains(t, err, "0-2 is held behind 0-0")
		}

		h.decline("0/3")
		require.Equal(t, dlq.Result{Matched: 1, Resolved: 1}, q.process(dlq.Query{IDs: ids(q.preview(dlq.Query{}))}, waiting))
		until(t, "the first to fail is the new head", func() bool { return q.awaitEntries(2)[0].Replays == 1 })
		tp.publishKeys("a")
		tp.awaitCommits(7)
		require.Equal(t, []string{"0/3 pending", "0/4 held by 0-2", "0/6 held by 0-2"}, q.states())

		q.command(0, "ignore", "0-2", "0-3", "--yes")
		q.awaitEntries(0)
		tp.publishKeys("a")
		require.Equal(t, []string{"0/2", "0/5", "0/0", "0/1", "0/6", "0/7"}, h.await(tp, 6))
		require.Len(t, q.letters.records(), 5, "the key is live again")
	})
}

func TestEmptyKeysOtherGroupsAndEarlierOffsetsAreNotHeld(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeys("  aaa")
	tp.publish(2)
	q, h := tp.queue(holdKeys), declining("0/0", "0/3", "0/5")
	router := q.serve(tp.config(plain), h.handle)
	tp.awaitCommits(7)
	require.NoError(t, router.Close())
	require.Equal(t, []string{"0/1", "0/2", "0/6"}, h.successes())

	other, shipping := tp.config(plain), declining()
	other.ConsumerGroup += "-shipping"
	q.serve(other, shipping.handle)
	require.Len(t, shipping.await(tp, 7), 7)

	tp.commit(0, 2, "") // as after a crash
	q.serve(tp.config(plain), h.handle)
	tp.awaitCommits(7)
	require.Equal(t, []int{2, 1, 0}, []int{h.callsOf("0/2"), h.callsOf("0/3"), h.callsOf("0/4")})
	require.Equal(t, []string{"0/0 pending", "0/3 pending", "0/4 held by 0-1", "0/5 pending"}, q.states())
}

func TestKeyWithSteadyTrafficBecomesLiveAgain(t *testing.T) {
	each(t, holdingModels[1:], []membership{cooperative}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		q, h := tp.queue(holdKeys), declining("0/0")
		q.serve(tp.config(s), h.handle)
		traffic := func() { tp.publishKeyed(5, func(int) string { return "a" }) }
		for range 4 {
			traffic()
		}
		q.awaitEntries(20)
		h.decline()
		q.process(everything, dlq.ProcessOptions{})
		until(t, "nothing is held", func() bool {
			traffic()
			return len(q.preview(dlq.Query{Limit: 1})) == 0
		})
		parked := len(q.letters.records())
		traffic()
		for n, uuid := range h.await(tp, tp.total()) {
			require.Equal(t, id{0, n}.String(), uuid)
		}
		require.Len(t, q.letters.records(), parked)
	})
}

func TestHeldMessageWaitsAtMaxPending(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeys("aaab")
	q, h := tp.queue(holdKeys, func(c *dlq.Config) { c.MaxPending = 2 }), declining("0/0")
	require.Contains(t, q.serve(tp.config(byKey), h.handle).logs.await("whose key is held cannot be parked"), "MaxPending")
	require.Equal(t, []string{"0/3"}, h.await(tp, 1))
	q.ignore(dlq.Query{Limit: 1})
	require.Equal(t, []string{"0/3", "0/1", "0/2"}, h.await(tp, 3))
}

func TestNewOwnerDeliversNothingUntilItKnowsTheHolds(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeys("a")
	var w *wire
	q := tp.queue(holdKeys, func(c *dlq.Config) {
		c.OverwriteSaramaConfig = sarama.NewConfig()
		w = tapSarama(c.OverwriteSaramaConfig)
	})
	w.setDown(true)
	m := q.replaysOnly(tp.config(plain))
	q.logs.await("Cannot read the dead-letter queue")
	m.awaitUnready("HoldKeys must read")
	m.expectNothing()
	w.setDown(false)
	m.next().Ack()
	m.awaitReady()
}

func TestHoldKeysRefusesWhatCannotKeepOrder(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	q := tp.queue(holdKeys)
	for want, s := range map[string]setup{"ConsumerGroup": {membership: groupless}, "not batch": inBatches, "not unordered": anyOrder[1]} {
		config := tp.config(s)
		config.DeadLetters = q.Queue
		require.ErrorContains(t, config.Validate(), want)
	}
	require.ErrorContains(t, q.fail(message.NewMessage("x", nil), errDeclined), "HoldKeys needs")
	require.ErrorContains(t, dlq.Config{Brokers: tp.brokers, Topic: "t", RetrySchedule: []time.Duration{-1}}.Validate(), "RetrySchedule")
}

func TestEachKeySucceedsInOrderUnderFailuresOperatorsRebalancesAndRestarts(t *testing.T) {
	each(t, andDirect(holdingModels[1:]), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 3)
		var (
			l     ledger
			order keyOrder
			calls atomic.Uint64
		)
		handler := func(msg *message.Message) error {
			finish, success := order.watch(msg), rand.New(rand.NewPCG(2, calls.Add(1))).IntN(5) > 0
			if finish(success); !success {
				return errDeclined
			}
			l.record(msg)
			return nil
		}
		join := func() (leave func()) {
			q := tp.queue(holdKeys, retrying(30*time.Millisecond))
			member := q.serve(tp.config(s), handler)
			member.logs.await("Joined")
			return func() { require.NoError(t, errors.Join(member.Close(), q.Close())) }
		}

		operator, dice, ignored := tp.queue(), rand.New(rand.NewPCG(3, 4)), map[string]bool{}
		leave := []func(){join()}
		for round := range 12 {
			tp.publishKeyed(12, func(int) string { return strconv.Itoa(dice.IntN(4)) })
			if round%3 != 0 {
				leave[0]()
				leave = leave[1:]
			}
			if round%3 != 1 {
				leave = append(leave, join())
			}
			if entries := operator.preview(dlq.Query{Skip: dice.IntN(5), Limit: 1}); len(entries) > 0 {
				ignored[entryUUIDs(entries)[0]] = true
				operator.ignore(dlq.Query{IDs: ids(entries)})
			}
			operator.process(dlq.Query{Limit: 3}, dlq.ProcessOptions{})
		}
		tp.awaitCommits(144, 144, 144)
		leave[0]()

		pending := map[string]bool{}
		for _, uuid := range entryUUIDs(operator.preview(dlq.Query{})) {
			pending[uuid] = true
		}
		for partition := range int32(3) {
			for n := range 144 {
				i := id{partition, n}
				require.True(t, l.handled[i] != pending[i.String()] || ignored[i.String()] && !pending[i.String()], i.String())
			}
		}
		join()
		until(t, "nothing is pending", func() bool {
			operator.process(everything, dlq.ProcessOptions{})
			return len(operator.preview(dlq.Query{Limit: 1})) == 0
		})
		require.GreaterOrEqual(t, l.count(), tp.total()-len(ignored))
		require.Empty(t, l.repeated)
		require.Empty(t, order.faults)
	})
}

func TestScheduleReplaysAfterEachDelayAndThenLeavesTheEntry(t *testing.T) {
	each(t, eachKind, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(3)
		delays := []time.Duration{200 * time.Millisecond, 400 * time.Millisecond}
		q, h := tp.queue(retrying(delays...)), declining("0/0", "0/1")
		var (
			mu    sync.Mutex
			times []time.Time
		)
		q.serve(tp.config(s), func(msg *message.Message) error {
			if msg.UUID != "0/0" {
				return dlq.Permanent(h.handle(msg))
			}
			mu.Lock()
			defer mu.Unlock()
			times = append(times, time.Now())
			return h.handle(msg)
		})
		tp.awaitCommits(3)
		until(t, "the schedule is over", func() bool {
			entries := q.preview(dlq.Query{})
			return entries[0].Replays+entries[1].Replays == 2
		})
		time.Sleep(quiet)
		require.Equal(t, []int{3, 1}, []int{h.callsOf("0/0"), h.callsOf("0/1")})
		for i, entry := range q.awaitEntries(2) {
			require.Equal(t, []any{dlq.Pending, time.Time{}}, []any{entry.State, entry.DueAt})
			require.GreaterOrEqual(t, times[i+1].Sub(times[i]), delays[i]-time.Millisecond)
		}
	})
}

func TestScheduleSurvivesARestartAndEndsAtAPermanentError(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(2)
	schedule := retrying(3*time.Second, time.Hour)
	q, config := tp.queue(schedule), tp.config(plain)
	m := q.replaysOnly(config)
	for range 2 {
		msg := m.next()
		require.NoError(t, q.fail(msg, errDeclined))
		msg.Ack()
	}
	m.stop()
	operator := tp.queue()
	entry := operator.awaitEntries(2)[0]
	require.WithinDuration(t, entry.FailedAt.Add(3*time.Second), entry.DueAt, time.Millisecond)
	require.Regexp(t, `0-0 +due 20`, operator.command(0, "preview"))

	tp.queue(schedule).serve(config, func(msg *message.Message) error {
		return map[string]error{"0/0": errDeclined, "0/1": dlq.Permanent(errDeclined)}[msg.UUID]
	})
	until(t, "both have run", func() bool { return operator.awaitEntries(2)[1].Replays == 1 })
	entries := operator.preview(dlq.Query{})
	require.WithinDuration(t, time.Now().Add(time.Hour), entries[0].DueAt, patience)
	require.Zero(t, entries[1].DueAt)
}

func TestJobReleasesWhatIsHeldBeforeItEnds(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publishKeys("aaaa")
	q, h := tp.queue(holdKeys), declining("0/0")
	run := func() {
		m := q.replaysOnly(tp.job(byKey)).handle(func(msg *message.Message) {
			if err := h.handle(msg); err == nil || q.fail(msg, err) == nil {
				msg.Ack()
			}
		})
		until(t, "the job has ended", m.ReachedEnd)
		m.stop()
	}
	run()
	h.decline()
	q.process(everything, dlq.ProcessOptions{})
	run()
	require.Equal(t, []string{"0/0", "0/1", "0/2", "0/3"}, h.successes())
}
