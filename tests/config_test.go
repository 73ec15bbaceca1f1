package tests

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
)

func TestBadConfigIsRefusedWithTheFieldsName(t *testing.T) {
	t.Parallel()
	type config = millrace.SubscriberConfig
	type batch = millrace.BatchConsumerConfig
	type breaker = millrace.BreakerConfig
	client, err := control.New(control.Config{Brokers: []string{"127.0.0.1:1"}}, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, client.Close()) }()
	for _, bad := range []struct {
		field  string
		change func(*config)
	}{
		{"Brokers", func(c *config) { c.Brokers = nil }},
		{"Brokers", func(c *config) { c.Brokers = []string{"", " "} }},
		{"Brokers", func(c *config) { c.Brokers = []string{"localhost"} }},
		{"Brokers", func(c *config) { c.Brokers = []string{"127.0.0.1:1,127.0.0.1:2"} }},
		{"Brokers", func(c *config) { c.Brokers = []string{"kafka://localhost"} }},
		{"Brokers", func(c *config) { c.Brokers = []string{"localhost:", "localhost:90920"} }},
		{"ConsumerGroup", func(c *config) { c.ConsumerGroup = strings.Repeat("g", 40_000) }},
		{"instance id", func(c *config) { c.OverwriteSaramaConfig.Consumer.Group.InstanceId = "pod 1" }},
		{"ConsumerModel", func(c *config) { c.ConsumerModel = -1 }},
		{"ConsumerModel", func(c *config) { c.ConsumerModel = 99 }},
		{"MaxBufferedBytes", func(c *config) { c.MaxBufferedBytes = -1 }},
		{"MaxBufferedBytes", func(c *config) { c.ConsumerModel, c.MaxBufferedBytes = millrace.Batch, -1 }},
		{"WaitForTopicCreationTimeout", func(c *config) { c.WaitForTopicCreationTimeout = -1 }},
		{"MaxInFlight", func(c *config) { c.MaxInFlight = 8 }},
		{"MaxInFlight", func(c *config) { c.ConsumerModel, c.MaxInFlight = millrace.KeyConcurrent, -1 }},
		{"IdleInterval", func(c *config) { c.IdleInterval = 1 }},
		{"IdleInterval", func(c *config) { c.ConsumerModel, c.IdleInterval = millrace.Batch, -1 }},
		{"OnIdle", func(c *config) { c.OnIdle = func(context.Context, string, int32) {} }},
		{"BatchConsumerConfig", func(c *config) { c.BatchConsumerConfig = &batch{} }},
		{"BatchConsumerConfig", func(c *config) { c.ConsumerModel, c.BatchConsumerConfig = millrace.PartitionConcurrent, &batch{} }},
		{"MaxBatchSize", func(c *config) { c.ConsumerModel, c.BatchConsumerConfig = millrace.Batch, &batch{MaxBatchSize: -1} }},
		{"MaxBatchBytes", func(c *config) { c.ConsumerModel, c.BatchConsumerConfig = millrace.Batch, &batch{MaxBatchBytes: -1} }},
		{"MaxWaitTime", func(c *config) { c.ConsumerModel, c.BatchConsumerConfig = millrace.Batch, &batch{MaxWaitTime: -1} }},
		{"MaxBatchSize", func(c *config) {
			c.ConsumerModel, c.BatchConsumerConfig = millrace.KeyConcurrent, &batch{MaxBatchSize: -1}
		}},
		{"MaxBatchBytes", func(c *config) {
			c.ConsumerModel, c.BatchConsumerConfig = millrace.Unordered, &batch{MaxBatchBytes: -1}
		}},
		{"MaxWaitTime", func(c *config) {
			c.ConsumerModel, c.BatchConsumerConfig = millrace.KeyConcurrent, &batch{MaxWaitTime: -1}
		}},
		{"MaxInFlight", func(c *config) { c.ConsumerModel, c.MaxInFlight = millrace.Batch, 8 }},
		{"IdleInterval", func(c *config) { c.ConsumerModel, c.IdleInterval = millrace.KeyConcurrent, 1 }},
		{"IdleInterval", func(c *config) { c.ConsumerModel, c.IdleInterval = millrace.Unordered, 1 }},
		{"MaxRate", func(c *config) { c.MaxRate = -1 }},
		{"MaxRate", func(c *config) { c.MaxRate = math.NaN() }},
		{"AdaptiveInFlight", func(c *config) { c.AdaptiveInFlight = true }},
		{"AdaptiveInFlight", func(c *config) { c.ConsumerModel, c.AdaptiveInFlight = millrace.Batch, true }},
		{"AdaptiveInFlight", func(c *config) { c.ConsumerModel, c.AdaptiveInFlight = millrace.PartitionConcurrent, true }},
		{"MaxNackResendSleep", func(c *config) { c.MaxNackResendSleep = -1 }},
		{"MaxNackResendSleep", func(c *config) { c.MaxNackResendSleep = time.Millisecond }},
		{"MaxNackResendSleep", func(c *config) { c.NackResendSleep, c.MaxNackResendSleep = time.Minute, time.Second }},
		{"MaxNackResendSleep", func(c *config) { c.NackResendSleep, c.MaxNackResendSleep = millrace.NoSleep, time.Second }},
		{"StuckAfter", func(c *config) { c.StuckAfter = -1 }},
		{"Breaker.Failures", func(c *config) { c.Breaker = &breaker{Failures: -1} }},
		{"Breaker.MinWait", func(c *config) { c.Breaker = &breaker{MinWait: -1} }},
		{"Breaker.MaxWait", func(c *config) { c.Breaker = &breaker{MaxWait: -1} }},
		{"Breaker.ParkAfter", func(c *config) { c.Breaker = &breaker{ParkAfter: -1} }},
		{"MinWait", func(c *config) { c.Breaker = &breaker{MinWait: time.Minute, MaxWait: time.Second} }},
		{"Control", func(c *config) { c.Control = (*control.Client)(nil) }},
		{"Control", func(c *config) { c.Control = &control.Client{} }},
		{"ConsumerGroup", func(c *config) { c.Control, c.ConsumerGroup = client, "" }},
		{"OverwriteSaramaConfig", func(c *config) { c.OverwriteSaramaConfig = &sarama.Config{} }},
		{"Consumer.Offsets.Initial", func(c *config) { c.OverwriteSaramaConfig.Consumer.Offsets.Initial = 5 }},
		{"Net.Proxy.Dialer", func(c *config) { c.OverwriteSaramaConfig.Net.Proxy.Enable = true }},
		{"CooperativeRebalance", func(c *config) { c.CooperativeRebalance, c.OverwriteSaramaConfig.Version = true, sarama.V1_0_0_0 }},
		{"CooperativeRebalance", func(c *config) {
			c.CooperativeRebalance = true
			c.OverwriteSaramaConfig.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyRoundRobin()}
		}},
	} {
		c := config{Brokers: []string{"127.0.0.1:1"}, ConsumerGroup: "g", OverwriteSaramaConfig: millrace.DefaultSaramaSubscriberConfig()}
		require.NoError(t, c.Validate())
		bad.change(&c)
		_, err := millrace.NewSubscriber(c, nil)
		require.ErrorContains(t, err, bad.field)
		require.Equal(t, err, c.Validate())
	}

	_, err = millrace.NewPublisher(millrace.PublisherConfig{}, nil)
	require.ErrorContains(t, err, "Brokers")
}

func TestBadControlConfigIsRefusedWithTheFieldsName(t *testing.T) {
	t.Parallel()
	type config = control.Config
	for _, bad := range []struct {
		field  string
		change func(*config)
	}{
		{"Brokers", func(c *config) { c.Brokers = nil }},
		{"Brokers", func(c *config) { c.Brokers = []string{"localhost"} }},
		{"Topic", func(c *config) { c.Topic = "a b" }},
		{"Topic", func(c *config) { c.Topic = "a,b" }},
		{"Topic", func(c *config) { c.Topic = strings.Repeat("t", 250) }},
		{"Name", func(c *config) { c.Name = strings.Repeat("n", 201) }},
		{"StartAnywayAfter", func(c *config) { c.StartAnywayAfter = -1 }},
		{"OverwriteSaramaConfig", func(c *config) { c.OverwriteSaramaConfig = &sarama.Config{} }},
		{"Net.Proxy.Dialer", func(c *config) { c.OverwriteSaramaConfig.Net.Proxy.Enable = true }},
	} {
		c := config{Brokers: []string{"127.0.0.1:1"}, OverwriteSaramaConfig: sarama.NewConfig()}
		require.NoError(t, c.Validate())
		bad.change(&c)
		_, err := control.New(c, nil)
		require.ErrorContains(t, err, bad.field)
		require.Equal(t, err, c.Validate())
	}
}

func TestControlTakesASubscribersOrAPublishersSaramaConfigAndLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	transactional := millrace.DefaultSaramaSyncPublisherConfig()
	transactional.Producer.Transaction.ID, transactional.Producer.Flush.Messages = "theirs", 1000
	old := sarama.NewConfig()
	old.Version, old.Producer.RequiredAcks = sarama.V1_0_0_0, sarama.NoResponse
	tp := newTopic(t, 1)
	tp.commit(0, 0, "")
	for i, given := range []*sarama.Config{millrace.DefaultSaramaSubscriberConfig(), transactional, old} {
		before := *given
		operator := tp.steerer(func(c *control.Config) { c.OverwriteSaramaConfig = given })
		require.NoError(t, second(operator.Limit(operator.ctx(), operator.whole(), control.LimitOptions{InFlight: new(i + 1)})))
		require.Equal(t, i+1, *operator.status().Limits[0].InFlight)
		require.Equal(t, []any{before.Version, before.Net.ReadTimeout, before.Producer.Compression}, []any{given.Version, given.Net.ReadTimeout, given.Producer.Compression})
	}
}

func TestSettingsOfBatchesByKeyAreTakenAndLeftAsTheyWere(t *testing.T) {
	t.Parallel()
	for _, s := range anyOrder {
		shape := millrace.BatchConsumerConfig{PerPartition: true}
		config := millrace.SubscriberConfig{
			Brokers: []string{"127.0.0.1:1"}, ConsumerModel: s.model, BatchConsumerConfig: &shape,
			IdleInterval: time.Second, MaxInFlight: 8, AdaptiveInFlight: true,
		}
		require.NoError(t, config.Validate())
		newSubscriber(t, config)
		require.Equal(t, millrace.BatchConsumerConfig{PerPartition: true}, shape)
	}
}

func TestBrokersAloneAreEnough(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	m := tp.subscribe(millrace.SubscriberConfig{Brokers: []string{" " + tp.brokers[0] + "\r\n", ""}})
	tp.publish(1)
	msg := m.next()
	msg.Ack()
	require.Equal(t, "0/0", msg.UUID)
}

func TestSubscribeRefusesANameThatNoTopicCanHave(t *testing.T) {
	t.Parallel()
	sub, _ := newSubscriber(t, plain.config(newCluster(t).brokers, "g"))
	for _, name := range []string{"", "orders ", "a;b", "a,b c", ",", "..", "ördërs", string(make([]byte, 250))} {
		_, err := sub.Subscribe(context.Background(), name)
		require.ErrorIs(t, err, sarama.ErrInvalidTopic, name)
	}
}

func TestConsumerModelAsText(t *testing.T) {
	t.Parallel()
	all := []millrace.ConsumerModel{millrace.Default, millrace.Batch, millrace.PartitionConcurrent}
	text, err := json.Marshal(all)
	require.NoError(t, err)
	require.JSONEq(t, `["default", "batch", "partition-concurrent"]`, string(text))

	for _, text := range []string{string(text), `["Default", " BATCH\r\n", "PartitionConcurrent"]`, `["default", "batch", "partition_concurrent"]`} {
		var read []millrace.ConsumerModel
		require.NoError(t, json.Unmarshal([]byte(text), &read))
		require.Equal(t, all, read)
	}

	var model millrace.ConsumerModel
	require.ErrorContains(t, model.UnmarshalText([]byte("fast")), `"fast": choose one of default, batch, partition-concurrent`)
	_, err = millrace.ConsumerModel(99).MarshalText()
	require.ErrorContains(t, err, "99")
	require.Equal(t, "ConsumerModel(99)", millrace.ConsumerModel(99).String())
}

func TestSaramaConfigThatCanNeverWorkIsRefusedOnlyByTheSideThatUsesIt(t *testing.T) {
	t.Parallel()
	type side struct{ publisher, subscriber, queue bool }
	publisher, subscriber, all := side{publisher: true}, side{subscriber: true}, side{true, true, true}
	for _, bad := range []struct {
		field   string
		refuses side
		change  func(*sarama.Config)
	}{
		{"Producer.Transaction.ID", publisher, func(c *sarama.Config) {
			c.Producer.Transaction.ID, c.Producer.Idempotent, c.Net.MaxOpenRequests = "id", true, 1
		}},
		{"Producer.RequiredAcks", publisher, func(c *sarama.Config) { c.Producer.RequiredAcks = 2 }},
		{"Producer.Compression", publisher, func(c *sarama.Config) { c.Producer.Compression = 7 }},
		{"Producer.Flush.Frequency", publisher, func(c *sarama.Config) { c.Producer.Flush.Frequency = time.Minute }},
		{"Version 0.11", publisher, func(c *sarama.Config) { c.Version, c.ApiVersionsRequest = sarama.V0_10_2_0, false }},
		{"Version 0.1", side{publisher: true, subscriber: true}, func(c *sarama.Config) { c.Version = sarama.V0_9_0_0 }},
		{"Session.Timeout", subscriber, func(c *sarama.Config) { c.Consumer.Group.Session.Timeout = 30 * 24 * time.Hour }},
		{"ClientID", all, func(c *sarama.Config) { c.ClientID = strings.Repeat("x", 40_000) }},
		{"Net.LocalAddr", all, func(c *sarama.Config) { c.Net.LocalAddr = &net.IPAddr{IP: net.IPv4(127, 0, 0, 1)} }},
		{"Net.TLS.Config", all, func(c *sarama.Config) {
			c.Net.TLS.Enable, c.Net.TLS.Config = true, &tls.Config{MinVersion: tls.VersionTLS13, MaxVersion: tls.VersionTLS12}
		}},
		{"Producer.Partitioner", all, func(c *sarama.Config) { c.Producer.Partitioner = nil }},
	} {
		brokers, config := []string{"127.0.0.1:1"}, millrace.DefaultSaramaSyncPublisherConfig()
		bad.change(config)
		check := func(refuses bool, err error) {
			if refuses {
				assert.ErrorContains(t, err, bad.field)
			} else {
				assert.NoError(t, err, bad.field)
			}
		}
		check(bad.refuses.publisher, millrace.PublisherConfig{Brokers: brokers, OverwriteSaramaConfig: config, PublishTimeout: time.Minute}.Validate())
		check(bad.refuses.subscriber, millrace.SubscriberConfig{Brokers: brokers, OverwriteSaramaConfig: config, ConsumerGroup: "g"}.Validate())
		check(bad.refuses.queue, dlq.Config{Brokers: brokers, OverwriteSaramaConfig: config, Topic: "q"}.Validate())
	}
	assert.ErrorContains(t, millrace.PublisherConfig{Brokers: []string{"127.0.0.1:1"}, PublishTimeout: -1}.Validate(), "PublishTimeout")
}

func TestSaramaConfigThatSaramaWouldHangOrCrashOnWorks(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*sarama.Config){
		"Flush.Messages alone":      func(c *sarama.Config) { c.Producer.Flush.Messages = 100 },
		"Flush.Bytes alone":         func(c *sarama.Config) { c.Producer.Flush.Bytes = 100_000 },
		"endless retries":           func(c *sarama.Config) { c.Producer.Retry.Max = math.MaxInt },
		"no MetricRegistry":         func(c *sarama.Config) { c.MetricRegistry = nil },
		"negative Metadata.Timeout": func(c *sarama.Config) { c.Metadata.Timeout = -1 },
		"long Producer.Timeout":     func(c *sarama.Config) { c.Producer.Timeout = time.Hour },
		"Fetch.Min out of reach": func(c *sarama.Config) {
			c.Consumer.Fetch.Min, c.Consumer.MaxWaitTime, c.Net.ReadTimeout = 1<<20, time.Hour, 2*time.Second
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 1)
			config := tp.config(setup{model: millrace.Default, membership: groupless})
			change(config.OverwriteSaramaConfig)
			m := tp.subscribe(config)
			if config.OverwriteSaramaConfig.Consumer.Fetch.Min > 1 {
				time.Sleep(13 * time.Second) // a fetch waits at most a quarter of the time since its partition was claimed
			}
			pub, _ := tp.publisherWith(func(c *millrace.PublisherConfig) { change(c.OverwriteSaramaConfig) })
			require.NoError(t, await(t, "Publish returns", inBackground(func() error { return pub.Publish(tp.name, numbered(1, 1, 0)...) })))
			m.next().Ack()
			require.Empty(t, m.logs.matching("ERROR"))
		})
	}
}
