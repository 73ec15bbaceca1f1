// Package control steers running consumer groups through one Kafka topic: an operator sees what is stuck, and
// pauses, limits, skips or rewinds without a deploy.
//
// A service sets a [Client] as its millrace.SubscriberConfig.Control. An operator uses `millrace group`, or a Client's methods.
// Pauses and limits are desired state, which holds through restarts. A skip or a rewind is a request that takes effect once.
package control

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/control/internal/cluster"
	"github.com/millrace/millrace/control/internal/member"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/statelog"
	"github.com/millrace/millrace/internal/steer"
	"github.com/millrace/millrace/internal/tasks"
)

var errClosed = errors.New("the control client is closed")

// Client is a control topic, for members and for operators. It is safe for concurrent use, and any number of Subscribers and groups may share one.
//
// No call waits more than a minute for an answer from the brokers, or sarama's Metadata.Timeout if
// that is set. List, Status, PlanSkip and PlanRewind change nothing on the cluster.
type Client struct {
	config Config
	store  store.Config
	tasks  *tasks.Group
	log    *store.Log
	writer *store.Writer
	close  func()
}

// New checks config and returns a Client. It does not connect. A nil logger is silent.
func New(config Config, logger watermill.LoggerAdapter) (*Client, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.setDefaults()
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	c := &Client{config: config, tasks: tasks.NewGroup(errClosed)}
	c.store = store.Config{
		Config: statelog.Config{Brokers: config.Brokers, Sarama: store.Tune(config.OverwriteSaramaConfig), Logger: logger.With(watermill.LogFields{"control_topic": config.Topic})},
		Topic:  config.Topic, CreateTopic: !config.DoNotCreateTopics,
	}
	c.log, c.writer = store.NewLog(c.tasks, c.store), store.NewWriter(c.tasks, c.store)
	c.close = sync.OnceFunc(func() {
		c.tasks.End()
		c.tasks.Wait()
		c.log.Close()
		c.writer.Close()
	})
	return c, nil
}

// Close disconnects, and fails the calls in progress. It waits for no broker. Close the Subscribers
// first: one that runs on keeps its last pauses and limits, and no longer reports. The result is always nil.
func (c *Client) Close() error {
	c.close()
	return nil
}

// SubscriberLink makes a Client a millrace.Control. It is not for programs to call, and may change.
func (c *Client) SubscriberLink() steer.Link {
	if c == nil || c.tasks == nil {
		return nil
	}
	return link{c}
}

type link struct{ client *Client }

func (l link) Topic() string { return l.client.config.Topic }

func (l link) Join(m steer.Member) steer.Session {
	c := l.client
	return member.Join(member.Config{
		Topic: c.config.Topic, Name: c.config.Name, StartAfter: c.config.StartAnywayAfter, Tasks: c.tasks, Log: c.log, Writer: c.writer,
	}, m)
}

// Middleware lets Status show the errors of a Router's handler, which a Router does not pass on to its subscriber. It
// changes nothing else. The dead-letter middleware, batch handlers and Consume show their errors without it.
func Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		ctx := msg.Context()
		produced, err := h(msg)
		if err != nil {
			deliver.ContextOf(ctx).NoteError(err)
		}
		return produced, err
	}
}

// call is one use of a Client by an operator. It has connections of its own, so that giving it up disturbs no other.
type call struct {
	*Client
	ctx     context.Context
	cluster cluster.Cluster
}

// run gives work a call that ends with ctx, or at Close.
func run[T any](ctx context.Context, c *Client, work func(*call) (T, error)) (result T, err error) {
	ctx, cancel := c.tasks.Bind(ctx)
	defer cancel()
	done := make(chan struct{})
	if !c.tasks.Go(func() {
		defer close(done)
		k := &call{Client: c, ctx: ctx}
		k.cluster = k.connect(sarama.ReadCommitted)
		defer k.cluster.Close()
		result, err = work(k)
	}) {
		return result, errClosed
	}
	<-done
	return result, err
}

// connect returns connections that read records at an isolation level. Their Close must follow.
func (k *call) connect(isolation sarama.IsolationLevel) cluster.Cluster {
	config, own := k.store.Config, *k.store.Sarama
	own.Consumer.IsolationLevel, config.Sarama = isolation, &own
	return cluster.Cluster{Client: statelog.NewClient(k.ctx, config), Logger: config.Logger}
}
