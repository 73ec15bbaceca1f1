package tests

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
)

// amending is DefaultMarshaler with a last word on each message.
type amending func(*message.Message) (*message.Message, error)

func (amend amending) Unmarshal(record *sarama.ConsumerMessage) (*message.Message, error) {
	msg, err := millrace.DefaultMarshaler{}.Unmarshal(record)
	if err != nil {
		return nil, err
	}
	return amend(msg)
}

var errUndecodable = errors.New("undecodable")

func rejecting(uuids ...string) amending {
	return func(msg *message.Message) (*message.Message, error) {
		if slices.Contains(uuids, msg.UUID) {
			return nil, errUndecodable
		}
		return msg, nil
	}
}

func TestRejectedRecordStallsOnlyItsPartitionUntilItDecodes(t *testing.T) {
	eachModel(t, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 4)
		tp.publish(10)
		var healed atomic.Bool
		config := tp.config(s)
		config.Unmarshaler = amending(func(msg *message.Message) (*message.Message, error) {
			if healed.Load() {
				return msg, nil
			}
			return rejecting("1/3")(msg)
		})
		wire := tap(&config)
		var l ledger
		m := tp.subscribe(config).handle(l.ack)

		l.await(tp, 33)
		until(t, "it was tried three times", func() bool { return len(m.logs.matching("ERROR")) >= 3 })
		require.Contains(t, m.logs.await("ERROR"), "topic "+tp.name+", partition 1, offset 3: undecodable")
		require.Equal(t, 33, l.count())
		require.Less(t, len(m.logs.matching("ERROR")), 20, "no back-off")
		if s.membership != groupless {
			tp.awaitCommits(10, 3, 10, 10)
			require.Equal(t, 1, wire.count(kmsg.SyncGroup), "rejoined")
		}

		healed.Store(true)
		l.requireEachOnceInOrder(tp)
	})
}

func TestOnUnmarshalErrorSkipsARecordOnlyOnceItReturnsNil(t *testing.T) {
	eachModel(t, []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(4)
		config := tp.config(s)
		config.Unmarshaler = rejecting("0/1", "0/3")
		var calls [4]atomic.Int32
		config.OnUnmarshalError = func(ctx context.Context, record *sarama.ConsumerMessage, err error) error {
			assert.ErrorIs(t, err, errUndecodable)
			assert.NoError(t, ctx.Err())
			if calls[record.Offset].Add(1) == 1 && record.Offset == 3 {
				return errors.New("the store is down")
			}
			return nil
		}
		var l ledger
		nacked := false
		m := tp.subscribe(config).handle(func(msg *message.Message) {
			if !nacked { // under Batch, replays past a skipped record
				nacked = msg.Nack()
				return
			}
			l.ack(msg)
		})

		tp.awaitCommits(4)
		require.Equal(t, 2, l.count())
		require.EqualValues(t, 1, calls[1].Load())
		require.EqualValues(t, 2, calls[3].Load())
		m.logs.await("the store is down")
	})
}

func TestOnUnmarshalErrorThatAnswersAfterTheDrainSkipsNothing(t *testing.T) {
	each(t, andDirect(models), []membership{eager}, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		entered := make(chan struct{})
		config := tp.config(s)
		config.DrainTimeout = quiet
		config.Unmarshaler = rejecting("0/0")
		config.OnUnmarshalError = func(ctx context.Context, _ *sarama.ConsumerMessage, _ error) error {
			close(entered)
			<-ctx.Done()
			return nil
		}
		m := tp.subscribe(config)
		await(t, "the hook runs", entered)
		m.stop()
		require.Equal(t, []int64{0}, tp.commits())
	})
}

func TestUnmarshalerThatMisbehavesLosesNothing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 3)
	tp.publish(1)
	config := tp.config(plain)
	config.Unmarshaler = amending(func(msg *message.Message) (*message.Message, error) {
		switch idOf(msg).partition {
		case 0:
			panic("index out of range")
		case 1:
			return nil, nil
		default:
			return &message.Message{UUID: msg.UUID}, nil
		}
	})
	m := tp.subscribe(config)

	msg := m.next()
	m.expectNothing()
	msg.Ack()
	m.logs.await("partition 0, offset 0: panic: index out of range")
	m.logs.await("partition 1, offset 0: the Unmarshaler returned no message")
	tp.awaitCommits(0, 0, 1)
}

func TestContextThatTheUnmarshalerSetsKeepsItsValues(t *testing.T) {
	type key string
	each(t, andDirect(models), withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		config := tp.config(s)
		config.Unmarshaler = amending(func(msg *message.Message) (*message.Message, error) {
			ctx, cancel := context.WithCancel(context.WithValue(msg.Context(), key("unmarshaler"), "u"))
			defer cancel()
			msg.SetContext(ctx)
			return msg, nil
		})
		m := tp.subscribeWith(context.WithValue(context.Background(), key("subscribe"), "s"), config)

		for _, answer := range []func(*message.Message) bool{(*message.Message).Nack, (*message.Message).Ack} {
			msg := m.next()
			ctx, cancel := context.WithCancel(msg.Context())
			require.Equal(t, "u", ctx.Value(key("unmarshaler")))
			require.Equal(t, "s", ctx.Value(key("subscribe")))
			require.NoError(t, ctx.Err())

			answer(msg)
			await(t, "a derived context ends", ctx.Done())
			require.ErrorIs(t, context.Cause(msg.Context()), context.Canceled)
			cancel()
		}
	})
}
