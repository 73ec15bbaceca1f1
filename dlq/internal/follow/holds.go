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

// Place gives a letter that holds its key a place among the key's others, and a held one its head's handler.
func (o Owner) Place(letter *format.Letter) error {
	p, known := o.feed.place(&letter.Record)
	if !known && letter.Held { // one that has run comes before the others, and so does era 0
		return errRereading
	}
	if letter.Era = p.Era; letter.Held {
		letter.Handler = p.Handler
	}
	return nil
}

// Parked holds a letter's key at once, since the key's next record must not wait for the ledger to read the letter.
func (o Owner) Parked(id format.ID, letter *format.Letter) {
	d := o.feed
	if d == nil || !letter.Holds && len(letter.Schedule) == 0 {
		return
	}
	if letter.Holds {
		d.unread.add(d.claim.Source, id, letter)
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
	if !known || d.life.Context().Err() != nil {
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

// place asks the ledger, unless the holds are not known.
func (d *feed) place(record *sarama.ConsumerMessage) (p ledger.Placement, known bool) {
	unread, age := d.unread.tail(d.claim.Source, record.Key), d.ages.of(record)
	known = d.caughtUp.Load() && d.reader.WithWhole(func(l *ledger.Ledger) { p = l.Admit(d.claim.Source, record, unread, age) })
	return p, known
}
