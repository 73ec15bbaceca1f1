package dlq

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/logread"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/statelog"
)

// request asks the consumers that failed to replay the entries.
func (p *processor) request(entries []loadedEntry) error {
	entries, err := p.dropOvertaken(entries)
	if err == nil {
		err = p.announce(format.Replayed, entries...)
	}
	if err == nil {
		entries, err = p.dropOvertaken(entries)
	}
	if err != nil {
		return err
	}

	confirmed, err := p.change(p.ctx, func(l *ledger.Ledger, c *ledger.Change) {
		for _, e := range entries {
			var edit *format.Edit
			if e.edited {
				edit = format.NewEdit(&e.letter.Record)
			}
			l.Request(c, e.id, edit)
		}
	})
	p.result.Queued += len(confirmed)
	if p.options.Wait || p.options.MaxFailures > 0 {
		for _, request := range confirmed {
			if !p.Status(request.ID).Held { // A held entry's turn may never come.
				p.awaited[request.ID] = request.Request
			}
		}
	}
	return err
}

// dropOvertaken follows whatever may take long, such as Edit or a write, because a request from an old view would replace a newer one.
func (p *processor) dropOvertaken(entries []loadedEntry) ([]loadedEntry, error) {
	if err := p.freshen(); err != nil {
		return nil, err
	}
	all := len(entries)
	entries = slices.DeleteFunc(entries, func(e loadedEntry) bool { return p.overtaken(e.match) })
	p.result.Matched -= all - len(entries)
	return entries, nil
}

// refresh reads the state to its end, and counts the outcomes that have come.
func (p *processor) refresh() error {
	if err := p.Confirm(); err != nil {
		return err
	}
	var news []format.ID
	p.OnKey = func(key format.Key, _ bool) { news = append(news, key.ID) }
	if err := p.ReadState(); err != nil {
		return err
	}
	p.readAt = time.Now()
	for _, id := range news {
		request, ok := p.awaited[id]
		switch status := p.Status(id); {
		case !ok || status.Requested && status.Request == request:
			continue
		case status.Resolved:
			p.result.Resolved++
		default:
			p.result.Failed++
		}
		p.result.Queued--
		delete(p.awaited, id)
	}
	return nil
}

func (p *processor) awaitOutcomes(enough func() bool) error {
	for backoff := retry.NewBackoff(0, time.Second); !enough(); {
		switch err := p.AwaitFacts(p.Mark()); {
		case statelog.Silent(err) && p.ctx.Err() == nil:
			return fmt.Errorf("no outcome is known for %d, which stay queued: %w", len(p.awaited), err)
		case err != nil && logread.Retriable(err):
			backoff.Wait(p.ctx.Done()) // If the fault lasts, refresh reports it.
		}
		err := p.refresh()
		if p.ctx.Err() != nil && !enough() {
			return fmt.Errorf("no outcome yet for %d, which stay queued until their consumer runs: %w", len(p.awaited), context.Cause(p.ctx))
		}
		if err != nil {
			return err
		}
		p.report()
	}
	return nil
}
