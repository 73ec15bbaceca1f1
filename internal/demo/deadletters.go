package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/console"
	"github.com/millrace/millrace/internal/retry"
)

// orders has one that is malformed, and three that need a bank.
var orders = []string{
	`{"pay":"card"}`, `{"pay":"bank"}`, `{"pay":card`, `{"pay":"card"}`,
	`{"pay":"bank"}`, `{"pay":"card"}`, `{"pay":"bank"}`, `{"pay":"card"}`,
}

var errLate = errors.New("the orders were not handled in time")

// shop is a service with a dead-letter queue.
type shop struct {
	*demo
	queue    *dlq.Queue
	bankDown atomic.Bool
	charged  atomic.Int32
	placed   int
	watched  atomic.Bool // someone is trying commands
}

func (d *demo) ordersTopic() string { return d.topic + ".orders" }
func (d *demo) queueTopic() string  { return d.topic + ".dlq" }

func (s *shop) charge(msg *message.Message) error {
	var order struct{ Pay string }
	if err := json.Unmarshal(msg.Payload, &order); err != nil {
		return dlq.Permanent(errors.New("the order is not valid JSON"))
	}
	if order.Pay == "bank" && s.bankDown.Load() {
		return errors.New("the bank does not answer")
	}
	if s.charged.Add(1); s.watched.Load() {
		s.say("The consumer charged %s: %s", console.Line(msg.UUID), console.Cell([]byte(msg.Payload), 60))
	}
	return nil
}

// showDeadLetters runs the shop, and with keep leaves it running until ctx ends.
func (d *demo) showDeadLetters(ctx context.Context, keep bool) (err error) {
	if err := d.createTopic(ctx, d.ordersTopic(), 1); err != nil {
		return err
	}
	s := &shop{demo: d}
	if s.queue, err = dlq.New(dlq.Config{Brokers: d.brokers, Topic: d.queueTopic(), RetryInterval: 10 * time.Millisecond}, nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.queue.Close()) }()
	sub, err := millrace.NewSubscriber(millrace.SubscriberConfig{
		Brokers: d.brokers, ConsumerGroup: d.ordersTopic(), OverwriteSaramaConfig: saramaConfig(), DeadLetters: s.queue,
	}, nil)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}
	router.AddMiddleware(s.queue.Middleware)
	router.AddConsumerHandler("charge", d.ordersTopic(), sub, s.charge)

	running, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- router.Run(running) }()
	defer func() {
		stop()
		err = errors.Join(err, <-ended, sub.Close())
	}()

	if err := s.operate(ctx); err != nil || !keep {
		return err
	}
	return s.stayUp(ctx)
}

// placeOrders publishes the orders while the bank is down, and returns once each is charged or parked.
func (s *shop) placeOrders(ctx context.Context) ([]dlq.Entry, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 3*silence, errLate)
	defer cancel()
	s.bankDown.Store(true)
	defer s.bankDown.Store(false)
	s.charged.Store(0)
	pub, err := millrace.NewPublisher(millrace.PublisherConfig{Brokers: s.brokers}, nil)
	if err != nil {
		return nil, err
	}
	var msgs []*message.Message
	for _, order := range orders {
		s.placed++
		msg := message.NewMessage("order-"+strconv.Itoa(s.placed), []byte(order))
		millrace.SetKey(msg, []byte(msg.UUID))
		msgs = append(msgs, msg)
	}
	if err := errors.Join(pub.PublishContext(ctx, s.ordersTopic(), msgs...), pub.Close()); err != nil {
		return nil, err
	}
	for {
		entries, err := s.queue.Preview(ctx, dlq.Query{})
		if err != nil || len(entries)+int(s.charged.Load()) >= len(orders) {
			return entries, err
		}
		retry.Sleep(50*time.Millisecond, ctx.Done())
	}
}

func (s *shop) operate(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 3*silence, errLate)
	defer cancel()
	entries, err := s.placeOrders(ctx)
	if err != nil {
		return err
	}
	s.say("\nDead letters: of %d orders, %d are charged and %d parked, while the bank is down.\n", len(orders), s.charged.Load(), len(entries))
	rows := [][]string{{"id", "key", "attempts", "error", "payload"}}
	for _, e := range entries {
		rows = append(rows, []string{string(e.ID), console.Line(e.Record.Key), strconv.Itoa(e.Attempts), console.Line(e.Error), console.Line(e.Record.Value)})
	}
	if err := console.Table(s.out, rows); err != nil {
		return err
	}

	ignored, err := s.queue.Ignore(ctx, dlq.Query{ErrorContains: "JSON", Limit: 1})
	if err != nil {
		return err
	}
	processed, err := s.queue.Process(ctx, dlq.Query{All: true}, dlq.ProcessOptions{Wait: true})
	if err != nil {
		return err
	}
	left, err := s.queue.Preview(ctx, dlq.Query{})
	if err != nil {
		return err
	}
	s.say("\nIgnored %d. The bank is back: processed %d, of which %d resolved. %d charged, %d pending.",
		ignored.Resolved, processed.Matched, processed.Resolved, s.charged.Load(), len(left))
	if lost := len(orders) - ignored.Resolved - len(left) - int(s.charged.Load()); lost > 0 {
		return fmt.Errorf("%d orders were lost", lost)
	}
	return nil
}

func (s *shop) stayUp(ctx context.Context) error {
	entries, err := s.placeOrders(ctx)
	if err != nil {
		return err
	}
	s.watched.Store(true)
	s.say("\n%d more are parked, and the consumer is up. In another terminal (in a clone, write\n'go run ./cmd/millrace' for 'millrace'):\n", len(entries))
	where := fmt.Sprintf("--brokers %s --topic %s", strings.Join(s.brokers, ","), s.queueTopic())
	s.say("  millrace dlq summary %s\n  millrace dlq preview %[1]s", where)
	for _, e := range entries {
		if strings.Contains(e.Error, "JSON") {
			s.say("  millrace dlq show %s %s", e.ID, where)
			s.say(`  echo '{"pay":"card"}' | millrace dlq process %s --payload-file - --wait %s`, e.ID, where)
		}
	}
	s.say("  millrace dlq ignore --limit 1 %s\n  millrace dlq process --all --wait %[1]s\n  millrace dlq prune %[1]s", where)
	return s.keepDepot(ctx, func() { s.say("\nCtrl-C ends the demo.") })
}
