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

// Feed is the part of a claim's feed that parking uses. Its zero value holds no keys.
type Feed struct{ feed *feed }

// FeedOf returns the zero Feed if f is nil, or is not from a Follower.
func FeedOf(f replay.Feed) Feed {
	d, _ := f.(*feed)
	return Feed{d}
}

// HoldsKeys reports whether the claim's live records pass through Admit.
func (o Feed) HoldsKeys() bool { return o.feed != nil && o.feed.options.HoldKeys }

// Place puts a letter that holds its key in order among that key's other letters. A held letter also gets its head's handler.
func (o Feed) Place(letter *format.Letter) error {
	p, known := o.feed.place(&letter.Record)
	if !known && letter.Held { // A letter that has run is its key's first, so era 0 is right for it.
		return errRereading
	}
	letter.Era = p.Era
	if letter.Held {
		letter.Handler = p.Handler
	}
	return nil
}

// Parked holds a letter's key at once, since the key's next record must not wait for the ledger to read the letter.
func (o Feed) Parked(id format.ID, letter *format.Letter) {
	d := o.feed
	if d == nil || !letter.Holds && len(letter.Schedule) == 0 {
		return
	}
	if letter.Holds {
		d.unread.add(d.claim.Source, id, letter)
		d.uncommitted.forget(d.claim.Source, letter)
		d.ages.forget(&letter.Record)
	}
	d.mu.Lock()
	d.parkedAt = time.Now()
	d.mu.Unlock()
	retry.Signal(d.outdated)
}

func (d *feed) Admit(record *sarama.ConsumerMessage) replay.Admission {
	if !d.options.HoldKeys || len(record.Key) == 0 {
		return replay.Run
	}
	p, known := d.place(record)
	if !known || d.tasks.Context().Err() != nil {
		return replay.Wait
	}
	if p.Compare != nil {
		d.findAge(record, *p.Compare)
	}
	return p.Admission
}

func (d *feed) Blocked() error {
	err := d.syncErr.Load()
	if d.caughtUp.Load() {
		err = d.rereadErr.Load()
	}
	if d.options.HoldKeys && err != nil && *err != nil && d.ctx.Err() == nil {
		return fmt.Errorf("HoldKeys must read queue %q first: %w", d.config.Topic, *err)
	}
	return nil
}

// place asks the ledger where a live record belongs. known is false until the ledger has been read to its end.
func (d *feed) place(record *sarama.ConsumerMessage) (p ledger.Placement, known bool) {
	// A letter is uncommitted, then unread, then in the ledger. Asking in that order cannot miss it.
	unread, age := d.uncommitted.tail(d.claim.Source, record.Key), d.ages.of(record)
	if unread == nil {
		unread = d.unread.tail(d.claim.Source, record.Key)
	}
	known = d.caughtUp.Load() && d.reader.WithWhole(func(l *ledger.Ledger) { p = l.Admit(d.claim.Source, record, unread, age) })
	return p, known
}
