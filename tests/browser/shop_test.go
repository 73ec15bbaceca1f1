package browser

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/millracetest"
)

const source, deadLetters, group = "orders", "orders.dlq", "billing"

// largestRecord has room for a megabyte in each field of a dead letter.
const largestRecord = 10 << 20

// shop is a broker, a service that charges for orders, and a console for both.
type shop struct {
	*millracetest.Broker
	t       *testing.T
	queue   *dlq.Queue
	control *control.Client

	mu      sync.Mutex
	mended  bool
	charged []string
}

// newShop returns a shop whose service is not running yet.
func newShop(t *testing.T) *shop {
	t.Helper()
	return newShopOf(t, 1)
}

func newShopOf(t *testing.T, partitions int) *shop {
	t.Helper()
	s := &shop{Broker: millracetest.Start(t), t: t}
	s.CreateTopic(source, partitions, nil)
	s.CreateTopic(deadLetters, 1, map[string]string{"max.message.bytes": fmt.Sprint(largestRecord)})
	s.queue, s.control = s.connect("billing-1")
	return s
}

// openShop returns a running shop, and a tab on its console.
func openShop(t *testing.T) (*shop, tab) {
	t.Helper()
	s := newShop(t)
	s.run(group, "billing-1", s.charge)
	return s, newTab(t, s.serve())
}

func (s *shop) connect(member string) (*dlq.Queue, *control.Client) {
	s.t.Helper()
	queue, err := dlq.New(dlq.Config{Brokers: s.Addrs(), Topic: deadLetters, MaxAttempts: 1, HoldKeys: true}, nil)
	require.NoError(s.t, err)
	steering, err := control.New(control.Config{Brokers: s.Addrs(), Name: member}, nil)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, errors.Join(queue.Close(), steering.Close())) })
	return queue, steering
}

func (s *shop) serve() *site {
	s.t.Helper()
	return serve(s.t, console.Config{Queues: []*dlq.Queue{s.queue}, Control: s.control, AllowChanges: true})
}

// run starts a consumer, which shares nothing with the console but the broker.
func (s *shop) run(group, member string, handle message.NoPublishHandlerFunc) {
	s.t.Helper()
	queue, steering := s.connect(member)
	subscriber, err := millrace.NewSubscriber(millrace.SubscriberConfig{
		Brokers: s.Addrs(), ConsumerGroup: group, StartAt: millrace.StartOldest(), ConsumerModel: millrace.KeyConcurrent,
		DeadLetters: queue, Control: steering,
	}, nil)
	require.NoError(s.t, err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(s.t, err)
	router.AddMiddleware(queue.Middleware)
	router.AddConsumerHandler("charge", source, subscriber, handle)
	ended := make(chan error, 1)
	go func() { ended <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
	case err := <-ended:
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { require.NoError(s.t, errors.Join(router.Close(), <-ended)) })
}

// charge fails for some words in an order, until the shop is mended.
func (s *shop) charge(msg *message.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch order := string(msg.Payload); {
	case s.mended:
	case strings.Contains(order, "EURO"):
		return fmt.Errorf("unknown currency in %s", msg.UUID)
	case strings.Contains(order, "expired"):
		return errors.New("the card was declined")
	case strings.Contains(order, "endless"):
		return dlq.Transient(errors.New("the bank does not answer"))
	}
	s.charged = append(s.charged, string(msg.Payload))
	return nil
}

func (s *shop) mend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mended = true
}

// order publishes orders of the form "KEY: TEXT".
func (s *shop) order(orders ...string) {
	s.t.Helper()
	var msgs []*message.Message
	for i, order := range orders {
		key, _, _ := strings.Cut(order, ":")
		msg := message.NewMessage(fmt.Sprint("order ", 1000+i), []byte(order))
		msg.Metadata.Set("shop", "shop-of-"+key)
		millrace.SetKey(msg, []byte(key))
		msgs = append(msgs, msg)
	}
	s.Publish(source, msgs...)
}

// park is order for orders that fail. They get their entries' IDs in the order given.
func (s *shop) park(orders ...string) {
	s.t.Helper()
	before := len(s.Parked(deadLetters))
	for i, order := range orders {
		s.order(order)
		s.until("an order is parked", func() bool { return len(s.Parked(deadLetters)) == before+i+1 })
	}
}

func (s *shop) until(what string, holds func() bool) {
	s.t.Helper()
	require.NoError(s.t, eventually(func() error {
		if !holds() {
			return errors.New("it has not happened that " + what)
		}
		return nil
	}))
}

func (s *shop) charges() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.charged)
}

// hasCharged waits for that many charges, which must be those orders.
func (s *shop) hasCharged(orders ...string) {
	s.t.Helper()
	s.until(fmt.Sprint(orders, " are charged"), func() bool { return len(s.charges()) >= len(orders) })
	require.ElementsMatch(s.t, orders, s.charges())
}

// stillParked returns the values of the unresolved entries.
func (s *shop) stillParked() (orders []string) {
	s.t.Helper()
	for _, e := range s.Parked(deadLetters) {
		orders = append(orders, string(e.Record.Value))
	}
	return orders
}

func (s *shop) status() control.Status {
	s.t.Helper()
	status, err := s.control.Status(s.t.Context(), group)
	require.NoError(s.t, err)
	return status
}
