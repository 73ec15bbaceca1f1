package millrace

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/spans"
	"github.com/millrace/millrace/internal/txn"
)

var (
	errNoTransactions = errors.New("SubscriberConfig.Transactions is nil")
	errNoDelivery     = errors.New("its context is not from a message or a batch of this Subscriber; call SetContext with that of the message that is being handled")
	errInInbox        = errors.New("it would be lost if Kafka's transaction failed after the inbox's, since the inbox would then skip the handler; " +
		"write it to an outbox table instead")
	errOtherDelivery = errors.New("its context is from a message that is not of this Subscriber's subscriptions, " +
		"such as one from a Snapshot or for dlq's ProcessOptions.Handler, so there is no transaction to join")
)

// AddTransactionalHandler is Router.AddHandler for a Subscriber with Transactions; with any other, the Router fails to run.
// The messages that h returns are written to publishTopic exactly once, in the transaction that commits h's input.
//
// An output that cannot be written, such as one that is too large, is an error of h, which middleware can retry or park.
// Only h's result acks its input: an Ack of its own has no effect. Middleware must not ack before h has run, as InstantAck does.
func AddTransactionalHandler(r *message.Router, name, topic string, s *Subscriber, publishTopic string, h message.HandlerFunc) *message.Handler {
	handler := transactionalHandler{transactionalPublisher{s}, publishTopic, h}
	return r.AddHandler(name, topic, transactionalSubscriber{s, handler}, publishTopic, returnedOutputs{handler.transactionalPublisher}, DiscardOutputsOnError(handler.run))
}

// TransactionalPublisher returns a publisher for cqrs buses, batch handlers and Consume. Its Publish sends nothing. Each message joins the
// delivery that its context is from, and is written in the transaction that commits that delivery's ack. A failure or a nack drops it.
//
// Publish refuses a message whose context is not from an unanswered message or batch of this Subscriber, and one that cannot be written.
// The handler should then fail. Close does nothing. See also DiscardOutputsOnError.
//
// Once a batch handler has published with the batch's context, any failure in that call fails the whole call. A BatchError
// that it returns before then acks the messages which it does not name, with no such output.
func (s *Subscriber) TransactionalPublisher() message.Publisher { return transactionalPublisher{s} }

// DiscardOutputsOnError is middleware that drops what a failed run of h has given to a TransactionalPublisher. On a Router, add it right after
// each middleware that retries or swallows errors, as Watermill's Retry and PoisonQueue do: those hide the failure from the Subscriber.
// Inside it, an Ack by hand has no effect.
// Consume, batch handlers and the dead-letter middleware do this by themselves, and outputs that a handler returns need no such help.
func DiscardOutputsOnError(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		return deliver.ContextOf(msg.Context()).Run(h, msg)
	}
}

// transactionalSubscriber is a Subscriber whose Subscribe fails if the handler could not work.
type transactionalSubscriber struct {
	*Subscriber
	handler transactionalHandler
}

func (s transactionalSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	switch {
	case s.transactions == nil:
		return nil, fmt.Errorf("cannot run a transactional handler: %w", errNoTransactions)
	case s.handler.handle == nil:
		return nil, errors.New("the transactional handler is nil")
	}
	return s.Subscriber.Subscribe(ctx, topic)
}

type transactionalHandler struct {
	transactionalPublisher
	topic  string
	handle message.HandlerFunc
}

// run links the handler's outputs to their input, which a Router does not do. It only checks
// them, since middleware may still change them. The Router then publishes them, and so stages them.
func (h transactionalHandler) run(msg *message.Message) ([]*message.Message, error) {
	delivery := deliver.ContextOf(msg.Context())
	switch {
	case delivery.Transactions() != h.subscriber.transactions || delivery.Message == nil:
		return nil, errors.New("middleware has replaced the message's context with one that does not derive from it")
	case deliver.IsAcked(delivery.Message):
		return nil, errors.New("middleware has acked the message before its handler ran, so its outputs could not commit with it")
	}

	outputs, err := h.handle(msg)
	if err != nil {
		return nil, err
	}
	records := make([]*txn.Record, len(outputs))
	for i, output := range outputs {
		if output != nil && deliver.ContextOf(output.Context()) != delivery {
			output.SetContext(delivery.Adopt(output.Context()))
		}
		records[i], err = h.check(delivery, output)
		if err != nil {
			return nil, outputError(h.topic, output, err)
		}
	}
	if err := delivery.CheckRoom(records); err != nil {
		return nil, err
	}
	return outputs, nil
}

func (h transactionalHandler) check(delivery *deliver.Context, msg *message.Message) (*txn.Record, error) {
	output, err := marshal(h.subscriber.config.Transactions.Marshaler, h.topic, msg)
	if err != nil {
		return nil, err
	}
	if h.subscriber.config.OTELEnabled {
		spans.Inject(delivery, output) // The headers of its own span will be as long.
	}
	return h.subscriber.transactions.Check(delivery, delivery.Input(), output)
}

// returnedOutputs is the publisher of one transactional handler. Each call has the outputs of one input, though middleware may have added some.
type returnedOutputs struct{ transactionalPublisher }

func (p returnedOutputs) Publish(topic string, msgs ...*message.Message) error {
	linked := slices.IndexFunc(msgs, func(msg *message.Message) bool { return p.deliveryOf(msg) != nil })
	if linked < 0 {
		return p.transactionalPublisher.Publish(topic, msgs...)
	}
	return p.stage(topic, msgs, slices.Repeat([]*deliver.Context{p.deliveryOf(msgs[linked])}, len(msgs)))
}

type transactionalPublisher struct{ subscriber *Subscriber }

func (transactionalPublisher) Close() error { return nil }

func (p transactionalPublisher) Publish(topic string, msgs ...*message.Message) error {
	if p.subscriber.transactions == nil {
		return fmt.Errorf("cannot publish in a transaction: %w", errNoTransactions)
	}
	deliveries := make([]*deliver.Context, len(msgs))
	for i, msg := range msgs {
		deliveries[i] = p.deliveryOf(msg)
	}
	return p.stage(topic, msgs, deliveries)
}

// deliveryOf returns the delivery of this Subscriber's that the message's context is from, or nil.
func (p transactionalPublisher) deliveryOf(msg *message.Message) *deliver.Context {
	if msg == nil {
		return nil
	}
	if delivery := deliver.ContextOf(msg.Context()); delivery.Transactions() == p.subscriber.transactions {
		return delivery
	}
	return nil
}

// stage adds each message to its delivery, once all are found fit.
func (p transactionalPublisher) stage(topic string, msgs []*message.Message, deliveries []*deliver.Context) (err error) {
	records := make([]*txn.Record, len(msgs))
	for i, msg := range msgs {
		records[i], err = p.prepare(deliveries[i], topic, msg)
		if err != nil {
			return outputError(topic, msg, err)
		}
	}
	for from, to := 0, 1; from < len(msgs); to++ {
		if to < len(msgs) && deliveries[to] == deliveries[from] {
			continue
		}
		if err := deliveries[from].Stage(records[from:to]); err != nil {
			return outputError(topic, msgs[from], err)
		}
		from = to
	}
	return nil
}

// prepare returns the record of an output. delivery may be nil, which is an error.
func (p transactionalPublisher) prepare(delivery *deliver.Context, topic string, msg *message.Message) (*txn.Record, error) {
	output, err := marshal(p.subscriber.config.Transactions.Marshaler, topic, msg)
	switch {
	case err != nil:
		return nil, err
	case delivery == nil && deliver.ContextOf(msg.Context()) != nil:
		return nil, errOtherDelivery
	case delivery == nil:
		return nil, errNoDelivery
	case deliver.InInbox(msg.Context()):
		return nil, errInInbox
	}
	if p.subscriber.config.OTELEnabled {
		sending, span := spans.Send(spans.Parent(output, msg.Context(), delivery), output.Topic, msg.UUID)
		defer span.End()
		spans.Inject(sending, output)
	}
	return p.subscriber.transactions.Prepare(delivery, delivery.Input(), output)
}

func outputError(topic string, msg *message.Message, err error) error {
	if msg == nil {
		return fmt.Errorf("cannot publish to topic %q: %w", topic, err)
	}
	return fmt.Errorf("cannot publish message %q to topic %q: %w", msg.UUID, topic, err)
}
