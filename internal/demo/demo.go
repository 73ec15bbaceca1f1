// Package demo runs one Router handler under each consumption model and reports what it
// measured. Then it shows an outage with and without the breaker, and the dead-letter queue.
// It can stay up with the console, dead letters and running groups, to practise on.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/conn"
)

const (
	partitions  = 8
	messages    = 1600
	keys        = 400
	handlerTime = 2 * time.Millisecond
)

// way is one row of the report.
type way struct {
	model        millrace.ConsumerModel
	batchHandler bool
}

func (w way) String() string {
	if w.batchHandler {
		return "batch-handler"
	}
	return w.model.String()
}

var models = []way{
	{model: millrace.Default}, {model: millrace.PartitionConcurrent}, {model: millrace.KeyConcurrent},
	{model: millrace.Unordered}, {model: millrace.Batch}, {model: millrace.Batch, batchHandler: true},
}

// Options are the demo's flags.
type Options struct {
	Brokers []string // none: start one on loopback
	Keep    bool     // stay up until the context ends
}

// Run writes the report to out, and progress to status.
func Run(ctx context.Context, o Options, out, status io.Writer) (err error) {
	brokers, where := o.Brokers, strings.Join(o.Brokers, ",")
	if len(brokers) == 0 {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return fmt.Errorf("cannot start the embedded broker: %w", err)
		}
		defer cluster.Close()
		brokers = cluster.ListenAddrs()
		where = "an embedded broker at " + brokers[0]
	}

	d := &demo{brokers: brokers, embedded: len(o.Brokers) == 0, topic: "millrace-demo-" + strings.ToLower(watermill.NewShortUUID()[:6]), out: out, status: status}
	if err := d.createTopic(ctx, d.topic, partitions); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.cleanUp()) }()

	d.say("%d messages of %d keys in %d partitions, on %s.\nOne Router handler, which waits %v per message, under each model.\nThe last row is a batch handler, which waits that long per batch.\n",
		messages, keys, partitions, where, handlerTime)
	if err := d.publish(ctx); err != nil {
		return err
	}
	var results []result
	for _, model := range models {
		r, err := d.measure(ctx, model)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", model, err)
		}
		results = append(results, r)
	}
	if err := report(out, results); err != nil {
		return err
	}
	if err := d.showOutage(ctx); err != nil {
		return err
	}
	return d.showDeadLetters(ctx, o.Keep)
}

type demo struct {
	brokers  []string
	embedded bool // says that the broker is the demo's own
	topic    string
	status   io.Writer

	saying sync.Mutex
	out    io.Writer
}

func (d *demo) say(format string, values ...any) {
	d.saying.Lock()
	defer d.saying.Unlock()
	_, _ = fmt.Fprintf(d.out, format+"\n", values...)
}

func (d *demo) group(model way) string { return d.topic + "-" + model.String() }

// name returns the name of a topic or a group. On a real cluster it has the demo's prefix.
func (d *demo) name(plain string) string {
	if d.embedded {
		return plain
	}
	return d.topic + "." + plain
}

func saramaConfig() *sarama.Config {
	config := millrace.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Metadata.AllowAutoTopicCreation = false
	config.Metadata.Retry.Max = 1
	config.Net.DialTimeout = 5 * time.Second
	return config
}

func (d *demo) createTopic(ctx context.Context, topic string, partitions int32) error {
	sub, err := millrace.NewSubscriber(millrace.SubscriberConfig{
		Brokers:                d.brokers,
		OverwriteSaramaConfig:  saramaConfig(),
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: -1}, // the cluster's default
	}, nil)
	if err != nil {
		return err
	}
	ctx, cancel := conn.Within(ctx, 3*silence)
	defer cancel()
	return errors.Join(sub.SubscribeInitializeWithContext(ctx, topic), sub.Close())
}

// publish writes messages whose UUIDs count from 0.
func (d *demo) publish(ctx context.Context) error {
	pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: d.brokers}, nil)
	if err != nil {
		return err
	}

	progress := newProgress(d.status, "publishing")
	defer progress.End()
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(64) // so that a distant cluster costs few round trips
	for i := range messages {
		sending.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			defer progress.Step()
			msg := message.NewMessage(strconv.Itoa(i), make([]byte, 100))
			millrace.SetKey(msg, []byte(strconv.Itoa(i%keys)))
			ctx, cancel := conn.Within(ctx, 3*silence)
			defer cancel()
			return pub.PublishContext(ctx, d.topic, msg)
		})
	}
	return errors.Join(sending.Wait(), pub.Close())
}
