package tests

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/metrics"
)

// watchChanges returns a function that lists the requests since then that could change the cluster.
func watchChanges(fake *kfake.Cluster) func() []string {
	var (
		mu      sync.Mutex
		changes []string
	)
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		switch r := request.(type) {
		case *kmsg.ApiVersionsRequest, *kmsg.FetchRequest, *kmsg.ListOffsetsRequest, *kmsg.DescribeConfigsRequest, *kmsg.OffsetForLeaderEpochRequest:
			return nil, nil, false
		case *kmsg.MetadataRequest:
			if r.Version >= 4 && !r.AllowAutoTopicCreation { // an older one always allows it
				return nil, nil, false
			}
		}
		mu.Lock()
		defer mu.Unlock()
		changes = append(changes, kmsg.NameForKey(request.Key()))
		return nil, nil, false
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return changes
	}
}

func TestLookingAtAQueueChangesNothing(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*queue){
		"no topic":       func(*queue) {},
		"no state topic": func(q *queue) { q.fill(2, 10) },
		"no queue topic": func(q *queue) { q.state.create(1) },
		"both":           func(q *queue) { q.fill(2, 10); q.ignore(dlq.Query{Limit: 1}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.AllowAutoTopicCreation())
			require.NoError(t, err)
			t.Cleanup(fake.Close)
			tp := clusterAt(t, strings.Join(fake.ListenAddrs(), ",")).missingTopic()
			tp.create(1)
			prepare(tp.queue())
			q := tp.queue(holdKeys, retrying(time.Second), func(c *dlq.Config) {
				c.OverwriteSaramaConfig = sarama.NewConfig() // which allows the creation of topics
				c.OverwriteSaramaConfig.Version = sarama.V0_10_2_0
			})
			changes := watchChanges(fake)

			entries := q.preview(dlq.Query{})
			require.NoError(t, second(q.Summary(q.ctx(), dlq.Query{})))
			require.NoError(t, second(q.PlanPrune(q.ctx())))
			n, err := q.Len(q.ctx())
			require.NoError(t, err)
			require.Len(t, entries, n)
			for _, o := range []dlq.ProcessOptions{{Wait: true}, {ToTopic: tp.name}, {Handler: declining().handle}, {Edit: withValue("x")}} {
				o.DryRun = true
				require.Equal(t, dlq.Result{Matched: n}, q.process(everything, o))
			}
			_, err = q.Process(q.ctx(), everything, dlq.ProcessOptions{DryRun: true, ToTopic: "misspelt"})
			require.Equal(t, n > 0, err != nil)
			registry := prometheus.NewRegistry()
			registry.MustRegister(metrics.NewQueueCollector(q.Queue))
			scrape(t, registry)
			for _, args := range []string{"causes", "summary", "preview", "export", "history", "process --all --dry-run --to-source", "ignore --all --dry-run", "process --all --dry-run", "process --all --dry-run --to-topic " + tp.name, "prune --dry-run"} {
				q.command(0, strings.Fields(args)...)
			}
			q.command(map[bool]int{false: 1}[n > 0], "show", "0-1")
			require.Empty(t, changes())
		})
	}
}

// Kafka 4 has dropped the oldest versions of many requests.
func TestQueueWorksWhateverVersionItIsGiven(t *testing.T) {
	t.Parallel()
	for _, version := range []sarama.KafkaVersion{sarama.V0_10_0_0, sarama.V1_0_0_0, sarama.V2_1_0_0, sarama.V2_8_0_0, sarama.MaxVersion} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			old := func(c *dlq.Config) {
				c.OverwriteSaramaConfig = sarama.NewConfig()
				c.OverwriteSaramaConfig.Version = version
			}
			q := tp.queue(old)
			q.park("a", "b")
			require.Equal(t, 1, q.ignore(dlq.Query{Limit: 1}).Resolved)
			require.Equal(t, 1, q.process(everything, dlq.ProcessOptions{ToTopic: tp.name}).Resolved)
			require.Equal(t, 2, q.prune())
			require.Empty(t, q.logs.matching("ERROR"))
			require.Empty(t, q.logs.matching("does not tell"))
		})
	}
}
