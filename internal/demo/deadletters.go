package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/terminal"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/show"
)

// orders has one that is malformed, and six that need the bank: four for a transfer, and two for a wallet.
var orders = []string{
	`{"pay":"card"}`, `{"pay":"bank"}`, `{"pay":card`, `{"pay":"wallet"}`, `{"pay":"bank"}`, `{"pay":"card"}`,
	`{"pay":"bank"}`, `{"pay":"card"}`, `{"pay":"wallet"}`, `{"pay":"card"}`, `{"pay":"bank"}`, `{"pay":"card"}`,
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

func (d *demo) ordersTopic() string { return d.name("payments") }
func (d *demo) queueTopic() string  { return d.name("payments.dlq") }
func (d *demo) shopGroup() string   { return d.name("checkout") }

func (s *shop) charge(msg *message.Message) error {
	var order struct{ Pay string }
	if err := json.Unmarshal(msg.Payload, &order); err != nil {
		return dlq.Permanent(fmt.Errorf("decode %s: %w", msg.UUID, err))
	}
	if err := s.callBank(order.Pay); err != nil {
		return fmt.Errorf("charge %s: %w", msg.UUID, err)
	}
	if s.charged.Add(1); s.watched.Load() {
		s.say("The consumer charged %s: %s", show.Line(msg.UUID), show.Cell([]byte(msg.Payload), 60))
	}
	return nil
}

// callBank fails as an HTTP client would while the bank is down, with new ids each time. It opens no connection.
func (s *shop) callBank(pay string) error {
	if !s.bankDown.Load() {
		return nil
	}
	switch pay {
	case "bank":
		server := &net.TCPAddr{IP: net.IPv4(192, 0, 2, byte(1+rand.IntN(250))), Port: 443}
		refused := &net.OpError{Op: "dial", Net: "tcp", Addr: server, Err: errors.New("connection refused")}
		return &url.Error{Op: "Put", URL: fmt.Sprintf("https://bank.example/pay/%08x", rand.Uint32()), Err: refused}
	case "wallet":
		took := time.Duration(200+rand.IntN(2000)) * time.Millisecond
		return fmt.Errorf("wallet %s: status 503 after %v", watermill.NewULID(), took)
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
		Brokers: d.brokers, ConsumerGroup: d.shopGroup(), OverwriteSaramaConfig: saramaConfig(), DeadLetters: s.queue,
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
	if err := s.showCauses(ctx, entries); err != nil {
		return err
	}

	ignored, err := s.queue.Ignore(ctx, dlq.Query{ErrorContains: "invalid character", Limit: 1})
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

// showCauses prints the entries, no two of whose errors are the same, and then their few causes.
func (s *shop) showCauses(ctx context.Context, entries []dlq.Entry) error {
	rows := [][]string{{"id", "attempts", "error"}}
	for _, e := range entries {
		rows = append(rows, []string{string(e.ID), strconv.Itoa(e.Attempts), show.Line(e.Error)})
	}
	if err := terminal.Table(s.out, rows); err != nil {
		return err
	}
	causes, err := s.queue.Causes(ctx, dlq.Query{})
	if err != nil {
		return err
	}
	s.say("\nThe %d errors have %d causes:\n", len(entries), len(causes))
	rows = [][]string{{"count", "cause"}}
	for _, c := range causes {
		rows = append(rows, []string{strconv.Itoa(c.Count), show.Line(c.Pattern)})
	}
	return terminal.Table(s.out, rows)
}

// printCommands parks more orders, and prints the commands to try on them.
func (s *shop) printCommands(ctx context.Context) error {
	entries, err := s.placeOrders(ctx)
	if err != nil {
		return err
	}
	causes, err := s.queue.Causes(ctx, dlq.Query{})
	if err != nil {
		return err
	}
	s.watched.Store(true)
	s.say("\n%d more are parked, and the consumer is up. In another terminal (in a clone, write\n'go run ./cmd/millrace' for 'millrace'):\n", len(entries))
	where := fmt.Sprintf("--brokers %s --topic %s", strings.Join(s.brokers, ","), s.queueTopic())
	s.say("  millrace dlq causes %s\n  millrace dlq summary %[1]s", where)
	if len(causes) > 0 {
		s.say("  millrace dlq preview --cause %s %s", causes[0].ID, where)
	}
	for _, e := range entries {
		if !json.Valid(e.Record.Value) {
			s.say("  millrace dlq show %s %s", e.ID, where)
			s.say(`  echo '{"pay":"card"}' | millrace dlq process %s --payload-file - --wait %s`, e.ID, where)
		}
	}
	s.say("  millrace dlq ignore --limit 1 %s\n  millrace dlq process --all --wait %[1]s\n  millrace dlq prune %[1]s", where)
	return nil
}
