package tests

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/dlq"
)

// holding returns a queue in which the first of the keys' records is a head, with its consumer stopped.
func holding(tp *topic, keys string) *queue {
	tp.publishKeys(keys)
	q := tp.queue(holdKeys)
	router := q.serve(tp.config(plain), declining("0/0").handle)
	tp.awaitCommits(int64(len(keys)))
	require.NoError(tp.t, router.Close())
	return q
}

func TestWhatACrashRepeatsEndsWithTheNewestMessage(t *testing.T) {
	each(t, holdingModels, []membership{eager}, func(t *testing.T, s setup) {
		tp, h := newTopic(t, 1), declining()
		q := holding(tp, "aa")
		tp.commit(0, 0, "")
		q.ignore(dlq.Query{Limit: 1})
		q.serve(tp.config(s), h.handle)
		tp.awaitCommits(2)
		require.Equal(t, []string{"0/1", "0/0", "0/1"}, h.successes())
	})
}

func TestIgnoringHeadsWithWhatTheyHoldRunsNothing(t *testing.T) {
	t.Parallel()
	tp, h := newTopic(t, 1), declining()
	q := tp.queue(holdKeys)
	q.letters.create(1)
	var records []*sarama.ProducerMessage
	for i := range 8000 {
		records = append(records, q.letter(0, i, nil, "millrace-dlq-holds-key", "true", "millrace-dlq-held", strconv.FormatBool(i >= 2000)))
		records[i].Key = sarama.StringEncoder(strconv.Itoa(i % 2000))
	}
	q.letters.send(records...)
	tp.publishKeys("z")
	q.serve(tp.config(byKey), h.handle)
	h.await(tp, 1)
	require.Equal(t, 8000, tp.queue().ignore(everything).Resolved)
	time.Sleep(quiet)
	require.Len(t, h.successes(), 1)
}

func TestHeldRecordThatTheHookSkipsIsSkippedAtItsRelease(t *testing.T) {
	t.Parallel()
	tp, h := newTopic(t, 1), declining()
	q, config := holding(tp, "aaa"), tp.config(plain)
	config.Unmarshaler = rejecting("0/1")
	config.OnUnmarshalError = func(context.Context, *sarama.ConsumerMessage, error) error { return nil }
	q.serve(config, h.handle)
	q.ignore(dlq.Query{Limit: 1})
	q.awaitEntries(0)
	require.Equal(t, []string{"0/2"}, h.successes())
}

func TestBrokerThatDeniesEitherTopicNeitherRevivesNorReleases(t *testing.T) {
	t.Parallel()
	for _, denied := range []func(*queue) *topic{func(q *queue) *topic { return q.state }, func(q *queue) *topic { return q.letters }} {
		tp, h := newFakeTopic(t, 1), declining()
		q := holding(tp, "aaa")
		q.ignore(dlq.Query{Limit: 2})
		require.NoError(t, q.Close())
		tp.publishKeys("a")
		denied(q).denyExistence(2)
		tp.queue(holdKeys).serve(tp.config(plain), h.handle)
		require.Equal(t, []string{"0/2", "0/3"}, h.await(tp, 2))
	}
}
