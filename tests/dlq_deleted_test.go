package tests

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/dlq"
)

// wipe deletes the topic, and with again creates it anew.
func (tp *topic) wipe(again bool, settings ...string) {
	tp.t.Helper()
	require.NoError(tp.t, tp.admin.DeleteTopic(tp.name))
	until(tp.t, "the topic is gone", func() bool {
		topics, err := tp.admin.DescribeTopics([]string{tp.name})
		return err == nil && errors.Is(topics[0].Err, sarama.ErrUnknownTopicOrPartition)
	})
	if again {
		tp.create(tp.partitions, settings...)
	}
}

func eitherWay(t *testing.T, name string, test func(*testing.T, bool)) {
	for _, yes := range []bool{false, true} {
		t.Run(fmt.Sprint(name, "=", yes), func(t *testing.T) {
			t.Parallel()
			test(t, yes)
		})
	}
}

func TestKeysAreHeldAfterTheQueuesTopicIsDeleted(t *testing.T) {
	each(t, holdingModels, []membership{eager}, func(t *testing.T, s setup) {
		eitherWay(t, "recreated", func(t *testing.T, recreated bool) {
			tp := newTopic(t, 1)
			tp.publishKeys("a")
			q, h := tp.queue(holdKeys), declining("0/0", "0/1")
			q.serve(tp.config(s), h.handle)
			tp.awaitCommits(1)

			q.letters.wipe(recreated)
			tp.publishKeys("bbb")
			tp.awaitCommits(4)
			require.Empty(t, h.successes())
			require.Equal(t, []string{"0/1 pending", "0/2 held by 0-0", "0/3 held by 0-0"}, q.states())
			require.Contains(t, q.logs.await("topic is gone"), "ERROR")

			h.decline()
			q.process(everything, dlq.ProcessOptions{})
			h.await(tp, 1)
			tp.publishKeys("ba")
			got := h.await(tp, 5)
			require.Contains(t, got, "0/5")
			require.Equal(t, "0/1 0/2 0/3 0/4", strings.Join(strings.Fields(strings.Replace(strings.Join(got, " "), "0/5", "", 1)), " "))
		})
	})
}

func TestKeyThatWaitsForAReleaseGoesOnWhenTheQueuesTopicIsDeleted(t *testing.T) {
	t.Parallel()
	tp, h := newFakeTopic(t, 1), declining("0/0")
	tp.publishKeys("aa")
	q := tp.queue(holdKeys)
	q.serve(tp.config(plain), h.handle)
	tp.awaitCommits(2)
	q.ignore(dlq.Query{IDs: []dlq.ID{"0-1"}}) // so that the consumer has read both
	tp.publishKeys("a")
	tp.awaitCommits(3)
	pending, err := q.Len(q.ctx()) // Len reads for the consumer too, so the fault meets only the loading of the release.
	require.NoError(t, err)
	require.Equal(t, 2, pending)

	fault := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: q.letters.name, Err: kerr.LeaderNotAvailable, Count: -1})
	q.state.put(q.letters.id()+"/0-0/resolved", `{"version":1}`)
	until(t, "the release is being loaded", func() bool { return fault.Hits() > 0 })
	q.letters.wipe(false)
	fault.Remove()
	tp.publishKeys("a")
	require.Equal(t, []string{"0/3"}, h.await(tp, 1))
}

// eachLossOfState deletes the state topic under a service that goes on, or between two.
func eachLossOfState(t *testing.T, option func(*dlq.Config), test func(t *testing.T, tp *topic, h *till, lose func() *queue)) {
	t.Parallel()
	eitherWay(t, "restarted", func(t *testing.T, restarted bool) {
		eitherWay(t, "recreated", func(t *testing.T, recreated bool) {
			tp, h := newTopic(t, 1), declining()
			q := tp.queue(option)
			router := q.serve(tp.config(plain), h.handle)
			test(t, tp, h, func() *queue {
				if restarted {
					require.NoError(t, errors.Join(router.Close(), q.Close()))
				}
				q.state.wipe(recreated, "cleanup.policy=compact")
				if restarted {
					q = tp.queue(option)
					q.serve(tp.config(plain), h.handle)
				}
				line := q.logs.await("pending again")
				for _, want := range []string{"ERROR", q.state.name, "process", "ignore"} {
					require.Contains(t, line, want)
				}
				time.Sleep(2 * quiet) // Nothing may run by itself meanwhile.
				return q
			})
		})
	})
}

func TestDeletedStateTopicRestartsNoSchedule(t *testing.T) {
	eachLossOfState(t, retrying(quiet), func(t *testing.T, tp *topic, h *till, lose func() *queue) {
		failOnce := func(uuid string) {
			h.decline(uuid)
			tp.publish(1)
			until(t, "it has failed", func() bool { return h.callsOf(uuid) > 0 })
			h.decline()
		}
		failOnce("0/0")
		failOnce("0/1")
		h.await(tp, 2)
		tp.queue().awaitEntries(0)

		q := lose()
		require.Equal(t, []string{"0/0", "0/1"}, h.successes())
		require.Zero(t, q.awaitEntries(2)[0].DueAt)
		require.Regexp(t, `warning: .*\.state" was deleted.*up to \[0-1\]`, q.command(0, "process", "--all", "--dry-run"))

		failOnce("0/2")
		require.Equal(t, "0/2", h.await(tp, 3)[2], "a new entry has its schedule")
		q.ignore(dlq.Query{IDs: []dlq.ID{"0-0"}})
		require.Equal(t, 1, q.process(dlq.Query{IDs: []dlq.ID{"0-1"}}, waiting).Resolved)
		q.awaitEntries(0)
		require.Equal(t, []string{"0/0", "0/1", "0/2", "0/1"}, h.successes())
		require.NotContains(t, q.command(0, "summary"), "warning")
	})
}

func TestDeletedStateTopicReleasesNothingUntilItIsAsked(t *testing.T) {
	eachLossOfState(t, holdKeys, func(t *testing.T, tp *topic, h *till, lose func() *queue) {
		h.decline("0/0")
		tp.publishKeys("aaaa")
		tp.awaitCommits(4)
		h.decline()
		operator := tp.queue()
		operator.process(everything, waiting)
		operator.awaitEntries(0)

		q := lose()
		q.ignore(dlq.Query{Limit: 1})
		time.Sleep(2 * quiet) // Nothing may be released meanwhile.
		tp.publishKeys("ab")
		tp.awaitCommits(6)
		require.Equal(t, []string{"0/0", "0/1", "0/2", "0/3", "0/5"}, h.successes())
		require.Equal(t, []string{"0/1 pending", "0/2 held by 0-1", "0/3 held by 0-1", "0/4 held by 0-1"}, q.states())

		q.command(0, "process", "--all", "--wait", "--yes")
		require.Equal(t, []string{"0/1", "0/2", "0/3", "0/4"}, h.await(tp, 9)[5:])
	})
}

func TestStateTopicThatCameLateIsNotTakenForDeleted(t *testing.T) {
	t.Parallel()
	tp, h := newFakeTopic(t, 1), declining("0/0")
	tp.publishKeys("aa")
	q := tp.queue(holdKeys, retrying(time.Millisecond))
	refusal := tp.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Topic: q.state.name, Err: kerr.TopicAuthorizationFailed, Count: -1})
	router := q.serve(tp.config(plain), h.handle)
	tp.awaitCommits(2)
	q.logs.await("not yet ignored or processed")
	require.NoError(t, errors.Join(router.Close(), q.Close()))

	refusal.Remove()
	h.decline()
	q = tp.queue(holdKeys, retrying(time.Millisecond))
	q.serve(tp.config(plain), h.handle)
	require.Equal(t, []string{"0/0", "0/1"}, h.await(tp, 2))
	require.Empty(t, q.logs.matching("pending again"))
}

func TestOperationStopsWhenATopicIsRecreatedUnderIt(t *testing.T) {
	t.Parallel()
	eitherWay(t, "state", func(t *testing.T, state bool) {
		q, calls := newTopic(t, 1).queue(), 0
		q.park("a", "b", "c")
		_, err := q.Process(q.ctx(), everything, dlq.ProcessOptions{Edit: func(dlq.Entry) (*sarama.ConsumerMessage, error) {
			if calls++; calls == 1 {
				map[bool]*topic{false: q.letters, true: q.state}[state].wipe(true)
				time.Sleep(quiet) // The edit is slow, so Process looks at the topics again.
			}
			return nil, nil
		}, Handler: declining().handle})
		require.ErrorContains(t, err, map[bool]string{false: `.dlq"`, true: `.state"`}[state]+": the topic was deleted or recreated")
		require.Equal(t, 1, calls)
		q.logs.await("is gone")
	})
}

// After a truncation, the state topic has facts about a lost letter under the ID of its successor.
func TestFactsAboutALostLetterDoNotApplyToItsSuccessor(t *testing.T) {
	t.Parallel()
	tp, h := newTopic(t, 1), declining()
	q := tp.queue()
	q.fill(2, 10)
	q.state.create(1, "cleanup.policy=compact")
	q.state.put(q.letters.id()+"/0-0/resolved", `{"version":1,"letter":7}`)
	q.state.put(q.letters.id()+"/0-1/failed", `{"version":1,"letter":8,"request":4,"replays":4,"error":"of the lost one"}`)
	q.state.put(q.letters.id()+"/0-1/requested", `{"version":1,"letter":8,"request":5}`)
	require.Equal(t, []string{"0/0 pending", "0/1 pending"}, q.states())

	q.process(everything, dlq.ProcessOptions{})
	require.Equal(t, []string{"0/0 queued", "0/1 queued"}, q.states())
	letter := q.letters.records()[0] // its stamp, as the format's documentation gives it
	stamp := crc32.Checksum(append(binary.BigEndian.AppendUint64(nil, uint64(letter.Timestamp.UnixMilli())), letter.Value...), crc32.MakeTable(crc32.Castagnoli))
	require.Contains(t, string(q.facts()[3].Value), fmt.Sprintf(`"letter":%d,`, stamp))
	q.serve(tp.config(plain), h.handle)
	require.Equal(t, []string{"0/0", "0/1"}, h.await(tp, 2))
	q.awaitEntries(0)
}

// Such letters name no state topic, so only the consumer that saw the deletion can tell the operator.
func TestLettersOfTheFirstReleaseCanBeProcessedAfterTheirStateTopicIsDeleted(t *testing.T) {
	t.Parallel()
	tp, h := newTopic(t, 1), declining()
	q := tp.queue(holdKeys)
	q.letters.create(1)
	q.state.create(1, "cleanup.policy=compact")
	tp.publishKeys("aaa")
	tp.commit(0, 3, "")
	for offset, held := range []string{"false", "true", "true"} {
		letter := q.letter(0, offset, nil, "millrace-dlq-holds-key", "true", "millrace-dlq-held", held)
		letter.Key = sarama.StringEncoder("a")
		q.letters.send(letter)
	}
	tp.publishKeys("b")
	q.serve(tp.config(plain), h.handle)
	h.await(tp, 1)

	q.state.wipe(true, "cleanup.policy=compact")
	until(t, "the operator is told", func() bool { return strings.Contains(q.command(0, "summary"), "up to [0-2] (3 in all)") })
	require.Contains(t, q.command(0, "preview", "--limit", "1"), "some entries", "it has not read to the end")
	q.command(0, "process", "--all", "--wait", "--yes")
	require.Equal(t, []string{"0/3", "0/0", "0/1", "0/2"}, h.await(tp, 4))
}
