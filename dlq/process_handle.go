package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/replay"
)

// handle runs an entry in this process, and stores its outcome also if the caller's context has ended.
func (p *processor) handle(e loadedEntry) error {
	if err := p.announce(format.Handled, e); err != nil {
		return err
	}
	failure := p.runHandler(e)
	if failure != nil && p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	ctx, cancel := p.queue.ownContext()
	defer cancel()
	if failure != nil {
		// A failure that is based on old state would reopen a request that has been answered since.
		if err := p.refresh(); err != nil {
			return err
		}
		confirmed, err := p.change(ctx, func(l *ledger.Ledger, c *ledger.Change) { l.Fail(c, e.id, 0, failure, verdictOn(failure) == permanent) })
		p.result.Failed += len(confirmed)
		return err
	}
	n, err := p.resolve(ctx, format.Handled, e.id)
	p.result.Resolved += n
	if err != nil {
		return fmt.Errorf("entry %s was handled, but stays pending: %w", e.id, err)
	}
	return nil
}

func (p *processor) runHandler(e loadedEntry) error {
	record := &e.letter.Record
	ctx, err := deliver.Unmarshal(context.WithoutCancel(p.ctx), p.queue.config.Marshaler, record)
	if err != nil {
		return fmt.Errorf("cannot unmarshal: %w", err)
	}
	// The entry runs as a replay, so that Middleware around the handler parks no copy.
	ctx.Origin, ctx.Replay = &deliver.Origin{Group: e.letter.Group, Draining: p.ctx.Done()}, &replay.Replay{Record: record, Attempts: e.letter.Attempts + e.replays}
	msg := ctx.Message
	defer ctx.Within(p.ctx)()

	_, err = run(nil, func(msg *message.Message) ([]*message.Message, error) { return nil, p.options.Handler(msg) }, msg)
	err = cmp.Or(err, ctx.Replay.Failure())
	if err == nil && deliver.IsNacked(msg) {
		return errors.New("the handler nacked it")
	}
	return err
}
