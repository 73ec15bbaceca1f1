package tests

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/dlq"
)

// publishKeysAt is publishKeys with a timestamp, as a backfill sets one.
func (tp *topic) publishKeysAt(at time.Time, keys string) {
	var records []*sarama.ProducerMessage
	for _, key := range keys {
		record := tp.nextRecord(0, nil)
		record.Key, record.Timestamp = sarama.StringEncoder(key), at
		records = append(records, record)
	}
	tp.send(records...)
}

// The new records have lower offsets than the held ones, and then the same. As a backfill, they differ from those only in their UUIDs.
func TestKeyStaysHeldAndInOrderWhenItsSourceTopicIsRecreated(t *testing.T) {
	each(t, holdingModels[1:], []membership{eager}, func(t *testing.T, s setup) {
		eitherWay(t, "backfill", func(t *testing.T, backfill bool) {
			eitherWay(t, "restarted", func(t *testing.T, restarted bool) {
				tp, h := newTopic(t, 1), declining("0/2")
				var at time.Time
				if backfill {
					at = time.Now().Add(-time.Hour)
				}
				tp.publishKeysAt(at, "xyaa")
				q := tp.queue(holdKeys)
				router := q.serve(tp.config(s), h.handle)
				tp.awaitCommits(4)
				restart := func(between func()) {
					require.NoError(t, errors.Join(router.Close(), q.Close()))
					between()
					q = tp.queue(holdKeys)
					router = q.serve(tp.config(s), h.handle)
				}
				if restarted {
					restart(func() { tp.wipe(true) })
				} else {
					tp.wipe(true)
				}
				tp.publishKeysAt(at, "aaaaa")
				tp.awaitCommits(5)
				require.ElementsMatch(t, []string{"0/0", "0/1"}, h.successes())
				require.Len(t, q.preview(dlq.Query{}), 7)

				restart(func() { tp.commit(0, 0, "") }) // as after a crash
				tp.awaitCommits(5)
				require.Len(t, q.letters.records(), 7)
				h.decline()
				q.process(everything, dlq.ProcessOptions{})
				for i, uuid := range h.await(tp, 9)[2:] {
					require.Equal(t, "0/"+strconv.Itoa(i+2), uuid)
				}
			})
		})
	})
}

func TestRepeatedRecordWithALaterTimestampStillComesBeforeItsKeysHead(t *testing.T) {
	t.Parallel()
	tp, h := newTopic(t, 1), declining("0/1")
	tp.publishKeysAt(time.Now().Add(10*time.Minute), "a")
	tp.publishKeys("a")
	q := tp.queue(holdKeys)
	router := q.serve(tp.config(plain), h.handle)
	tp.awaitCommits(2)
	require.NoError(t, router.Close())
	tp.commit(0, 0, "")
	q.serve(tp.config(plain), h.handle)
	tp.awaitCommits(2)
	require.Equal(t, []string{"0/0", "0/0"}, h.successes())
	require.Equal(t, []string{"0/1 pending"}, q.states())
}

func TestQueueOnOtherBrokersTellsANewSourceRecordByItsTimestamp(t *testing.T) {
	t.Parallel()
	tp, h := newFakeTopic(t, 1), declining("0/1")
	elsewhere := clusterAt(t, "")
	q := tp.queue(holdKeys, func(c *dlq.Config) { c.Brokers = elsewhere.brokers })
	elsewhere.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: tp.name, Err: kerr.TopicAuthorizationFailed})
	tp.publishKeys("aa")
	for _, between := range []func(){func() { tp.commit(0, 0, "") }, func() { tp.wipe(true); tp.publishKeys("ab") }, func() {}} {
		router := q.serve(tp.config(plain), h.handle)
		tp.awaitCommits(2)
		require.NoError(t, router.Close())
		between()
	}
	require.Equal(t, []string{"0/0", "0/0", "0/3"}, h.successes())
	require.Equal(t, []string{"0/1 pending", "0/2 held by 0-0"}, q.states())
}
