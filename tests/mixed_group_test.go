package tests

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// otherClient starts a member of another library that reads one topic, and passes its messages to handler.
type otherClient func(tp *topic, handler func(*message.Message)) (stop func())

// saramaHandler passes a message with each record's UUID to a function, and then marks the record.
type saramaHandler func(*message.Message)

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		h(message.NewMessage(string(record.Headers[0].Value), nil))
		session.MarkMessage(record, "")
	}
	return nil
}

// assignorsNamed returns new assignors, since the sticky ones hold state.
func assignorsNamed(names ...string) (all []sarama.BalanceStrategy) {
	for _, name := range names {
		for _, assignor := range []sarama.BalanceStrategy{
			sarama.NewBalanceStrategyCooperativeSticky(), sarama.NewBalanceStrategySticky(), sarama.NewBalanceStrategyRange(), sarama.NewBalanceStrategyRoundRobin(),
		} {
			if assignor.Name() == name {
				all = append(all, assignor)
			}
		}
	}
	return all
}

// saramaClient is sarama's ConsumerGroup, which the first release of Millrace ran for each subscription.
func saramaClient(assignors ...string) otherClient {
	return func(tp *topic, handler func(*message.Message)) func() {
		config := tp.config(plain).OverwriteSaramaConfig
		config.Consumer.Return.Errors = false
		config.Consumer.Group.Rebalance.GroupStrategies = assignorsNamed(assignors...)
		group, err := sarama.NewConsumerGroup(tp.brokers, tp.group, config)
		require.NoError(tp.t, err)

		ctx, cancel := context.WithCancel(context.Background())
		var consuming sync.WaitGroup
		consuming.Go(func() {
			for ctx.Err() == nil {
				if err := group.Consume(ctx, []string{tp.name}, saramaHandler(handler)); err != nil && ctx.Err() == nil {
					tp.t.Log("sarama's member tries again after:", err)
					time.Sleep(config.Consumer.Group.Rebalance.Retry.Backoff)
				}
			}
		})
		stop := sync.OnceFunc(func() {
			cancel()
			consuming.Wait()
			assert.NoError(tp.t, group.Close())
		})
		tp.t.Cleanup(stop)
		return stop
	}
}

// mixedGroup has one of our members on all topics, and one member of another client for each.
type mixedGroup struct {
	*family
	topics           []*topic
	handled          ledgers
	byOurs, byTheirs atomic.Int64
}

func (g *mixedGroup) startTheirs(client otherClient) (stop func()) {
	var stops []func()
	for _, tp := range g.topics {
		stops = append(stops, client(tp, func(msg *message.Message) {
			g.byTheirs.Add(1)
			g.handled.of(tp.name).ack(msg)
		}))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func (g *mixedGroup) handleOurs(msg *message.Message) {
	g.byOurs.Add(1)
	g.handled.ack(msg)
}

// requireNothingLost waits for a group of n members, and for a record on every partition. The other clients may repeat records.
func (g *mixedGroup) requireNothingLost(n int) {
	g.t.Helper()
	for _, tp := range g.topics {
		tp.publish(2)
		tp.awaitMembers(n)
		g.handled.of(tp.name).requireAllInOrder(tp)
	}
}

// requireBothAtWork goes on publishing, since a cooperative group is also stable between the two rounds of a rebalance.
func (g *mixedGroup) requireBothAtWork() {
	g.t.Helper()
	until(g.t, "both clients handle a part", func() bool {
		ours, theirs := g.byOurs.Load(), g.byTheirs.Load()
		g.requireNothingLost(1 + len(g.topics))
		return g.byOurs.Load() > ours && g.byTheirs.Load() > theirs
	})
}

// Each client has its turn as the leader: whoever is alone in the group leads it, also once the others have come.
func TestGroupSharedWithAnotherClientOnSeveralTopicsLosesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		theirs    otherClient
		ours      membership
		assignors []string // ours, if not the default ones
	}{
		"watermill-kafka":                {theirs: (*topic).subscribeTheirs, ours: eager},
		"eager sarama":                   {theirs: saramaClient("cooperative-sticky", "range"), ours: eager},
		"eager sarama, cooperative ours": {theirs: saramaClient("cooperative-sticky", "range"), ours: cooperative},
		"cooperative sarama":             {theirs: saramaClient("cooperative-sticky"), ours: cooperative},
		"cooperative sarama, eager ours": {theirs: saramaClient("cooperative-sticky"), ours: eager},
		"sticky":                         {theirs: saramaClient("sticky"), ours: eager, assignors: []string{"sticky"}},
		"roundrobin":                     {theirs: saramaClient("roundrobin"), ours: eager, assignors: []string{"roundrobin"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := &mixedGroup{family: newFamily(t)}
			orders, refunds := g.pair(6)
			g.topics = []*topic{orders, refunds}
			config := g.config(setup{model: plain.model, membership: c.ours})
			if c.assignors != nil {
				config.OverwriteSaramaConfig.Consumer.Group.Rebalance.GroupStrategies = assignorsNamed(c.assignors...)
			}
			var ours []subscription
			restartAHandler := func() {
				ours[1].end()
				g.requireNothingLost(3)
				ours[1] = ours[0].serve(g.handleOurs, refunds)[0]
				g.requireBothAtWork()
			}

			stopTheirs := g.startTheirs(c.theirs)
			g.requireNothingLost(2)
			ours = g.start(config).serve(g.handleOurs, orders, refunds)
			g.requireBothAtWork()
			restartAHandler()
			stopTheirs()
			g.requireNothingLost(1)

			g.startTheirs(c.theirs)
			g.requireBothAtWork()
			restartAHandler()
			ours[0].stop()
			g.requireNothingLost(2)
		})
	}
}
