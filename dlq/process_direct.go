package dlq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/deliver"
	"github.com/millrace/millrace/internal/replay"
)

// handle runs an entry in this process, and stores its outcome also if the caller's context has ended.
func (p *processor) handle(e loadedEntry) error {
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
	n, err := p.resolve(ctx, "handled", e.id)
	p.result.Resolved += n
	if err != nil {
		return fmt.Errorf("entry %s was handled, but stays pending: %w", e.id, err)
	}
	return nil
}

func (p *processor) runHandler(e loadedEntry) error {
	record := e.record
	ctx, err := deliver.Unmarshal(context.WithoutCancel(p.ctx), p.queue.config.Marshaler, record)
	if err != nil {
		return fmt.Errorf("cannot unmarshal: %w", err)
	}
	// The entry runs as a replay, so that Middleware around the handler parks no copy.
	ctx.Origin, ctx.Replay = &deliver.Origin{Group: e.group, Draining: p.ctx.Done()}, &replay.Replay{Record: record, Attempts: e.attempts}
	msg := ctx.Message
	defer ctx.Within(p.ctx)()

	_, err = run(nil, func(msg *message.Message) ([]*message.Message, error) { return nil, p.options.Handler(msg) }, msg)
	err = cmp.Or(err, ctx.Replay.Failure())
	if err == nil && deliver.IsNacked(msg) {
		return errors.New("the handler nacked it")
	}
	return err
}

// sourceRecord is equal for the entries that several groups or handlers made of one record.
type sourceRecord [sha256.Size / 2]byte

func sourceOf(e loadedEntry) sourceRecord {
	r, hash := e.record, sha256.New()
	if r.Offset == format.Unknown {
		_, _ = fmt.Fprint(hash, e.id)
	}
	_, _ = fmt.Fprintf(hash, "%q %d %d %d %q %q %d", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.Key, ledger.UUIDOf(r), len(r.Value))
	_, _ = hash.Write(r.Value)
	return sourceRecord(hash.Sum(nil))
}

// republish writes the entries to ToTopic, and resolves those that were written. Both writes
// ignore the caller's context, since a write that is cut short has an unknown result.
func (p *processor) republish(entries []loadedEntry) error {
	var records []*sarama.ConsumerMessage
	sources, index := make([]sourceRecord, len(entries)), map[sourceRecord]int{}
	for i, e := range entries {
		sources[i] = sourceOf(e)
		if _, listed := index[sources[i]]; !listed && !p.republished[sources[i]] {
			index[sources[i]] = len(records)
			records = append(records, e.record)
		}
	}
	ctx, cancel := p.queue.ownContext()
	defer cancel()
	errs := p.writer.Republish(ctx, p.options.ToTopic, records)

	var (
		written []format.ID
		refusal error
	)
	for i, e := range entries {
		if at, listed := index[sources[i]]; !listed || errs == nil || errs[at] == nil {
			written, p.republished[sources[i]] = append(written, e.id), true
		} else if refusal == nil {
			refusal = fmt.Errorf("entry %s: %w", e.id, errs[at])
		}
	}
	ctx, cancel = p.queue.ownContext()
	defer cancel()
	n, err := p.resolve(ctx, "republished", written...)
	p.result.Resolved += n
	if err != nil {
		return fmt.Errorf("%d were republished, but stay pending: %w", len(written)-n, err)
	}
	return refusal
}
