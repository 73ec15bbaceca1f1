package tests

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
)

// lastOfEachKey returns what compaction would leave of the topic.
func (tp *topic) lastOfEachKey() map[string]string {
	last := map[string]string{}
	for _, record := range tp.records() {
		last[string(record.Key)] = string(record.Value)
		if record.Value == nil {
			delete(last, string(record.Key))
		}
	}
	return last
}

// oldRecord returns a record for the reports' partition that was written some days ago.
func (tp *topic) oldRecord(key string, days int) *sarama.ProducerMessage {
	return &sarama.ProducerMessage{
		Topic: tp.name, Partition: int32(tp.partitions - 1), Timestamp: time.Now().AddDate(0, 0, -days),
		Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(`{"format":1,"data":{}}`),
	}
}

func TestControlTopicIsCreatedCompactedWithItsReportsApart(t *testing.T) {
	t.Parallel()
	operator, m := halfPaused(newTopic(t, 2))
	require.Equal(t, []string{"compact", "600000"}, []string{operator.records.setting("cleanup.policy"), operator.records.setting("segment.ms")})
	for _, record := range operator.records.records() {
		require.Equal(t, strings.HasPrefix(string(record.Key), "report/"), record.Partition == 1, string(record.Key))
	}
	require.Empty(t, m.control.logs.matching("ERROR"))
}

func TestControlTopicOfAnyNumberOfPartitionsWorks(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{1, 5} {
		t.Run(fmt.Sprint(partitions), func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 2)
			tp.steerer().records.create(partitions, "cleanup.policy=compact")
			operator, m := halfPaused(tp, doNotCreateControlTopic)
			m.requireHalfPaused(tp)
			operator.skip(0, control.SkipOptions{})

			operator.records.grow(partitions + 1)
			operator.requireApplied(1)(operator.Resume(operator.ctx(), operator.whole(), control.ResumeOptions{}))
			require.Empty(t, slices.Concat(m.logs.matching("ERROR"), m.control.logs.matching("ERROR")))
		})
	}
}

func TestControlWorksWhereTopicSettingsAreRefused(t *testing.T) {
	t.Parallel()
	for refused, policy := range map[string]string{"segment.bytes": "compact", "segment.ms": "compact", "cleanup.policy=compact": "delete"} {
		t.Run(refused, func(t *testing.T) {
			t.Parallel()
			tp := newFakeTopic(t, 2)
			tp.fake.ControlKey(int16(kmsg.CreateTopics), func(request kmsg.Request) (kmsg.Response, error, bool) {
				tp.fake.KeepControl()
				topic, response := request.(*kmsg.CreateTopicsRequest).Topics[0], request.ResponseKind().(*kmsg.CreateTopicsResponse)
				response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new("refused: " + refused)}}
				return response, nil, slices.ContainsFunc(topic.Configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool {
					return strings.HasPrefix(c.Name+"="+*c.Value, refused)
				})
			})
			operator, m := halfPaused(tp)
			require.Equal(t, policy, operator.records.setting("cleanup.policy"))
			require.Contains(t, m.control.logs.await("other settings"), refused)
			require.Empty(t, slices.Concat(m.logs.matching("ERROR"), m.control.logs.matching("ERROR")))
		})
	}
}

func TestControlTopicWhoseOrdersWouldExpireIsLoggedOnce(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.steerer().records.create(2, "cleanup.policy=delete", "retention.ms=604800000")
	_, m := halfPaused(tp)
	require.Contains(t, m.control.logs.await("records expire"), "retention.ms=604800000")
	require.Len(t, m.control.logs.matching("ERROR"), 1)
}

func TestControlTopicHoldsNothingOfAMessage(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.send(&sarama.ProducerMessage{
		Topic: tp.name, Key: sarama.StringEncoder("private-key"), Value: sarama.StringEncoder("private-value"),
		Headers: headers(millrace.UUIDHeaderKey, "private-uuid", "private-header", "private-text"),
	})
	operator := tp.steerer()
	sub, _ := newSubscriber(t, tp.steered(plain))
	runRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("charge", tp.name, sub, func(*message.Message) error { return errors.New("card declined") }).AddMiddleware(control.Middleware)
	})
	operator.awaitStuck(0)
	operator.skip(0, control.SkipOptions{})

	var stored strings.Builder
	for _, record := range operator.records.records() {
		fmt.Fprintf(&stored, "%s %s %d\n", record.Key, record.Value, len(record.Headers))
	}
	require.Contains(t, stored.String(), "card declined")
	require.NotContains(t, stored.String(), "private")
	require.NotContains(t, stored.String(), "cHJpdmF0", "that is the same in base64")
}

func TestMembersThatComeAndGoLeaveNoMoreKeysThanPartitions(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator := tp.steerer()
	for range 3 {
		members := []*member{tp.subscribe(tp.steered(plain)), tp.subscribe(tp.steered(plain)), tp.subscribe(tp.steered(plain))}
		operator.awaitReports(3)
		for _, m := range members {
			m.stop()
		}
	}
	prefix := "report/" + tp.group + "/"
	require.ElementsMatch(t, []string{prefix + "*/*", prefix + tp.name + "/0", prefix + tp.name + "/1"}, slices.Collect(maps.Keys(operator.records.lastOfEachKey())))
}

func TestReportsThatAreAWeekOldAreSweptAndNothingElseIs(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{1, 2} {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			records := tp.steerer().records
			records.create(partitions, "cleanup.policy=compact")
			records.send(records.oldRecord("pause/gone/*/*", 30), records.oldRecord("report/gone/t/0", 8), records.oldRecord("report/back/t/0", 8),
				records.oldRecord("report/stopped/t/0", 6), records.oldRecord("report/back/t/0", 1))
			tp.subscribe(tp.steered(plain))
			until(t, "the old report is deleted", func() bool { return records.lastOfEachKey()["report/gone/t/0"] == "" })
			require.Subset(t, slices.Collect(maps.Keys(records.lastOfEachKey())), []string{"pause/gone/*/*", "report/back/t/0", "report/stopped/t/0"})
		})
	}
}

func TestTopicThatIsNotCompactedLosesOnlyOldReports(t *testing.T) {
	t.Parallel()
	for name, third := range map[string]struct {
		key  string
		days int
	}{"a newer report": {"report/g/t/0", 6}, "a foreign record": {"customer-7", 8}} {
		t.Run("before "+name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			records := tp.steerer().records
			records.create(2, "cleanup.policy=delete", "retention.ms=-1")
			records.send(records.oldRecord("report/g/t/0", 9), records.oldRecord("report/g/t/0", 8), records.oldRecord(third.key, third.days), records.oldRecord("report/g/t/1", 8))
			tp.subscribe(tp.steered(plain))
			var oldest int64
			until(t, "the old reports are deleted", func() bool {
				oldest, _ = tp.client.GetOffset(records.name, 1, sarama.OffsetOldest)
				return oldest > 0
			})
			require.EqualValues(t, 2, oldest)
		})
	}
}

func TestStatusFindsAReportBehindThoseOfAMemberWhoseClockIsWrong(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	operator, m := halfPaused(tp)
	require.NoError(t, m.control.Close()) // So its report stays behind the others.
	others := make([]*sarama.ProducerMessage, 300)
	for i := range others {
		others[i] = operator.records.oldRecord(fmt.Sprint("report/other/t/", i%10), map[bool]int{true: 1}[i%10 == 2])
	}
	operator.records.send(others...)
	require.NotZero(t, operator.status().Members[0].ReportedAt)
}

func TestPatternDoesNotMatchTheControlTopic(t *testing.T) {
	t.Parallel()
	eitherWay(t, "it exists first", func(t *testing.T, exists bool) {
		f := newFamily(t)
		orders := f.add("orders", 1)
		client, config := orders.steerer(), f.config(plain)
		if exists {
			client.records.create(2, "cleanup.policy=compact")
		}
		config.Control = client.Client
		reader := f.start(config).read(f.pattern())
		until(t, "the control topic exists", client.records.exists)
		reader.requireReadingOnly(orders, f.add("refunds", 1))
	})
}
