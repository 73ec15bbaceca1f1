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

// handle runs an entry here, and stores its outcome also if the caller's context has ended.
func (p *processor) handle(j job) error {
	failure := p.runHandler(j.record)
	if failure != nil && p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	ctx, cancel := p.queue.ownContext()
	defer cancel()
	if failure != nil {
		// A failure from an old view would make a request that is answered by now count again.
		if err := p.refresh(); err != nil {
			return err
		}
		confirmed, err := p.change(ctx, func(l *ledger.Ledger, c *ledger.Change) { l.Fail(c, j.id, 0, failure, verdictOn(failure) == permanent) })
		p.result.Failed += len(confirmed)
		return err
	}
	n, err := p.resolve(ctx, "handled", j.id)
	if p.result.Resolved += n; err != nil {
		return fmt.Errorf("entry %s was handled, but stays pending: %w", j.id, err)
	}
	return nil
}

func (p *processor) runHandler(record *sarama.ConsumerMessage) error {
	ctx, err := deliver.Unmarshal(context.WithoutCancel(p.ctx), p.queue.config.Marshaler, record)
	if err != nil {
		return fmt.Errorf("cannot unmarshal: %w", err)
	}
	// As a replay, so that Middleware around the handler parks no copy.
	ctx.Origin, ctx.Replay = &deliver.Origin{Draining: p.ctx.Done()}, &replay.Replay{Record: record}
	msg := ctx.Message
	defer ctx.Within(p.ctx)()

	_, err = run(func(msg *message.Message) ([]*message.Message, error) { return nil, p.options.Handler(msg) }, msg)
	if err = cmp.Or(err, ctx.Replay.Failure()); err == nil && deliver.IsNacked(msg) {
		return errors.New("the handler nacked it")
	}
	return err
}

// sourceRecord is equal for the entries that several groups or handlers made of one record.
type sourceRecord [sha256.Size / 2]byte

func sourceOf(j job) sourceRecord {
	r, hash := j.record, sha256.New()
	if r.Offset == format.Unknown {
		_, _ = fmt.Fprint(hash, j.id)
	}
	_, _ = fmt.Fprintf(hash, "%q %d %d %d %q %q %d", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.Key, ledger.UUIDOf(r), len(r.Value))
	_, _ = hash.Write(r.Value)
	return sourceRecord(hash.Sum(nil))
}

// republish resolves those that were written. Both writes outlast the caller's context, which would leave their result unknown.
func (p *processor) republish(jobs []job) error {
	var records []*sarama.ConsumerMessage
	sources, index := make([]sourceRecord, len(jobs)), map[sourceRecord]int{}
	for i, j := range jobs {
		sources[i] = sourceOf(j)
		if _, listed := index[sources[i]]; !listed && !p.republished[sources[i]] {
			index[sources[i]] = len(records)
			records = append(records, j.record)
		}
	}
	ctx, cancel := p.queue.ownContext()
	defer cancel()
	errs := p.writer.Republish(ctx, p.options.ToTopic, records)

	var (
		written []format.ID
		refusal error
	)
	for i, j := range jobs {
		if at, listed := index[sources[i]]; !listed || errs == nil || errs[at] == nil {
			written, p.republished[sources[i]] = append(written, j.id), true
		} else if refusal == nil {
			refusal = fmt.Errorf("entry %s: %w", j.id, errs[at])
		}
	}
	ctx, cancel = p.queue.ownContext()
	defer cancel()
	n, err := p.resolve(ctx, "republished", written...)
	if p.result.Resolved += n; err != nil {
		return fmt.Errorf("%d were republished, but stay pending: %w", len(written)-n, err)
	}
	return refusal
}
