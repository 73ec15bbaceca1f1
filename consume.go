package millrace

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
)

var errReturnedMessages = errors.New("middleware has returned messages, and Consume has no publisher for them")

// Consume calls h with the topic's messages, with no Router or channel between. It is the fastest way to handle messages
// one by one, and has the guarantees of Subscribe. Calls run side by side as far as the ConsumerModel allows. Under Batch
// they run in order: one at a time or, with PerPartition, one per partition.
//
// Nil acks the message. An error or a panic is logged, and nacks it. If h calls Ack or Nack itself, that answer
// stands, and takes effect when h returns; but under Transactions an error undoes an Ack. The first middleware is the outermost, as on a Router.
//
// Consume returns nil once the subscription has ended as Subscribe's does (ctx has ended, the Subscriber is closed, or
// StopAtEnd is met) and h has returned. It fails only as Subscribe does. Close does not wait for an h that outlasts DrainTimeout.
func (s *Subscriber) Consume(ctx context.Context, topic string, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) error {
	handler, err := s.withMiddleware(h, middleware)
	if err != nil {
		return err
	}
	sub, err := s.subscribe(ctx, topic, receiver{handler: handler})
	if err != nil {
		return err
	}
	<-sub.output.Messages() // It is only ever closed.
	sub.callers.Wait()
	return nil
}

func (s *Subscriber) withMiddleware(h message.NoPublishHandlerFunc, middleware []message.HandlerMiddleware) (message.NoPublishHandlerFunc, error) {
	if h == nil {
		return nil, errors.New("the handler is nil")
	}
	if len(middleware) == 0 {
		return h, nil
	}
	wrapped := message.HandlerFunc(func(msg *message.Message) ([]*message.Message, error) { return nil, h(msg) })
	for i, wrap := range slices.Backward(middleware) {
		if wrap == nil {
			return nil, fmt.Errorf("middleware %d of %d is nil", i+1, len(middleware))
		}
		if s.transactions != nil { // Any layer may fail, and the next may hide that.
			wrapped = DiscardOutputsOnError(wrapped)
		}
		wrapped = wrap(wrapped)
	}
	return func(msg *message.Message) error {
		produced, err := wrapped(msg)
		if err == nil && len(produced) > 0 {
			return errReturnedMessages
		}
		return err
	}, nil
}
