package demo

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/cli/serve"
)

// keptHours bounds a demo that is left running, whose traffic would otherwise fill the broker.
const keptHours = 4

// stayUp runs the store, the depot and the console beside the shop, until ctx ends or keptHours are over.
func (s *shop) stayUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, keptHours*time.Hour)
	defer cancel()
	_ = s.remove(ctx, s.finishedGroups(), nil) // They would only clutter the console, and cleanUp tries again.
	err := s.keepStore(ctx, func(ctx context.Context) error {
		return s.keepConsole(ctx, func(ctx context.Context) error {
			if err := s.printCommands(ctx); err != nil {
				return err
			}
			return s.keepDepot(ctx, func() {
				s.say("\nCtrl-C ends the demo. Left alone, it ends after %d hours.", keptHours)
			})
		})
	})
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// keepConsole serves the console until ctx ends. Once it has printed the address, keepConsole runs then beside it.
func (d *demo) keepConsole(ctx context.Context, then func(context.Context) error) (err error) {
	server, err := serve.New(ctx, serve.Options{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	errorLog := serve.NewErrorLog(d.status)
	config := console.Config{AllowChanges: d.embedded} // On a real cluster it also lists the real groups.
	for _, topic := range []string{d.storeQueue(), d.parcelsQueue()} {
		queue, invalid := dlq.New(dlq.Config{Brokers: d.brokers, Topic: topic}, errorLog)
		if invalid != nil {
			return invalid
		}
		defer func() { err = errors.Join(err, queue.Close()) }()
		config.Queues = append(config.Queues, queue)
	}
	if config.Control, err = control.New(control.Config{Brokers: d.brokers, Topic: d.controlTopic()}, errorLog); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, config.Control.Close()) }()

	tasks, running := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		return server.Run(running, config, errorLog, func(url string) {
			d.say("\nThe console is at %s\nIt has a day of dead letters, a stuck group and a paused one.", url)
			if !d.embedded {
				d.say("It is read-only, since it also lists the cluster's real groups.")
			}
			tasks.Go(func() error { return then(running) })
		})
	})
	return tasks.Wait()
}
