package tests

import (
	"strconv"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/dlq"
)

// A hosted cluster's policy refuses the setting that a topic's name has between "refuses." and "_", as testdata/HostedPolicy.java does.
func refusedByPolicy(topic, name, value string) bool {
	number, _ := strconv.Atoi(value)
	return strings.Contains(topic, "refuses."+name+"_") && map[string]bool{
		"segment.bytes": number < 50<<20, "max.message.bytes": number > 1<<20+12,
		"retention.bytes": number < 0, "retention.ms": number < 0, "cleanup.policy": value == "compact",
	}[name]
}

func (c *cluster) topicThatRefuses(setting string) *topic {
	name := "refuses." + setting + "_" + uniqueName()
	return &topic{cluster: c, name: name}
}

func (tp *topic) setting(name string) string {
	entries, err := tp.admin.DescribeConfigs([]*sarama.ConfigResource{{Type: sarama.TopicResource, Name: tp.name, ConfigNames: []string{name}}}, sarama.DescribeConfigsOptions{})
	require.NoError(tp.t, err)
	return entries[0].Configs[0].Value
}

func testQueueUnderAPolicy(t *testing.T, c *cluster) {
	for _, setting := range []string{"segment.bytes", "max.message.bytes", "retention.bytes", "cleanup.policy"} {
		t.Run(setting, func(t *testing.T) {
			q := clusterAt(t, strings.Join(c.brokers, ",")).topicThatRefuses(setting).queue()
			q.park("a", "b")
			require.Equal(t, 1, q.ignore(dlq.Query{Limit: 1}).Resolved)
			require.Equal(t, 1, q.process(everything, dlq.ProcessOptions{Handler: declining().handle}).Resolved)
			require.Equal(t, []string{"-1", "-1"}, []string{q.letters.setting("retention.ms"), q.letters.setting("retention.bytes")})
			require.True(t, q.state.setting("cleanup.policy") == "compact" || q.state.setting("retention.ms") == "-1")
			require.Contains(t, q.logs.await("other settings"), setting)
			require.Empty(t, q.logs.matching("ERROR"))
		})
	}
	t.Run("retention.ms", func(t *testing.T) {
		q := clusterAt(t, strings.Join(c.brokers, ",")).topicThatRefuses("retention.ms").queue()
		require.ErrorContains(t, q.fail(message.NewMessage("a", nil), errDeclined), "create the topic yourself")
		q.letters.create(1, "retention.ms=604800000")
		q.park("a")
		require.Regexp(t, "ERROR .*retention.ms=604800000", q.logs.await("records expire"))
	})
}

func TestQueueWorksWhereTopicSettingsAreRefused(t *testing.T) {
	t.Parallel()
	c := clusterAt(t, "")
	c.fake.ControlKey(int16(kmsg.CreateTopics), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.fake.KeepControl()
		topic := request.(*kmsg.CreateTopicsRequest).Topics[0]
		for _, setting := range topic.Configs {
			if refusedByPolicy(topic.Topic, setting.Name, *setting.Value) {
				response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
				response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new("refused: " + setting.Name)}}
				return response, nil, true
			}
		}
		return nil, nil, false
	})
	testQueueUnderAPolicy(t, c)
}

func TestQueueWhoseSizeIsCappedSaysThatItsEntriesExpire(t *testing.T) {
	t.Parallel()
	q := newTopic(t, 1).queue()
	q.letters.create(1, "retention.ms=-1", "retention.bytes=1000000000")
	q.park("a")
	require.Contains(t, q.logs.await("records expire"), "retention.bytes=1000000000")
}
