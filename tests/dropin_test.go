package tests

import (
	"bytes"
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// exports lists a package's exported top-level names.
func exports(t *testing.T, pkg string) (names []string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.Dir}}{{range .GoFiles}}{{"\n"}}{{.}}{{end}}`, pkg).Output()
	require.NoError(t, err)
	lines := strings.Split(string(bytes.TrimSpace(out)), "\n")
	for _, name := range lines[1:] {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(lines[0], name), nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv == nil {
					names = append(names, node.Name.Name)
				}
			case *ast.TypeSpec:
				names = append(names, node.Name.Name)
			case *ast.ValueSpec:
				for _, name := range node.Names {
					names = append(names, name.Name)
				}
			default:
				return true
			}
			return false
		})
	}
	return names
}

func TestEverythingThatWatermillKafkaExportsIsHere(t *testing.T) {
	t.Parallel()
	theirs := exports(t, "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka")
	require.Contains(t, theirs, "NoSleep")
	require.Subset(t, exports(t, "github.com/millrace/millrace"), theirs)

	for theirs, ours := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[kafka.SubscriberConfig](): reflect.TypeFor[millrace.SubscriberConfig](),
		reflect.TypeFor[kafka.PublisherConfig]():  reflect.TypeFor[millrace.PublisherConfig](),
		reflect.TypeFor[*kafka.Subscriber]():      reflect.TypeFor[*millrace.Subscriber](),
		reflect.TypeFor[*kafka.Publisher]():       reflect.TypeFor[*millrace.Publisher](),
	} {
		for method := range theirs.Methods() {
			same := reflect.Zero(ours).MethodByName(method.Name)
			require.True(t, same.IsValid(), method.Name)
			require.Equal(t, reflect.Zero(theirs).MethodByName(method.Name).Type(), same.Type(), method.Name)
		}
		if theirs.Kind() == reflect.Struct {
			for field := range theirs.Fields() {
				same, _ := ours.FieldByName(field.Name)
				require.Equal(t, field.Type, same.Type, field.Name)
			}
		}
	}
}

// subscribeTheirs starts a watermill-kafka member that passes its messages to handler.
func (tp *topic) subscribeTheirs(handler func(*message.Message)) (stop func()) {
	tp.t.Helper()
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 100 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff = 100 * time.Millisecond
	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: tp.brokers, ConsumerGroup: tp.group, OverwriteSaramaConfig: config, Unmarshaler: kafka.DefaultMarshaler{},
	}, nil)
	require.NoError(tp.t, err)
	messages, err := sub.Subscribe(context.Background(), tp.name)
	require.NoError(tp.t, err)

	var reading sync.WaitGroup
	reading.Go(func() {
		for msg := range messages {
			handler(msg)
		}
	})
	stop = func() {
		require.NoError(tp.t, sub.Close())
		reading.Wait()
	}
	tp.t.Cleanup(stop)
	return stop
}

func TestGroupSharedWithWatermillKafkaLosesNothing(t *testing.T) {
	for _, leader := range []string{"theirs", "ours"} {
		t.Run(leader+"-first", func(t *testing.T) {
			eachModel(t, []membership{eager}, func(t *testing.T, s setup) {
				tp := newTopic(t, 8)
				var all, byTheirs, byOurs ledger
				start := map[string]func() (stop func()){
					"theirs": func() func() {
						return tp.subscribeTheirs(func(msg *message.Message) { byTheirs.record(msg); all.work(msg) })
					},
					"ours": func() func() {
						return tp.subscribe(tp.workload(s)).handle(func(msg *message.Message) { byOurs.record(msg); all.work(msg) }).stop
					},
				}
				tp.publish(50)
				stopLeader := start[leader]()
				all.await(tp, 10)
				delete(start, leader)
				for _, follower := range start {
					follower()
				}
				tp.awaitMembers(2)

				theirs, ours := byTheirs.count(), byOurs.count()
				tp.publish(50)
				byTheirs.await(tp, theirs+20)
				byOurs.await(tp, ours+20)
				stopLeader()
				tp.publish(10)
				all.requireAllInOrder(tp)
			})
		})
	}
}

func TestGroupGoesFromEagerToCooperativeMemberByMember(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 8)
	tp.publish(600)
	var l ledger
	old := []*member{tp.subscribe(tp.workload(plain)).handle(l.work), tp.subscribe(tp.workload(plain)).handle(l.work)}
	for _, m := range old {
		tp.awaitMembers(2)
		tp.subscribe(tp.workload(setup{model: plain.model, membership: cooperative})).handle(l.work)
		tp.awaitMembers(3)
		tp.publish(100)
		m.stop()
	}
	l.requireEachOnceInOrder(tp)
}

func TestBothLibrariesWriteAndReadTheSameRecords(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 8)
	marshaler := millrace.NewWithPartitioningMarshaler(func(_ string, msg *message.Message) (string, error) {
		return msg.Metadata.Get("customer"), nil
	})
	ours, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: tp.brokers, Marshaler: marshaler}, nil)
	require.NoError(t, err)
	theirs, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: tp.brokers, Marshaler: marshaler}, nil)
	require.NoError(t, err)

	sent := map[string]*message.Message{}
	for i := range 20 {
		msg := message.NewMessage(watermill.NewUUID(), []byte{0, 0xff, byte(i)})
		msg.Metadata.Set("customer", strconv.Itoa(i))
		sent[msg.UUID] = msg
	}
	for _, pub := range []message.Publisher{ours, theirs} {
		require.NoError(t, pub.Publish(tp.name, slices.Collect(maps.Values(sent))...))
		require.NoError(t, pub.Close())
	}

	type place struct {
		partition int32
		offset    int64
	}
	type sight struct {
		uuid, key string
		time      time.Time
	}
	// Through watermill-kafka's accessors, on the messages of both libraries.
	read := func(next func() *message.Message) map[place]sight {
		seen, partitionOf := map[place]sight{}, map[string]int32{}
		for range 2 * len(sent) {
			msg := next()
			require.True(t, msg.Equals(sent[msg.UUID]))
			partition, ok1 := kafka.MessagePartitionFromCtx(msg.Context())
			offset, ok2 := kafka.MessagePartitionOffsetFromCtx(msg.Context())
			key, ok3 := kafka.MessageKeyFromCtx(msg.Context())
			timestamp, ok4 := kafka.MessageTimestampFromCtx(msg.Context())
			require.True(t, ok1 && ok2 && ok3 && ok4)
			if other, ok := partitionOf[msg.UUID]; ok {
				require.Equal(t, other, partition, "the publishers chose different partitions for a key")
			}
			partitionOf[msg.UUID] = partition
			seen[place{partition, offset}] = sight{msg.UUID, string(key), timestamp}
			msg.Ack()
		}
		return seen
	}
	fromTheirs := make(chan *message.Message, 2*len(sent))
	tp.subscribeTheirs(func(msg *message.Message) { fromTheirs <- msg })
	want := read(func() *message.Message { return await(t, "a message arrives", fromTheirs) })
	require.Equal(t, want, read(tp.subscribe(tp.config(setup{membership: groupless})).next))
}

func TestContextAccessorsDescribeTheRecord(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.publish(1, 1)
	written := time.Now().Truncate(time.Millisecond)
	tp.send(&sarama.ProducerMessage{Topic: tp.name, Partition: 1, Key: sarama.StringEncoder("k"), Timestamp: written})
	m := tp.subscribe(tp.config(plain))
	m.next().Ack()
	msg := m.next()
	msg.Ack()

	partition, _ := millrace.MessagePartitionFromCtx(msg.Context())
	offset, _ := millrace.MessagePartitionOffsetFromCtx(msg.Context())
	key, _ := millrace.MessageKeyFromCtx(msg.Context())
	timestamp, _ := millrace.MessageTimestampFromCtx(msg.Context())
	require.EqualValues(t, 1, partition)
	require.EqualValues(t, 1, offset)
	require.Equal(t, []byte("k"), key)
	require.True(t, written.Equal(timestamp))
	_, ok := millrace.MessageRecordFromCtx(context.Background())
	require.False(t, ok)
}

type countingInterceptor struct{ calls atomic.Int32 }

func (c *countingInterceptor) OnConsume(*sarama.ConsumerMessage) { c.calls.Add(1) }

// Two members share each config, as programs do.
func TestSaramaConfigsThatWorkWithWatermillKafkaWorkHere(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*sarama.Config){
		"its defaults":   func(c *sarama.Config) { *c = *kafka.DefaultSaramaSubscriberConfig() },
		"newest version": func(c *sarama.Config) { c.Version = sarama.MaxVersion },
		"no ApiVersions": func(c *sarama.Config) { c.ApiVersionsRequest = false },
		"no errors":      func(c *sarama.Config) { c.Consumer.Return.Errors = false },
		"no buffer":      func(c *sarama.Config) { c.ChannelBufferSize = 0 },
		"no refresh":     func(c *sarama.Config) { c.Metadata.RefreshFrequency = 0 },
		"sticky": func(c *sarama.Config) {
			c.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategySticky()}
		},
		"cooperative": func(c *sarama.Config) {
			c.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
		},
		"deprecated Strategy": func(c *sarama.Config) {
			c.Consumer.Group.Rebalance.Strategy = sarama.NewBalanceStrategyRoundRobin()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 4)
			config := tp.config(plain)
			change(config.OverwriteSaramaConfig)
			config.OverwriteSaramaConfig.Consumer.Offsets.Initial = sarama.OffsetNewest
			var interceptor countingInterceptor
			config.OverwriteSaramaConfig.Consumer.Interceptors = []sarama.ConsumerInterceptor{&interceptor}
			before := *config.OverwriteSaramaConfig

			var l ledger
			tp.publishHistory(1)
			tp.subscribe(config).handle(l.ack)
			tp.subscribe(config).handle(l.ack)
			tp.awaitMembers(2)
			tp.publish(10)
			l.requireEachOnceInOrder(tp)
			tp.awaitCommits(11, 11, 11, 11)

			require.GreaterOrEqual(t, int(interceptor.calls.Load()), tp.total())
			require.Equal(t, before.Consumer, config.OverwriteSaramaConfig.Consumer, "the caller's config was changed")
			require.Equal(t, before.Net, config.OverwriteSaramaConfig.Net, "the caller's config was changed")
		})
	}
}

func TestStaticMemberResumesWithoutRepeats(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	config := tp.workload(plain)
	config.OverwriteSaramaConfig.Consumer.Group.InstanceId = "pod-0"
	var l ledger
	for range 3 {
		tp.publish(10)
		m := tp.subscribe(config).handle(l.work)
		l.requireEachOnceInOrder(tp)
		m.stop()
	}
	require.Equal(t, []int64{30, 30}, tp.commits())
}
