package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// handler is one of the Router's handlers, through all its restarts.
type handler struct {
	router  *message.Router
	add     func() *message.Handler // adds it to the Router, always under the same name
	current *message.Handler
	pauses  <-chan time.Duration // each asks for a restart, and says how long to stay stopped
	report  func(asked, stopped, started history.Time) error
}

// keepOpen adds a handler that gets no message, because a Router closes when its last handler stops.
func keepOpen(router *message.Router) {
	nothing := gochannel.NewGoChannel(gochannel.Config{}, watermill.NopLogger{})
	router.AddConsumerHandler("idle", "idle", nothing, func(*message.Message) error { return nil })
}

// supervise restarts the handler when asked, until ctx ends. A handler that stops unasked is an error.
func (h *handler) supervise(ctx context.Context) error {
	<-h.router.Running()
	for ctx.Err() == nil {
		select {
		case pause := <-h.pauses:
			if err := h.restart(ctx, pause); err != nil {
				return fmt.Errorf("cannot start again: %w", err)
			}
		case <-h.current.Stopped():
			if ctx.Err() == nil {
				return errors.New("it stopped by itself")
			}
		}
	}
	return nil
}

func (h *handler) restart(ctx context.Context, pause time.Duration) error {
	asked := history.Now()
	h.current.Stop()
	<-h.current.Stopped()
	stopped := history.Now()
	if err := cluster.Sleep(ctx, pause); err != nil {
		return err
	}
	h.current = h.add()
	if err := h.router.RunHandlers(ctx); err != nil {
		return err
	}
	return h.report(asked, stopped, history.Now())
}
