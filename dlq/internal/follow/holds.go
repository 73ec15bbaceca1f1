package follow

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/dlq/internal/format"
	"github.com/millrace/millrace/dlq/internal/ledger"
	"github.com/millrace/millrace/internal/replay"
	"github.com/millrace/millrace/internal/retry"
)

// Owner is a claim's feed, as the middleware sees it.
type Owner struct{ feed *feed }

// OwnerOf takes any Feed, or nil.
func OwnerOf(f replay.Feed) Owner {
	d, _ := f.(*feed)
	return Owner{d}
}

// HoldsKeys reports whether the claim's live records pass through Admit.
func (o Owner) HoldsKeys() bool { return o.feed != nil && o.feed.options.HoldKeys }

// HandlerAhead returns the name of the handler whose failure holds the record.
func (o Owner) HandlerAhead(record *sarama.ConsumerMessage) string {
	_, handler := o.feed.admit(record)
	return handler
}

// Parked tells of a letter at once: the key's next record must not wait for the ledger to read it.
func (o Owner) Parked(id format.ID, letter *format.Letter) {
	if d := o.feed; d != nil && d.caughtUp.Load() && (letter.Holds || len(letter.Schedule) > 0) {
		d.mu.Lock()
		d.parkedAt = time.Now()
		d.mu.Unlock()
		d.reader.With(func(l *ledger.Ledger) { l.Add(id, letter) })
		retry.Signal(d.changed)
	}
}

func (d *feed) Admit(record *sarama.ConsumerMessage) replay.Admission {
	if !d.options.HoldKeys {
		return replay.Run
	}
	admission, _ := d.admit(record)
	return admission
}

func (d *feed) Blocked() error {
	if err := d.syncErr.Load(); d.options.HoldKeys && err != nil && *err != nil && d.ctx.Err() == nil {
		return fmt.Errorf("HoldKeys must read queue %q first: %w", d.config.Topic, *err)
	}
	return nil
}

func (d *feed) admit(record *sarama.ConsumerMessage) (admission replay.Admission, handler string) {
	switch {
	case len(record.Key) == 0:
		return replay.Run, ""
	case !d.caughtUp.Load() || d.life.Context().Err() != nil:
		return replay.Wait, ""
	}
	d.reader.With(func(l *ledger.Ledger) { admission, handler = l.Admit(d.claim.Source, record) })
	return admission, handler
}
