package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/cluster"
	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// handler is one of the member's handlers, through all its restarts.
type handler struct {
	start  func(context.Context) (running, error)
	pauses <-chan time.Duration // each asks for a restart, and says how long to stay stopped
	report func(asked, stopped, started history.Time) error
}

// running is a handler from one start to its stop, as a Router has it.
type running interface {
	Stop()
	Stopped() chan struct{}
}

// supervise restarts the handler when asked. It returns once ctx has ended and the handler has stopped. A handler that stops unasked is an error.
func (h *handler) supervise(ctx context.Context, current running) (err error) {
	for {
		select {
		case pause := <-h.pauses:
			if current, err = h.restart(ctx, current, pause); err != nil {
				return fmt.Errorf("cannot start again: %w", err)
			}
		case <-current.Stopped():
			if ctx.Err() == nil {
				return errors.New("it stopped by itself")
			}
			return nil
		}
	}
}

func (h *handler) restart(ctx context.Context, current running, pause time.Duration) (running, error) {
	asked := history.Now()
	current.Stop()
	<-current.Stopped()
	stopped := history.Now()
	if err := cluster.Sleep(ctx, pause); err != nil {
		return nil, err
	}
	next, err := h.start(ctx)
	if err != nil {
		return nil, err
	}
	return next, h.report(asked, stopped, history.Now())
}
