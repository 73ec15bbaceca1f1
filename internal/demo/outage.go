package demo

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/terminal"
	"github.com/millrace/millrace/internal/retry"
)

// The database goes down once it has stored storedBeforeOutage messages.
const (
	storedBeforeOutage = 200
	outageTime         = 1500 * time.Millisecond
)

// outageRun is one row of the outage's table.
type outageRun struct {
	name    string
	breaker *millrace.BreakerConfig
}

var outageRuns = []outageRun{{"off", nil}, {"on", &millrace.BreakerConfig{}}}

type outageResult struct{ refused, parked, stored int }

func (d *demo) outageGroup(run outageRun) string { return d.topic + "-breaker-" + run.name }
func (d *demo) outageQueue(run outageRun) string { return d.outageGroup(run) + ".dlq" }

// database is a dependency with one outage. It counts the calls that it refuses.
type database struct {
	mu      sync.Mutex
	stored  map[string]bool
	backAt  time.Time // zero until the outage begins
	refused int
}

func (db *database) store(msg *message.Message) error {
	time.Sleep(handlerTime)
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.backAt.IsZero() && len(db.stored) == storedBeforeOutage {
		db.backAt = time.Now().Add(outageTime)
	}
	if time.Now().Before(db.backAt) {
		db.refused++
		return errors.New("the database does not answer")
	}
	db.stored[msg.UUID] = true
	return nil
}

func (db *database) counts() (refused, stored int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.refused, len(db.stored)
}

// showOutage does the runs side by side, since they mostly wait.
func (d *demo) showOutage(ctx context.Context) error {
	d.say("\nAn outage: the same messages under key-concurrent, with a dead-letter queue.\nThe handler's database is down for %v. Only the setting Breaker differs.\n", outageTime)
	results := make([]outageResult, len(outageRuns))
	running, ctx := errgroup.WithContext(ctx)
	for i, run := range outageRuns {
		running.Go(func() (err error) {
			results[i], err = d.measureOutage(ctx, run)
			return err
		})
	}
	if err := running.Wait(); err != nil {
		return err
	}
	rows := [][]string{{"breaker", "calls while down", "parked", "stored"}}
	for i, r := range results {
		rows = append(rows, []string{outageRuns[i].name, strconv.Itoa(r.refused), strconv.Itoa(r.parked), strconv.Itoa(r.stored)})
	}
	return terminal.Table(d.out, rows)
}

// measureOutage reads the topic in a new group, until each message is stored or parked.
func (d *demo) measureOutage(ctx context.Context, run outageRun) (r outageResult, err error) {
	queue, err := dlq.New(dlq.Config{Brokers: d.brokers, Topic: d.outageQueue(run)}, nil)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, queue.Close()) }()
	sub, err := millrace.NewSubscriber(millrace.SubscriberConfig{
		Brokers: d.brokers, ConsumerGroup: d.outageGroup(run), OverwriteSaramaConfig: saramaConfig(),
		ConsumerModel: millrace.KeyConcurrent, DeadLetters: queue, Breaker: run.breaker,
	}, nil)
	if err != nil {
		return r, err
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return r, err
	}
	db := &database{stored: map[string]bool{}}
	router.AddMiddleware(queue.Middleware)
	router.AddConsumerHandler("store", d.topic, sub, db.store)

	running, stop := context.WithTimeout(ctx, 3*silence)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer stop()
		for r.stored+r.parked < messages && retry.Sleep(20*time.Millisecond, running.Done()) {
			r.refused, r.stored = db.counts()
			r.parked = int(queue.Totals().Parked)
		}
	})
	err = router.Run(running)
	stop()
	watching.Wait()
	if err := errors.Join(err, sub.Close(), context.Cause(ctx)); err != nil {
		return r, err
	}
	if left := messages - r.stored - r.parked; left > 0 {
		return r, fmt.Errorf("with the breaker %s, %d messages were neither stored nor parked in time", run.name, left)
	}
	return r, nil
}
