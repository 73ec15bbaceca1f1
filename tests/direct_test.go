package tests

import (
	"context"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// This file lets a test that is written for a channel run through Consume.

// directClient is the ClientID in the config of a direct setup. It tells the helpers that get only the config to call Consume.
const directClient = "direct"

func isDirect(config millrace.SubscriberConfig) bool {
	return config.OverwriteSaramaConfig != nil && config.OverwriteSaramaConfig.ClientID == directClient
}

// directly returns a direct setup for each model.
func directly(models ...millrace.ConsumerModel) (setups []setup) {
	for _, model := range models {
		setups = append(setups, setup{model: model, direct: true})
	}
	return setups
}

// andDirect adds direct setups: for PartitionConcurrent and KeyConcurrent if they are among setups, and for more.
// Those two stand for the rest, since Default differs from the first only by its turn, and Unordered from the second only by ignoring keys.
func andDirect(setups []setup, more ...millrace.ConsumerModel) []setup {
	all := slices.Clone(setups)
	for _, s := range setups {
		if s.model == millrace.PartitionConcurrent || s.model == millrace.KeyConcurrent {
			all = append(all, directly(s.model)...)
		}
	}
	return append(all, directly(more...)...)
}

// consume starts a member that calls Consume.
func (tp *topic) consume(config millrace.SubscriberConfig, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) *member {
	tp.t.Helper()
	m := &member{t: tp.t}
	m.Subscriber, m.logs = newSubscriber(tp.t, config)
	m.consume(context.Background(), tp.name, h, middleware...)
	return m
}

// consume calls Consume, and returns when Subscribe would have. The channel is closed when Consume has returned.
// Consume must be the member's only subscription.
func (m *member) consume(ctx context.Context, topics string, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) <-chan struct{} {
	m.t.Helper()
	returned := make(chan struct{})
	m.handlers.Go(func() {
		defer close(returned)
		assert.NoError(m.t, m.Consume(ctx, topics, h, middleware...))
	})
	m.t.Cleanup(func() {
		require.NoError(m.t, m.Close())
		await(m.t, "Consume returns", returned)
	})
	until(m.t, "Consume has connected", func() bool {
		err := m.Ready()
		return isClosed(returned) || err == nil || !strings.Contains(err.Error(), "no subscription") && !strings.Contains(err.Error(), "still connecting")
	})
	return returned
}

// consumeToChannel stands in for Subscribe. Its handler passes each message to the channel, and waits for the answer.
// Unlike with Subscribe, a message is in flight before it is received, so a pause or a drain does not withdraw it.
func (m *member) consumeToChannel(ctx context.Context, topics string) <-chan *message.Message {
	m.t.Helper()
	messages, testOver := make(chan *message.Message), m.t.Context().Done()
	returned := m.consume(ctx, topics, func(msg *message.Message) error {
		ended := msg.Context().Done()
		select {
		case messages <- msg:
		case <-ended:
			return nil // This must not ack the message.
		case <-testOver:
			return context.Canceled
		}
		select {
		case <-msg.Acked():
		case <-msg.Nacked():
		case <-ended:
		}
		return nil
	})
	m.handlers.Go(func() {
		<-returned
		close(messages)
	})
	return messages
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
