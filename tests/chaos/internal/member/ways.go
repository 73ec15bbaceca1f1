package member

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/tests/chaos/internal/workload"
)

// application is a member's handlers, which it runs on a Router or without one.
type application struct {
	subscriber *millrace.Subscriber
	recorder   *recorder
	emitter    *emitter
	scenario   workload.Scenario
	handlers   map[string]*handler // by the topics that each subscribes to
}

// runOnRouter returns when the Router has closed.
func (a application) runOnRouter(ctx context.Context, logger watermill.LoggerAdapter) error {
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	keepOpen(router)
	for topics, h := range a.handlers {
		h.start = func(ctx context.Context) (running, error) {
			added := a.add(router, topics)
			return added, router.RunHandlers(ctx)
		}
		first := a.add(router, topics)
		go func() {
			<-router.Running()
			exitOn(h.supervise(ctx, first), topics)
		}()
	}
	err = router.Run(ctx)
	if a.scenario.Transactional() && errors.Is(err, ctx.Err()) { // A member may be stopped while Subscribe waits for its transaction coordinator.
		return nil
	}
	return err
}

func (a application) add(router *message.Router, topics string) *message.Handler {
	switch name := fmt.Sprint("chaos-", topics); {
	case a.scenario.BatchHandler:
		return millrace.AddBatchHandler(router, name, topics, a.subscriber, a.recorder.handleBatch)
	case a.scenario.Emission != workload.Returned:
		return router.AddConsumerHandler(name, topics, a.subscriber, a.recorder.handle)
	case a.scenario.Control:
		return router.AddHandler(name, topics, a.subscriber, a.emitter.topic, unclosed{a.emitter.publisher}, a.recorder.transform)
	default:
		return millrace.AddTransactionalHandler(router, name, topics, a.subscriber, a.emitter.topic, a.recorder.transform)
	}
}

// unclosed keeps a publisher open when a Router stops one of its handlers.
type unclosed struct{ message.Publisher }

func (unclosed) Close() error { return nil }

// keepOpen adds a handler that gets no message, because a Router closes when its last handler stops.
func keepOpen(router *message.Router) {
	nothing := gochannel.NewGoChannel(gochannel.Config{}, watermill.NopLogger{})
	router.AddConsumerHandler("idle", "idle", nothing, func(*message.Message) error { return nil })
}

// runDirectly returns when ctx has ended, and every call of Consume or ConsumeBatches has returned.
func (a application) runDirectly(ctx context.Context) {
	var supervisors sync.WaitGroup
	for topics, h := range a.handlers {
		h.start = func(ctx context.Context) (running, error) { return a.consume(ctx, topics), nil }
		supervisors.Go(func() { exitOn(h.supervise(ctx, a.consume(ctx, topics)), topics) })
	}
	supervisors.Wait()
}

// consumption is one call of Consume or ConsumeBatches.
type consumption struct {
	cancel   context.CancelFunc
	returned chan struct{}
}

func (c consumption) Stop()                  { c.cancel() }
func (c consumption) Stopped() chan struct{} { return c.returned }

func (a application) consume(ctx context.Context, topics string) consumption {
	ctx, cancel := context.WithCancel(ctx)
	c := consumption{cancel: cancel, returned: make(chan struct{})}
	go func() {
		defer close(c.returned)
		var err error
		if a.scenario.BatchHandler {
			err = a.subscriber.ConsumeBatches(ctx, topics, a.recorder.handleBatch)
		} else {
			err = a.subscriber.Consume(ctx, topics, a.recorder.handle)
		}
		if !errors.Is(err, ctx.Err()) { // A handler may be stopped while it still subscribes.
			exitOn(err, topics)
		}
	}()
	return c
}

// exitOn ends the process over a handler's error, which the checker then reports.
func exitOn(err error, topics string) {
	if err != nil {
		log.Fatalf("the handler of %s: %v", topics, err)
	}
}
