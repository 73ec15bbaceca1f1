package dlq

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/dlq/internal/store"
	"github.com/millrace/millrace/internal/check"
)

// sourceRecord is equal for the entries that several groups or handlers made of one record.
type sourceRecord [sha256.Size / 2]byte

func sourceOf(e loadedEntry) sourceRecord {
	r, hash := &e.letter.Record, sha256.New()
	written := r.Timestamp.UnixMilli()
	if r.Offset == format.Unknown {
		name := e.letter.OwnID()
		if len(name) == 0 {
			name = []byte(e.id.String())
		}
		_, _ = fmt.Fprintf(hash, "%q", name)
		written = 0 // The timestamp is that of the dead letter.
	}
	_, _ = fmt.Fprintf(hash, "%q %d %d %d %q %q %d", r.Topic, r.Partition, r.Offset, written, r.Key, ledger.UUIDOf(r), len(r.Value))
	_, _ = hash.Write(r.Value)
	return sourceRecord(hash.Sum(nil))
}

// checkDestinations fails unless each topic that entries are to go to exists. A source topic is only what a header says, so it may be anything.
func (p *processor) checkDestinations() error {
	for _, topic := range slices.Sorted(maps.Keys(p.destinations)) {
		if err := check.Topic(topic); err != nil {
			return fmt.Errorf("an entry names %q as its source: %w", topic, err)
		}
		if p.queue.store.IsOwn(topic) {
			return fmt.Errorf("an entry names %q as its source, which is the queue's own topic", topic)
		}
		if err := p.Exists(topic); err != nil {
			return err
		}
	}
	return nil
}

// republish writes the entries to their destinations, and resolves those that were written. Both writes
// ignore the caller's context, since a write that is cut short has an unknown result.
func (p *processor) republish(entries []loadedEntry) error {
	if err := p.announce(format.Republished, entries...); err != nil {
		return err
	}
	var parcels []store.Parcel
	sources, index := make([]sourceRecord, len(entries)), map[sourceRecord]int{}
	for i, e := range entries {
		sources[i] = sourceOf(e)
		if _, listed := index[sources[i]]; !listed && !p.republished[sources[i]] {
			index[sources[i]] = len(parcels)
			if e.rekeyed {
				e.letter.Record.Partition = format.Unknown // The partition that the record was in is the old key's.
			}
			parcels = append(parcels, store.Parcel{Letter: e.letter, To: p.options.destination(e.letter.Record.Topic)})
		}
	}
	ctx, cancel := p.queue.ownContext()
	defer cancel()
	errs := p.queue.writer.Republish(ctx, parcels, p.options.KeepTimestamp)

	var (
		written []format.ID
		refusal error
	)
	for i, e := range entries {
		if at, listed := index[sources[i]]; !listed || errs[at] == nil {
			written, p.republished[sources[i]] = append(written, e.id), true
		} else if refusal == nil {
			refusal = fmt.Errorf("entry %s: %w", e.id, errs[at])
		}
	}
	ctx, cancel = p.queue.ownContext()
	defer cancel()
	n, err := p.resolve(ctx, format.Republished, written...)
	p.result.Resolved += n
	if err != nil {
		return fmt.Errorf("%d were republished, but stay pending: %w", len(written)-n, err)
	}
	return refusal
}
