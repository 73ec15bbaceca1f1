package tests

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
)

// work is a handler with messages in flight at any moment: it notes each, and acks it a little later.
func (l *ledger) work(msg *message.Message) {
	l.record(msg)
	time.AfterFunc(2*time.Millisecond, func() { msg.Ack() })
}

// workload keeps small batches, so that every model is busy when the test disturbs it.
func (tp *topic) workload(s setup) millrace.SubscriberConfig {
	config := tp.config(s)
	config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Interval = time.Hour // only the drain commits
	if s.model == millrace.Batch {
		config.BatchConsumerConfig.MaxBatchSize = 5
	}
	return config
}

func TestGracefulRestartsRepeatNothing(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 8)
		var l ledger
		for range 10 {
			tp.publish(50)
			before := l.count()
			m := tp.subscribe(tp.workload(s)).handle(l.work)
			l.await(tp, before+20)
			m.stop()
		}
		tp.subscribe(tp.workload(s)).handle(l.ack)
		l.requireEachOnceInOrder(tp)
	})
}

func TestDrainKeepsTheContextAliveAndCommitsTheAck(t *testing.T) {
	type key struct{}
	for name, stop := range map[string]func(*member, context.CancelFunc){
		"Close":  func(m *member, _ context.CancelFunc) { m.stopSoon() },
		"cancel": func(_ *member, cancel context.CancelFunc) { cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, andDirect(models), anyMembership, func(t *testing.T, s setup) {
				tp := newTopic(t, 1)
				tp.publish(1)
				ctx, cancel := context.WithCancel(context.WithValue(context.Background(), key{}, "value"))
				defer cancel()
				config := tp.config(s)
				wire := tap(&config)
				m := tp.subscribeWith(ctx, config)
				msg := m.next()
				tp.publish(1)

				stop(m, cancel)
				select {
				case <-m.messages:
					t.Fatal("the channel closed, or delivered, during the drain")
				case <-msg.Context().Done():
					t.Fatal("the context ended during the drain")
				case <-time.After(quiet):
				}
				require.Equal(t, "value", msg.Context().Value(key{}))

				msg.Ack()
				require.Nil(t, await(t, "the channel closes", m.messages))
				require.Zero(t, wire.sockets())
				require.Empty(t, m.logs.matching("ERROR"))
				if s.membership != groupless {
					require.Equal(t, []int64{1}, tp.commits())
					require.Empty(t, tp.assignment(), "the member has left")
				}
			})
		})
	}
}

func TestNackDuringTheDrainIsNotRedelivered(t *testing.T) {
	each(t, andDirect(models), inGroup, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(1)
		config := tp.config(s)
		config.NackResendSleep = millrace.NoSleep
		ctx, cancel := context.WithCancel(context.Background())
		m := tp.subscribeWith(ctx, config)

		msg := m.next()
		cancel()
		msg.Nack()
		require.Nil(t, await(t, "the channel closes", m.messages))
		require.Equal(t, []int64{0}, tp.commits())
	})
}

func TestAckAfterTheDrainIsIgnored(t *testing.T) {
	for _, drain := range []time.Duration{200 * time.Millisecond, -1} {
		t.Run(drain.String(), func(t *testing.T) {
			each(t, andDirect(models), []membership{eager}, func(t *testing.T, s setup) {
				tp := newTopic(t, 2)
				tp.publish(50)
				config := tp.config(s)
				config.DrainTimeout = drain
				m := tp.subscribe(config)

				// A handler that gives up everything it holds when any context ends, yet acks.
				held := []*message.Message{m.next()}
				for more := true; more; {
					select {
					case msg := <-m.messages:
						held = append(held, msg)
					case <-time.After(quiet):
						more = false
					}
				}
				closed := m.stopSoon()
				for _, msg := range held {
					await(t, "the context ends", msg.Context().Done())
					partition := idOf(msg).partition
					ackAll(slices.DeleteFunc(slices.Clone(held), func(other *message.Message) bool { return idOf(other).partition != partition })...)
				}
				await(t, "Close returns", closed)
				require.Equal(t, []int64{0, 0}, tp.commits())
			})
		})
	}
}

func TestCloseDoesNotWaitForNackResendSleepAndTheCommitStays(t *testing.T) {
	each(t, andDirect(models), anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 1)
		tp.publish(5)
		config := tp.config(s)
		config.NackResendSleep = 20 * time.Second
		config.DrainTimeout = 20 * time.Second
		nacked := make(chan struct{})
		m := tp.subscribe(config).handle(func(msg *message.Message) {
			if msg.UUID == "0/0" {
				msg.Nack()
				close(nacked)
			}
			msg.Ack()
		})
		await(t, "offset 0 is nacked", nacked)

		began := time.Now()
		m.stop()
		require.Less(t, time.Since(began), config.NackResendSleep/2)
		if s.membership != groupless {
			require.Equal(t, []int64{0}, tp.commits())
		}
	})
}

func TestDrainIsCappedBelowTheRebalanceTimeout(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	config := tp.config(plain)
	config.DrainTimeout = time.Hour
	config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = 2 * time.Second
	m := tp.subscribe(config)
	require.Contains(t, m.logs.await("DrainTimeout is capped"), "capped_to:1.5s")

	msg := m.next()
	m.stop()
	require.Error(t, msg.Context().Err())
}

// Two handlers share a publisher, which the Router closes as soon as either's channel closes.
func TestRouterCloseLetsHandlersPublishAndCommits(t *testing.T) {
	eachModel(t, inGroup, func(t *testing.T, s setup) {
		input := newTopic(t, 1)
		idle, output := input.missingTopic(), input.missingTopic()
		idle.create(1)
		output.create(1)
		pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: input.brokers}, nil)
		require.NoError(t, err)
		sub, _ := newSubscriber(t, input.config(s))

		started := make(chan struct{})
		slow := func(msg *message.Message) ([]*message.Message, error) {
			close(started)
			time.Sleep(2 * time.Second)
			return []*message.Message{message.NewMessage("result", nil)}, msg.Context().Err()
		}
		router := runRouter(t, func(router *message.Router) {
			router.AddHandler("busy", input.name, sub, output.name, pub, slow)
			router.AddHandler("idle", idle.name, sub, output.name, pub, slow)
		})
		until(t, "both have their partitions", func() bool { return len(sub.Stats()) == 2 })
		input.publish(1)
		await(t, "the handler starts", started)

		require.NoError(t, router.Close())
		require.Equal(t, []int64{1}, input.commits())
		ends, err := sub.PartitionOffset(output.name)
		require.NoError(t, err)
		require.Equal(t, millrace.PartitionOffset{0: 1}, ends)
	})
}

func TestEveryCallerOfCloseReturnsAfterTheStop(t *testing.T) {
	eachModel(t, withAndWithout, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(1)
		config := tp.config(s)
		wire := tap(&config)
		sub, _ := newSubscriber(t, config)

		started, finish := make(chan struct{}, 100), make(chan struct{})
		runRouter(t, func(router *message.Router) {
			for i := range 10 {
				router.AddConsumerHandler(strconv.Itoa(i), tp.name, sub, func(*message.Message) error {
					started <- struct{}{}
					time.Sleep(quiet)
					return nil
				})
			}
		})
		await(t, "a handler starts", started)

		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				assert.NoError(t, sub.Close())
				assert.Zero(t, wire.sockets())
			})
			callers.Go(func() {
				if messages, err := sub.Subscribe(context.Background(), tp.name); err == nil {
					for msg := range messages {
						msg.Ack()
					}
				}
			})
		}
		go func() {
			callers.Wait()
			close(finish)
		}()
		await(t, "every call returns", finish)

		_, err := sub.Subscribe(context.Background(), tp.name)
		require.ErrorContains(t, err, "closed")
	})
}

func TestCloseDoesNotWaitForAJoinAndStillLeaves(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.publish(1)
	config := tp.config(plain)
	config.DrainTimeout = 20 * time.Second
	slow := tp.subscribe(config)
	held := slow.next()

	joining := tp.subscribe(config)
	until(t, "the rebalance begins", func() bool { return tp.assignment() == nil })
	joining.stop()
	require.NoError(t, held.Context().Err(), "Close waited for the other member's drain")

	held.Ack()
	tp.awaitMembers(1)
}

func TestCloseEndsThoughTheBrokersAreSilent(t *testing.T) {
	each(t, []setup{plain}, anyMembership, func(t *testing.T, s setup) {
		tp := newTopic(t, 2)
		tp.publish(1, 0)
		config := tp.config(s)
		config.OverwriteSaramaConfig.Net.ReadTimeout = time.Hour
		wire := tap(&config)
		m := tp.subscribe(config)

		msg := m.next()
		wire.setSilent()
		msg.Ack()
		m.stop()
		require.Zero(t, wire.sockets())
		if s.membership != groupless {
			m.logs.await("Cannot commit before releasing")
		}
	})
}

func TestCloseInterruptsSubscribe(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	config := tp.config(plain)
	config.OverwriteSaramaConfig.Net.ReadTimeout = time.Hour
	wire := tap(&config)
	wire.setSilent()
	sub, _ := newSubscriber(t, config)

	result := make(chan error)
	go func() {
		_, err := sub.Subscribe(context.Background(), tp.name)
		result <- err
	}()
	until(t, "Subscribe has connected", func() bool { return wire.sockets() > 0 })
	require.NoError(t, sub.Close())
	require.ErrorContains(t, await(t, "Subscribe returns", result), "subscriber closed")
	require.Zero(t, wire.sockets())
}
