package tests

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

func TestQueueThatDoesNotExistIsEmptyAndStaysUncreated(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	q := tp.queue()
	require.Equal(t, []dlq.Entry{}, q.preview(dlq.Query{Skip: 5}))
	rows, err := q.Summary(t.Context(), dlq.Query{})
	require.NoError(t, err)
	require.Empty(t, rows)
	require.Zero(t, q.ignore(dlq.Query{Limit: 1}))
	require.Zero(t, q.process(everything, waiting))
	require.Zero(t, q.prune())
	_, err = q.Ignore(t.Context(), dlq.Query{IDs: []dlq.ID{"0-0"}})
	require.ErrorContains(t, err, "unknown ID 0-0")

	topics, err := tp.admin.DescribeTopics([]string{q.letters.name, q.state.name})
	require.NoError(t, err)
	for _, topic := range topics {
		require.Equal(t, sarama.ErrUnknownTopicOrPartition, topic.Err)
	}
}

func TestPreviewFiltersAndPages(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1)
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	var records []*sarama.ProducerMessage
	for i, more := range [][]string{
		{}, {"millrace-dlq-group", "shipping"}, {"millrace-dlq-handler", "refund"},
		{"millrace-dlq-error", "timeout\nat line 1"}, {"millrace-dlq-error", "timeout\nat line 2"}, {"millrace-dlq-topic", "other"},
	} {
		records = append(records, q.letter(0, i, nil, append(more, "millrace-dlq-failed-at", noon.Add(time.Duration(i)*time.Hour).Format(time.RFC3339))...))
	}
	records[1].Key, records[2].Key = sarama.StringEncoder("k"), sarama.ByteEncoder{}
	q.letters.send(records...)

	for _, c := range []struct {
		query dlq.Query
		want  []dlq.ID
	}{
		{dlq.Query{Limit: 1}, []dlq.ID{"0-0"}},
		{dlq.Query{Skip: 2, Limit: 2}, []dlq.ID{"0-2", "0-3"}},
		{dlq.Query{Skip: 6}, nil},
		{dlq.Query{After: "0-3", Limit: 5}, []dlq.ID{"0-4", "0-5"}},
		{dlq.Query{After: "0-99"}, nil},
		{dlq.Query{IDs: []dlq.ID{"0-4", " 0-1", "0-4"}}, []dlq.ID{"0-1", "0-4"}},
		{dlq.Query{IDs: []dlq.ID{"0-4", "0-1"}, Group: "shipping"}, []dlq.ID{"0-1"}},
		{dlq.Query{Handler: "refund"}, []dlq.ID{"0-2"}},
		{dlq.Query{Topic: "other"}, []dlq.ID{"0-5"}},
		{dlq.Query{ErrorContains: "time", Skip: 1}, []dlq.ID{"0-4"}},
		{dlq.Query{Key: []byte("k")}, []dlq.ID{"0-1"}},
		{dlq.Query{Key: []byte{}}, []dlq.ID{"0-2"}},
		{dlq.Query{Since: noon.Add(time.Hour), Until: noon.Add(3 * time.Hour)}, []dlq.ID{"0-1", "0-2"}},
	} {
		require.Equal(t, c.want, ids(q.preview(c.query)), "%+v", c.query)
	}

	q.process(dlq.Query{IDs: []dlq.ID{"0-4"}}, dlq.ProcessOptions{})
	rows, err := q.Summary(t.Context(), dlq.Query{Group: q.source.group})
	require.NoError(t, err)
	require.Equal(t, []dlq.SummaryRow{
		{Group: q.source.group, Handler: "charge", Error: "card declined", Count: 2, Oldest: noon},
		{Group: q.source.group, Handler: "charge", Error: "timeout", Count: 2, Queued: 1, Oldest: noon.Add(3 * time.Hour)},
		{Group: q.source.group, Handler: "refund", Error: "card declined", Count: 1, Oldest: noon.Add(2 * time.Hour)},
	}, rows)
}

func TestQueueOfManyPartitionsPagesOldestFirst(t *testing.T) {
	t.Parallel()
	tp := newCluster(t).missingTopic()
	q := tp.queue()
	q.letters.create(3)
	var want []string
	for i := range 24 {
		want = append(want, fmt.Sprint(i))
		q.park(want[i])
		parkedAt := time.Now().UnixMilli()
		until(t, "the next record would get a later timestamp", func() bool { return time.Now().UnixMilli() > parkedAt })
	}

	var got []string
	for page := q.preview(dlq.Query{Limit: 5}); len(page) > 0; page = q.preview(dlq.Query{Limit: 5, After: page[len(page)-1].ID}) {
		got = append(got, entryUUIDs(page)...)
		q.ignore(dlq.Query{IDs: ids(page[len(page)-1:])})
	}
	require.Equal(t, want, got)
	require.Equal(t, 19, q.ignore(everything).Resolved)
	require.Equal(t, 24, q.prune())
}

func TestIgnoreTakesAnyEntriesInAnyOrder(t *testing.T) {
	t.Parallel()
	q := newCluster(t).missingTopic().queue()
	q.park("a", "b", "c", "d", "e")
	require.Equal(t, dlq.Result{Matched: 2, Resolved: 2}, q.ignore(dlq.Query{IDs: []dlq.ID{"0-3", "0-1"}}))
	require.Zero(t, q.ignore(dlq.Query{IDs: []dlq.ID{"0-3"}}), "already resolved")
	_, err := q.Ignore(t.Context(), dlq.Query{IDs: []dlq.ID{"0-0", "0-77", "4-0"}})
	require.ErrorContains(t, err, "unknown ID 0-77, 4-0")
	require.Equal(t, []string{"a", "c", "e"}, entryUUIDs(q.preview(dlq.Query{})))

	require.Zero(t, q.prune(), "a is pending")
	q.ignore(dlq.Query{Limit: 1})
	require.Equal(t, 2, q.prune())
	require.Equal(t, []string{"c", "e"}, entryUUIDs(q.preview(dlq.Query{After: "0-0"})))
	require.Len(t, q.letters.records(), 3)

	live := map[string]bool{}
	for _, record := range q.facts() {
		if live[string(record.Key)] = true; record.Value == nil {
			delete(live, string(record.Key))
		}
	}
	require.Len(t, live, 1, "the state of d")
}

func TestRefusedWriteFailsTheOperationAndTheEntryStays(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(2, 10)
	q.state.create(1, "cleanup.policy=compact")
	allow := q.state.refuseWrites()

	result, err := q.Ignore(q.ctx(), everything)
	require.ErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)
	require.ErrorContains(t, err, q.state.name)
	require.Equal(t, dlq.Result{Matched: 2}, result)
	h := declining()
	allow()
	_, err = q.Process(q.ctx(), everything, dlq.ProcessOptions{Handler: func(msg *message.Message) error {
		allow = q.state.refuseWrites()
		return h.handle(msg)
	}})
	require.ErrorContains(t, err, "0-0 was handled, but stays pending")
	require.Len(t, h.successes(), 1)
	_, err = q.Process(q.ctx(), everything, dlq.ProcessOptions{ToTopic: "no-such-" + q.source.name})
	require.ErrorContains(t, err, "does not exist")
	require.Len(t, q.preview(dlq.Query{}), 2)

	allow()
	require.Equal(t, 2, q.ignore(everything).Resolved)
}

func TestProcessInPlace(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.fill(6, 10)
	var (
		seen     []string
		progress []dlq.Result
	)
	o := dlq.ProcessOptions{
		DryRun: true, Rate: 50,
		Edit: func(e dlq.Entry) (*sarama.ConsumerMessage, error) {
			if e.ID == "0-0" {
				return nil, dlq.ErrIgnore
			}
			return withValue("edit of " + string(e.ID))(e)
		},
		Handler: func(msg *message.Message) error {
			offset, _ := millrace.MessagePartitionOffsetFromCtx(msg.Context())
			seen = append(seen, fmt.Sprint(offset, " ", string(msg.Payload)))
			switch offset {
			case 2:
				panic("no ink")
			case 3:
				msg.Nack()
			case 4:
				return q.fail(msg, errors.New("inside the middleware"))
			}
			return nil
		},
		OnProgress: func(r dlq.Result) { progress = append(progress, r) },
	}
	require.Equal(t, dlq.Result{Matched: 6}, q.process(everything, o))
	require.Empty(t, seen)
	require.Len(t, q.preview(dlq.Query{}), 6)

	o.DryRun, progress = false, nil
	began := time.Now()
	require.Equal(t, dlq.Result{Matched: 6, Resolved: 3, Failed: 3}, q.process(everything, o))
	require.GreaterOrEqual(t, time.Since(began), 5*time.Second/50)
	require.Equal(t, []string{"1 edit of 0-1", "2 edit of 0-2", "3 edit of 0-3", "4 edit of 0-4", "5 edit of 0-5"}, seen)
	require.Len(t, progress, 7)
	for i, entry := range q.awaitEntries(3) {
		require.Contains(t, entry.Error, []string{"panic: no ink", "nacked", "inside the middleware"}[i])
		require.Equal(t, make([]byte, 10), entry.Record.Value, "an edit is for one run")
	}
}

func TestLongProcessPassesOverWhatIsIgnoredMeanwhile(t *testing.T) {
	t.Parallel()
	q, h := newTopic(t, 1).queue(), declining()
	q.fill(3, 10)
	result := q.process(everything, dlq.ProcessOptions{Rate: 3, Handler: func(msg *message.Message) error {
		q.ignore(dlq.Query{IDs: []dlq.ID{"0-1"}})
		return h.handle(msg)
	}})
	require.Equal(t, dlq.Result{Matched: 2, Resolved: 2}, result)
	require.Equal(t, []string{"0/0", "0/2"}, h.successes())
}

func TestRepublishedRecordReturnsToItsPartition(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 4).queue()
	q.fill(8, 10)
	q.process(dlq.Query{Skip: 1, All: true}, dlq.ProcessOptions{ToTopic: q.source.name})
	q.source.requireEnds(millrace.PartitionOffset{0: 1, 1: 2, 2: 2, 3: 2})
}

func TestQueueNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	nowhere := []string{"127.0.0.1:1"}
	for want, config := range map[string]dlq.Config{
		"Brokers":     {Topic: "t"},
		`Topic ""`:    {Brokers: nowhere},
		`Topic "a b"`: {Brokers: nowhere, Topic: "a b"},
		"MaxAttempts": {Brokers: nowhere, Topic: "t", MaxAttempts: -1},
		"MaxPending":  {Brokers: nowhere, Topic: "t", MaxPending: -1},
	} {
		_, err := dlq.New(config, nil)
		require.ErrorContains(t, err, want)
	}
	_, err := millrace.NewSubscriber(millrace.SubscriberConfig{Brokers: nowhere, DeadLetters: (*dlq.Queue)(nil)}, nil)
	require.ErrorContains(t, err, "DeadLetters")

	q, err := dlq.New(dlq.Config{Brokers: nowhere, Topic: "t"}, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, q.Close()) }()
	for want, c := range map[string]struct {
		query   dlq.Query
		options dlq.ProcessOptions
	}{
		"127.0.0.1:1":           {query: everything},
		"set IDs, Limit or All": {query: dlq.Query{Group: "billing"}},
		"Query.Limit":           {query: dlq.Query{Limit: -1}},
		`"42" is not an ID`:     {query: dlq.Query{IDs: []dlq.ID{"42"}}},
		"not both":              {everything, dlq.ProcessOptions{ToTopic: "u", Handler: declining().handle}},
		"the queue's own":       {everything, dlq.ProcessOptions{ToTopic: "t"}},
		"Rate":                  {everything, dlq.ProcessOptions{Rate: math.NaN()}},
	} {
		_, err := q.Process(t.Context(), c.query, c.options)
		require.ErrorContains(t, err, want)
	}
	_, err = q.Ignore(t.Context(), dlq.Query{})
	require.ErrorContains(t, err, "set IDs, Limit or All")
}
