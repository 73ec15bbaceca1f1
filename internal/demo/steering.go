package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/retry"
)

const (
	depotPartitions = 3
	// firstParcels are there at the start, and then one comes each parcelEvery.
	firstParcels = 60
	parcelEvery  = 50 * time.Millisecond
	// badParcel is the number of the one that always fails.
	badParcel = 10
)

var errNoAddress = errors.New("the parcel has no address")

// depot is a service with Control. It is stuck on one parcel, and ships the others.
type depot struct {
	*demo
	control *control.Client
	pub     *millrace.Publisher
}

func (d *demo) parcelsTopic() string { return d.name("parcels") }
func (d *demo) parcelsQueue() string { return d.parcelsTopic() + ".dlq" }
func (d *demo) depotGroup() string   { return d.name("shipping") }

// controlTopic is the demo's own on a real cluster, whose default one steers real groups.
func (d *demo) controlTopic() string {
	if d.embedded {
		return control.DefaultTopic
	}
	return d.topic + ".control"
}

func ship(msg *message.Message) error {
	if len(msg.Payload) == 0 {
		return errNoAddress
	}
	retry.Sleep(handlerTime, msg.Context().Done())
	return nil
}

// keepDepot runs the depot until ctx ends. Once it is stuck, keepDepot prints the commands to try, and calls ready.
func (d *demo) keepDepot(ctx context.Context, ready func()) (err error) {
	if err := d.createTopic(ctx, d.parcelsTopic(), depotPartitions); err != nil {
		return err
	}
	p := &depot{demo: d}
	if p.control, err = control.New(control.Config{Brokers: d.brokers, Topic: d.controlTopic(), Name: "depot-1"}, nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.control.Close()) }()
	if p.pub, err = millrace.NewPublisher(millrace.PublisherConfig{Brokers: d.brokers}, nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.pub.Close()) }()
	queue, err := dlq.New(dlq.Config{Brokers: d.brokers, Topic: d.parcelsQueue()}, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, queue.Close()) }()
	config := saramaConfig()
	config.Consumer.Offsets.AutoCommit.Interval = 200 * time.Millisecond // The status then soon shows what a command has done.
	sub, err := millrace.NewSubscriber(millrace.SubscriberConfig{
		Brokers: d.brokers, ConsumerGroup: d.depotGroup(), OverwriteSaramaConfig: config,
		ConsumerModel: millrace.KeyConcurrent, NackResendSleep: 500 * time.Millisecond, Control: p.control, DeadLetters: queue,
	}, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sub.Close()) }()

	tasks, running := errgroup.WithContext(ctx)
	tasks.Go(func() error { return p.sendParcels(running) })
	// Without the queue's middleware nothing is parked, until an operator asks for it.
	tasks.Go(func() error { return sub.Consume(running, d.parcelsTopic(), ship) })
	tasks.Go(func() error {
		record, err := p.awaitStuck(running)
		if err == nil {
			p.printCommands(record)
			ready()
		}
		return err
	})
	if err := tasks.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// sendParcels publishes until ctx ends. Each parcel has a key of its own, so the bad one holds up no other.
func (p *depot) sendParcels(ctx context.Context) error {
	for sent, n := 0, firstParcels; ; sent, n = sent+n, 1 {
		msgs := make([]*message.Message, n)
		for i := range msgs {
			msgs[i] = message.NewMessage("parcel-"+strconv.Itoa(sent+i), []byte(`{"to":"1 Mill Lane"}`))
			millrace.SetKey(msgs[i], []byte(msgs[i].UUID))
			if sent+i == badParcel {
				msgs[i].Payload = nil
			}
		}
		if err := p.pub.PublishContext(ctx, p.parcelsTopic(), msgs...); err != nil {
			return err
		}
		if !retry.Sleep(parcelEvery, ctx.Done()) {
			return nil
		}
	}
}

// awaitStuck returns the bad parcel's record as skip takes it, once the status shows its failure and acks beyond it.
func (p *depot) awaitStuck(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 3*silence, errors.New("the depot has not reported in time"))
	defer cancel()
	for {
		status, err := p.control.Status(ctx, p.depotGroup())
		if err != nil && !errors.Is(err, control.ErrNotFound) { // The group exists only once its member has joined.
			return "", err
		}
		if i := slices.IndexFunc(status.Partitions, func(p control.Partition) bool {
			return p.Oldest != nil && p.Oldest.Attempts > 0 && p.FinishedBeyond > 0
		}); i >= 0 {
			stuck := status.Partitions[i]
			return fmt.Sprintf("%s/%d@%d", stuck.Topic, stuck.Partition, stuck.Oldest.Offset), nil
		}
		retry.Sleep(100*time.Millisecond, ctx.Done())
	}
}

// printCommands gives flags, since a variable that stayed in someone's shell would misdirect their later commands.
func (p *depot) printCommands(record string) {
	brokers := "--brokers " + strings.Join(p.brokers, ",")
	where := brokers
	if !p.embedded {
		where += " --control-topic " + p.controlTopic()
	}
	p.say("\nAnother group ships %d parcels a second, and is stuck on one. Steer it:\n", time.Second/parcelEvery)
	p.say(`  millrace group list %[1]s
  millrace group status %[2]s %[1]s
  millrace group pause %[2]s --for 5m --reason practice %[1]s
  millrace group resume %[2]s %[1]s
  millrace group limit %[2]s --rate 5 %[1]s
  millrace group limit %[2]s --rate 0 %[1]s
  millrace group skip %[2]s %[3]s --park %[1]s
  millrace dlq preview --topic %[4]s %[5]s
  millrace group rewind %[2]s --to oldest %[1]s
  millrace group status %[2]s --watch %[1]s`, where, p.depotGroup(), record, p.parcelsQueue(), brokers)
}
