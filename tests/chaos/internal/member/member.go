// Package member is a consumer process. It uses only Millrace's public API.
package member

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// Config is what the driver tells a member.
type Config struct {
	Scenario workload.Scenario
	Process  history.Process
	Instance string // empty unless it is static
	Group    workload.Group
	Dir      string // for its history
	Brokers  []string
	Proxies  Proxies
}

// Proxies maps each broker's address to that of the member's proxy for it.
type Proxies map[string]string

// Dial is for sarama. It reaches nothing but the proxies.
func (p Proxies) Dial(network, address string) (net.Conn, error) {
	proxy, ok := p[address]
	if !ok {
		return nil, fmt.Errorf("%s is not a broker of this test", address)
	}
	return cluster.Loopback{}.Dial(network, proxy)
}

// Run consumes until ctx ends, and then stops gracefully. It reads a Command from each line of
// input, and answers on output. It is for a process of its own, which it ends if input closes.
func Run(ctx context.Context, config Config, input io.Reader, output io.Writer) (err error) {
	subscriptions := config.Scenario.Subscriptions(config.Group)
	commands := newCommands(len(subscriptions))
	go commands.read(input)

	events, err := history.Create(config.Dir, config.Process.String())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, events.Close()) }()
	logger := claimLogger{
		LoggerAdapter: watermill.NewSlogLogger(slog.New(slog.NewTextHandler(os.Stderr, nil))),
		process:       config.Process, group: config.Group, events: events,
	}

	var queue *dlq.Queue
	if !config.Scenario.Bare {
		if queue, err = dlq.New(config.queue(), logger); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, queue.Close()) }()
	}
	settings := config.subscriber(queue)
	if config.Scenario.Steered {
		var client *control.Client
		if client, err = control.New(config.control(), logger); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, client.Close()) }()
		settings.Control = client
	}
	subscriber, err := millrace.NewSubscriber(settings, logger)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, subscriber.Close()) }()

	emitter := &emitter{scenario: config.Scenario, topic: config.Group.Output()}
	switch {
	case config.Scenario.Control:
		if emitter.publisher, err = millrace.NewPublisher(config.publisher(), logger); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, emitter.publisher.Close()) }()
	case config.Scenario.Transactional():
		emitter.publisher = subscriber.TransactionalPublisher()
	}

	conditions := newConditions(config, subscriber, events)
	go conditions.follow(commands.conditions)

	worker := newWorker(config.Scenario, commands, conditions, emitter, events)
	r := &recorder{process: config.Process, group: config.Group, events: events, queue: queue, worker: worker}
	app := application{subscriber: subscriber, recorder: r, emitter: emitter, scenario: config.Scenario, handlers: map[string]*handler{}}
	for i, topics := range subscriptions {
		h := &handler{pauses: commands.pauses[i]}
		h.report = func(asked, stopped, started history.Time) error {
			restart := history.Restart{Process: config.Process, Handler: i, Asked: asked, Stopped: stopped, Started: started}
			if err := events.Add(history.History{Restarts: []history.Restart{restart}}); err != nil {
				return err
			}
			_, err := fmt.Fprintln(output, "restarted")
			return err
		}
		app.handlers[topics] = h
	}
	if config.Scenario.Direct {
		app.runDirectly(ctx)
		return nil
	}
	return app.runOnRouter(ctx, logger)
}

func (c Config) sarama() *sarama.Config {
	config := millrace.DefaultSaramaSubscriberConfig()
	config.ClientID = c.Process.String() // the stored assignments name members by it
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, c.Proxies
	config.Net.ReadTimeout, config.Net.WriteTimeout = workload.NetTimeout, workload.NetTimeout
	config.Metadata.RefreshFrequency = workload.MetadataRefresh
	if c.Scenario.HoldKeys {
		config.Consumer.Interceptors = []sarama.ConsumerInterceptor{stamper{c.Process}}
	}
	config.Consumer.Retry.Backoff = 500 * time.Millisecond
	config.Consumer.Offsets.AutoCommit.Interval = workload.CommitInterval
	config.Consumer.Group.Session.Timeout = workload.SessionTimeout
	config.Consumer.Group.Heartbeat.Interval = workload.Heartbeat
	config.Consumer.Group.Rebalance.Timeout = workload.RebalanceTimeout
	config.Consumer.Group.Rebalance.Retry.Backoff = 500 * time.Millisecond
	return config
}

// publisher is for the control, which has no transactions.
func (c Config) publisher() millrace.PublisherConfig {
	config := millrace.DefaultSaramaSyncPublisherConfig()
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, c.Proxies
	return millrace.PublisherConfig{Brokers: c.Brokers, OverwriteSaramaConfig: config}
}

func (c Config) control() control.Config {
	return control.Config{Brokers: c.Brokers, Topic: c.Group.ControlTopic(), OverwriteSaramaConfig: c.sarama(), Name: c.Process.String()}
}

func (c Config) queue() dlq.Config {
	return dlq.Config{
		Brokers:               c.Brokers,
		Topic:                 c.Group.Queue(),
		OverwriteSaramaConfig: c.sarama(),
		MaxAttempts:           workload.MaxAttempts,
		RetryInterval:         2 * time.Millisecond,
		HoldKeys:              c.Scenario.HoldKeys,
	}
}

func (c Config) subscriber(queue *dlq.Queue) millrace.SubscriberConfig {
	config := millrace.SubscriberConfig{
		Brokers:               c.Brokers,
		OverwriteSaramaConfig: c.sarama(),
		Unmarshaler:           timedUnmarshaler{},
		ConsumerGroup:         c.Group.Name,
		ConsumerModel:         c.Scenario.Model,
		CooperativeRebalance:  c.Scenario.Cooperative,
		StartAt:               millrace.StartOldest(),
		NackResendSleep:       workload.NackResendSleep,
		ReconnectRetrySleep:   200 * time.Millisecond,
		DrainTimeout:          workload.DrainTimeout,
	}
	if queue != nil {
		config.DeadLetters = queue
	}
	if c.Scenario.Flow {
		config.Breaker = &millrace.BreakerConfig{
			Failures: workload.Failures, MinWait: workload.MinWait, MaxWait: workload.MaxWait, ParkAfter: workload.ParkAfter,
		}
	}
	if c.Scenario.Tuned {
		config.MaxNackResendSleep, config.AdaptiveInFlight = workload.MaxNackResendSleep, c.Scenario.HasMaxInFlight()
	}
	if c.Scenario.Transactional() && !c.Scenario.Control {
		config.Transactions = &millrace.TransactionConfig{Timeout: workload.TransactionTimeout}
		if c.Scenario.Tuned {
			config.Transactions.MaxStagedBytes = workload.MaxStagedBytes
		}
	}
	config.OverwriteSaramaConfig.Consumer.Group.InstanceId = c.Instance
	switch {
	case c.Scenario.Model == millrace.Batch:
		config.BatchConsumerConfig = &millrace.BatchConsumerConfig{MaxBatchSize: workload.Width}
	case c.Scenario.BatchesByKey():
		config.MaxInFlight, config.BatchConsumerConfig = workload.KeyCalls, &millrace.BatchConsumerConfig{MaxBatchSize: workload.KeyBatchSize}
	case c.Scenario.HasMaxInFlight():
		config.MaxInFlight = workload.Width
	}
	return config
}
