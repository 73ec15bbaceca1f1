package tests

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

func TestBadConfigIsRefusedWithTheFieldsName(t *testing.T) {
	t.Parallel()
	type config = millrace.SubscriberConfig
	type batch = millrace.BatchConsumerConfig
	for _, bad := range []struct {
		field  string
		change func(*config)
	}{
		{"Brokers", func(c *config) { c.Brokers = nil }},
		{"Brokers", func(c *config) { c.Brokers = []string{"", " "} }},
		{"Brokers", func(c *config) { c.Brokers = []string{"localhost"} }},
		{"Brokers", func(c *config) { c.Brokers = []string{"127.0.0.1:1,127.0.0.1:2"} }},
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

	_, err := millrace.NewPublisher(millrace.PublisherConfig{}, nil)
	require.ErrorContains(t, err, "Brokers")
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
	for _, name := range []string{"", "orders ", "a,b", "..", "ördërs", string(make([]byte, 250))} {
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
